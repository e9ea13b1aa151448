"""`exemplar keys`: lists and removes the stored data of each API key."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from exemplar_jobs.runtime.errors import SetupError

if TYPE_CHECKING:
    from exemplar_jobs.redis_store.owners import OperatorStore

app = typer.Typer(
    help="See and remove what each API key keeps. The service must be running.",
    no_args_is_help=True,
)

DataDir = Annotated[
    Path | None,
    typer.Option(
        help="The data directory of `serve`, unless EXEMPLAR_REDIS_URL is set.",
        show_default="your data directory",
    ),
]


@contextmanager
def _open_store(data_dir: Path | None) -> Iterator[tuple[OperatorStore, set[str]]]:
    """Yield the store, and the owner ids of the keys in EXEMPLAR_API_KEYS."""
    from redis import RedisError

    from exemplar_jobs.redis_store.owners import OperatorStore, compute_owner_id
    from exemplar_jobs.runtime.settings import load_settings

    settings = load_settings({"data_dir": data_dir} if data_dir else {})
    if settings.redis_url:
        url, source = settings.get_redis_url(), "EXEMPLAR_REDIS_URL"
    else:
        resolved_dir = settings.data_dir.expanduser().resolve()
        socket_path = (resolved_dir / "redis" / "redis.sock").resolve()
        url, source = f"unix://{quote(str(socket_path))}", f"the data directory {resolved_dir}"
    configured_owners = {
        compute_owner_id(key.get_secret_value().encode()) for key in settings.api_keys
    }
    try:
        yield OperatorStore(url), configured_owners
    except RedisError as error:
        reason = f"Cannot use the Redis of {source} ({type(error).__name__})."
        raise SetupError(f"{reason} Is the service running, and of this release?") from None


@app.command("list")
def list_owners(data_dir: DataDir = None) -> None:
    """List what is kept under each key's digest, and whether EXEMPLAR_API_KEYS has that key."""
    with _open_store(data_dir) as (store, configured_owners):
        owners = store.list_owners()
    format_row = "{:32}  {:>9}  {:>9}  {:>15}  {}".format
    typer.echo(format_row("OWNER", "JOBS", "DATASETS", "BYTES", "KEY"))
    for usage in owners:
        state = (
            "listed"
            if usage.owner in configured_owners
            else "withdrawn"
            if configured_owners
            else "unknown"
        )
        typer.echo(format_row(*usage, state))


@app.command()
def purge(
    owner: Annotated[
        str | None,
        typer.Argument(
            help="A digest from `exemplar keys list`.",
            show_default="that of the key on standard input",
        ),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Stop one key's jobs, and remove them and its datasets for good."""
    from exemplar_jobs.redis_store.owners import compute_owner_id

    if owner is None:
        key = typer.prompt("Key", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
        owner = compute_owner_id(key.strip().encode())
    with _open_store(data_dir) as (store, _):
        usage = next((usage for usage in store.list_owners() if usage.owner == owner), None)
        # An owner that has only disabled webhook URLs is in no listing.
        if not store.purge(owner) and usage is None:
            raise SetupError(
                "That owner has no stored data. `exemplar keys list` shows all owners."
            )
    job_count, dataset_count = (usage.job_count, usage.dataset_count) if usage else (0, 0)
    typer.echo(f"Removed {job_count:,} job(s) and {dataset_count:,} dataset(s) of {owner}.")
