"""Messages between a worker and its compute process, sent over a socket.

`Run` asks the child to run a job. Its claim holds handles, so big inputs bypass the worker.
"""

from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

import msgspec

from exemplar_jobs.redis_store.records import Claim

if TYPE_CHECKING:
    from exemplar_jobs.schemas import ProblemError


class Ready(msgspec.Struct, tag=True):
    """The child has loaded the kernels that are cached, and can take jobs."""

    n_threads: int
    has_all_kernels: bool


class Compiling(msgspec.Struct, tag=True):
    """The current job has started, or stopped, waiting for a kernel to compile."""

    is_active: bool


class Run(msgspec.Struct, tag=True):
    claim: Claim
    memory_bytes: int


class Stop(msgspec.Struct, tag=True):
    """Abort the current job, if there is one."""


class Report(msgspec.Struct, tag=True):
    progress: bytes


class Succeeded(msgspec.Struct, tag=True):
    outputs: dict[str, bytes]
    progress: bytes


class Failed(msgspec.Struct, tag=True):
    """A failure that a retry would repeat. `fault` holds an internal error's log fields."""

    code: str
    problem: bytes
    log_fields: dict[str, Any]

    @classmethod
    def from_error(cls, error: ProblemError, fault: dict[str, Any] | None = None) -> Failed:
        return cls(error.problem.code, error.problem.model_dump_json().encode(), fault or {})


class Unfinished(msgspec.Struct, tag=True):
    """The job was stopped, a payload was deleted, or Redis failed."""


Message = Ready | Compiling | Run | Stop | Report | Succeeded | Failed | Unfinished
_decoder = msgspec.msgpack.Decoder(Message)


def send_message(channel: Connection, message: Message) -> None:
    channel.send_bytes(msgspec.msgpack.encode(message))


def receive_message(channel: Connection) -> Message:
    message: Message = _decoder.decode(channel.recv_bytes())
    return message
