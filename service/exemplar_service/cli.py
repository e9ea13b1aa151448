"""The `exemplar` command. Each role is imported only when it runs, to keep starts quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.processes import configure_fast_imports
from exemplar_service import keys
from exemplar_service.cluster.command import cluster

if TYPE_CHECKING:
    from exemplar_jobs.runtime.settings import Settings

app = typer.Typer(
    name="exemplar",
    help="Affinity Propagation clustering as a service. Settings are also EXEMPLAR_* variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Host = Annotated[
    str | None,
    typer.Option(
        help="Address to listen on. Beyond loopback it needs EXEMPLAR_API_KEYS.",
        show_default="127.0.0.1",
    ),
]
Port = Annotated[
    int | None, typer.Option(help="Port to listen on; 0 picks a free one.", show_default="8000")
]


def _load_settings(**options: Any) -> Settings:
    configure_fast_imports()
    from exemplar_jobs.runtime.settings import load_settings

    return load_settings({name: value for name, value in options.items() if value is not None})


@app.command()
def serve(
    host: Host = None,
    port: Port = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="Where jobs are kept.", show_default="your data directory")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Large jobs to run at once.", show_default="1")
    ] = None,
) -> None:
    """Run the API, workers and a private Redis, supervised together."""
    from exemplar_service.serve.supervisor import supervise_processes

    supervise_processes(_load_settings(host=host, port=port, data_dir=data_dir, workers=workers))


@app.command()
def api(
    host: Host = None,
    port: Port = None,
    fd: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the API alone, on the Redis at EXEMPLAR_REDIS_URL."""
    from exemplar_service.api.server import run_api

    run_api(_load_settings(host=host, port=port), fd)


@app.command()
def worker() -> None:
    """Run a worker alone, on the Redis at EXEMPLAR_REDIS_URL."""
    from exemplar_worker.main import run_worker

    run_worker(_load_settings)


app.command()(cluster)
app.add_typer(keys.app, name="keys")


def main() -> None:
    try:
        app(prog_name="exemplar")
    except SetupError as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None
