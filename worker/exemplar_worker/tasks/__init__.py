"""A task is what a compute process runs for one kind of job, from stored bytes to stored bytes.

It is the function `run` in the module that has the kind's name. Bad input raises `ProblemError`.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple, cast

from exemplar_core import Progress
from exemplar_jobs.formats import Bytes

# The chunks of each output payload, by payload name.
type Outputs = dict[str, Sequence[Bytes]]


class Context(NamedTuple):
    """A task's arguments: the job's header and payloads, progress callback and memory budget."""

    header: bytes
    payloads: dict[str, Bytes]
    progress: Progress
    memory_bytes: int


def import_task(kind: str) -> Callable[[Context], Outputs]:
    """Import the task for `kind`. Imports are lazy, since Arrow and Matplotlib load slowly."""
    return cast("Callable[[Context], Outputs]", import_module(f"{__name__}.{kind}").run)
