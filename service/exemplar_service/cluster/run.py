"""The command's steps: check, upload, submit, watch, report."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from exemplar_jobs.schemas import PlotKind
from exemplar_service.cluster.client import ServiceClient
from exemplar_service.cluster.errors import (
    CommandError,
    ExitCode,
    escape_unprintable,
    format_flag,
    format_problem,
)
from exemplar_service.cluster.request import (
    EXTRA_FILE_OPTIONS,
    Options,
    attach_datasets,
    build_extra_upload_options,
    build_job_request,
    build_upload_options,
)
from exemplar_service.cluster.summary import (
    print_fallback,
    print_summary,
    print_warnings,
)
from exemplar_service.cluster.temporary_service import start_temporary_service

STANDARD_STREAM = "-"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
create_console = partial(Console, markup=False, highlight=False, emoji=False, soft_wrap=True)


class StatusBar:
    """A one-line progress bar that is cleared when it stops."""

    def __init__(self, console: Console) -> None:
        self.display = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self.display.add_task("", total=None)

    def set_text(self, text: str) -> None:
        self.display.update(self._task, description=text)

    def start_stage(self, text: str, total: int | None = None) -> None:
        self.display.remove_task(self._task)
        self._task = self.display.add_task(text, total=total)

    def advance(self, amount: int) -> None:
        self.display.advance(self._task, amount)
        if self.display.finished:
            self.start_stage("Reading the file")


def run(options: Options) -> ExitCode:
    stderr = create_console(stderr=True)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        _run_steps(options, stderr)
    except CommandError as error:
        stderr.print(escape_unprintable(f"Error: {error}"), style="red")
        return error.exit_code
    except KeyboardInterrupt:
        stderr.print("Interrupted.")
        return ExitCode.INTERRUPTED
    except OSError as error:
        stderr.print(escape_unprintable(f"Error: {error}"), style="red")
        return ExitCode.BAD_INPUT
    return ExitCode.DONE


def _run_steps(options: Options, stderr: Console) -> None:
    read_options, request = build_upload_options(options), build_job_request(options)
    _check_outputs(options)
    bar = StatusBar(stderr)
    with ExitStack() as stack:
        stack.enter_context(bar.display)
        url, key = options["url"], options["api_key"]
        if not url:
            bar.set_text("Starting a temporary service")
            url, key = stack.enter_context(start_temporary_service(stderr.print))
        client = stack.enter_context(closing(ServiceClient(url, key)))
        dataset = _upload_file(client, str(options["file"]), read_options, bar)
        stack.callback(client.delete_dataset, dataset["id"])
        extra_datasets = {}
        for name in filter(options.get, EXTRA_FILE_OPTIONS):
            with _prefix_errors(name):
                settings = build_extra_upload_options(name, read_options)
                extra_datasets[name] = _upload_file(client, str(options[name]), settings, bar)
            stack.callback(client.delete_dataset, extra_datasets[name]["id"])
        job = _run_job(client, attach_datasets(request, dataset, extra_datasets), bar)
        bar.display.stop()
        # Files come first: a reader that closes the pipe early, as `head` does, ends the command.
        written: list[str] = []
        try:
            if job["status"] == "succeeded":
                written.extend(_write_outputs(client, job, options))
        finally:
            _print_report(job, dataset, request["input"], written, options, stderr)


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        raise CommandError(error.exit_code, f"{format_flag(name)}: {error}") from None


def _write_outputs(client: ServiceClient, job: dict[str, Any], options: Options) -> Iterator[str]:
    """Yields the name of each file once it is written."""
    job_id, count = job["id"], job["result"]["n_clusters"]
    cut_query = {"n_clusters": min(options["cut"], count)} if options["cut"] else {}
    table_query = cut_query | (
        {"columns": options["output_columns"]} if options["output_columns"] else {}
    )
    is_parquet = str(options["output"]).lower().endswith(".parquet")
    for path, name, query in (
        (options["output"], "result.parquet" if is_parquet else "result.csv", table_query),
        (
            options["clusters_output"],
            "clusters.csv",
            cut_query if options["candidates"] else table_query,
        ),
        (options["plot"], "plot.png", cut_query | {"kind": options["plot_kind"]}),
        (options["model_output"], "model", {}),
    ):
        if str(path) == STANDARD_STREAM:
            sys.stdout.buffer.write(client.fetch_output(job_id, name, **query))
        elif path:
            Path(path).write_bytes(client.fetch_output(job_id, name, **query))
            yield str(path)


def _print_report(
    job: dict[str, Any],
    dataset: dict[str, Any],
    input_fields: dict[str, Any],
    written: list[str],
    options: Options,
    stderr: Console,
) -> None:
    if options["json"]:
        # msgspec cannot escape non-ASCII characters, which a terminal or pipe might corrupt.
        text = msgspec.json.encode(job)
        print(text.decode() if text.isascii() else json.dumps(job, separators=(",", ":")))
    if job["status"] != "succeeded":
        reason = format_problem(job["error"]) if job["error"] else "The job was cancelled."
        raise CommandError(ExitCode.JOB_FAILED, reason)
    is_piped = options["json"] or str(options["output"]) == STANDARD_STREAM
    console = stderr if is_piped else create_console()
    print_fallback(console, job, dataset, input_fields)
    if not options["json"]:
        print_summary(console, job, dataset, input_fields, options["cut"])
        if options["url"]:
            console.print(f"Job: {job['id']}")
        if written:
            names = filter(None, [", ".join(written[:-1]), written[-1]])
            console.print(escape_unprintable(f"Wrote {' and '.join(names)}"))
    print_warnings(stderr, job["result"])


def _check_outputs(options: Options) -> None:
    """Validate the output options before the job runs, and reject overwriting an input."""
    if options["plot_kind"] not in list(PlotKind):
        raise CommandError(ExitCode.BAD_INPUT, f"--plot-kind: choose from {', '.join(PlotKind)}")
    if options["json"] and str(options["output"]) == STANDARD_STREAM:
        raise CommandError(ExitCode.BAD_INPUT, "--json and --output - both write to stdout")
    used = [Path(options[name]) for name in ("file", *EXTRA_FILE_OPTIONS) if options[name]]
    for name in ("output", "clusters_output", "plot", "model_output"):
        if options[name] is None or (name, str(options[name])) == ("output", STANDARD_STREAM):
            continue
        path, reason = Path(options[name]), None
        if any(_is_same_file(path, other) for other in used):
            reason = "would overwrite the input or the other output"
        elif path.is_dir() or not path.parent.is_dir() or str(path) == STANDARD_STREAM:
            reason = "is not a file in a folder that exists"
        elif not os.access(path if path.exists() else path.parent, os.W_OK):
            reason = "cannot be written"
        if reason:
            raise CommandError(ExitCode.BAD_INPUT, f"{format_flag(name)}: {path} {reason}")
        used.append(path)


def _is_same_file(first: Path, other: Path) -> bool:
    return (
        first.samefile(other)
        if first.exists() and other.exists()
        else first.resolve() == other.resolve()
    )


def _upload_file(
    client: ServiceClient, name: str, read_options: dict[str, Any], bar: StatusBar
) -> dict[str, Any]:
    limit = client.get_limits()["max_upload_bytes"]
    with nullcontext(sys.stdin.buffer) if name == STANDARD_STREAM else open(name, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            message = f"{name} has {size:,} bytes; the limit max_upload_bytes is {limit:,}"
            raise CommandError(ExitCode.BAD_INPUT, message)
        bar.start_stage("Uploading", size or None)
        return client.upload_dataset(file, read_options, bar.advance)


def _run_job(client: ServiceClient, request: dict[str, Any], bar: StatusBar) -> dict[str, Any]:
    bar.start_stage("Submitting")
    job = None
    try:
        with _defer_interrupt():
            job = client.submit_job(request)
        while job["status"] in ("queued", "running"):
            bar.set_text(_describe_progress(job))
            job = client.poll_job(job["id"])
    except KeyboardInterrupt:
        if job is not None:
            client.cancel_job(job["id"])
        raise
    return job


@contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Defer the first stop signal, since cancelling needs the job id. A second one raises."""
    received = []

    def record_signal(signal_number: int, _: object) -> None:
        received.append(signal_number)
        if len(received) > 1:
            raise KeyboardInterrupt

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, record_signal)
    try:
        yield
    finally:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.default_int_handler)
    if received:
        raise KeyboardInterrupt


def _describe_progress(job: dict[str, Any]) -> str:
    if job["status"] == "queued" or not (progress := job["progress"]):
        return "Waiting for a worker"
    parts = [progress["stage"].replace("_", " ").capitalize()]
    if progress.get("iteration"):
        parts.append(f"iteration {progress['iteration']:,}")
    if progress.get("n_clusters"):
        parts.append(f"{progress['n_clusters']:,} clusters")
    return ", ".join(parts)
