"""The worker's handle on a compute process."""

import select
import socket
import subprocess
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from exemplar_jobs.runtime.logs import log
from exemplar_jobs.runtime.processes import build_python_command, start_process
from exemplar_worker.compute_process.messages import (
    Compiling,
    Message,
    Ready,
    Report,
    Stop,
    receive_message,
    send_message,
)

# A child that is inside a kernel cannot receive `Stop`, and is killed after this long.
STOP_SECONDS = 0.3


class ChildDiedError(Exception):
    pass


class ComputeProcess:
    """A process that keeps the kernels loaded. It dies with the thread that started it."""

    def __init__(self, role: str) -> None:
        self.role = role
        self._compiler: subprocess.Popen[bytes] | None = None
        self._start_process()

    def _start_process(self) -> None:
        self._start_time, self.is_ready = time.monotonic(), False
        # A kernel that calls another kernel compiles it within its own compilation.
        self._compilation_depth, self._clock_offset, self._pause_time = 0, 0.0, 0.0
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            command = build_python_command(
                "exemplar_worker.compute_process.boot", self.role, str(child_socket.fileno())
            )
            self.process = start_process(command, pass_fds=[child_socket.fileno()])
        self._channel = Connection(parent_socket.detach())
        self._poller = select.poll()
        self._poller.register(self._channel, select.POLLIN)

    @property
    def is_compiling(self) -> bool:
        return self._compilation_depth > 0

    def read_clock(self) -> float:
        """Monotonic seconds that do not advance while the child waits for a kernel to compile."""
        return self._pause_time if self.is_compiling else time.monotonic() - self._clock_offset

    def _track_compilation(self, message: Compiling) -> None:
        self._pause_time = self.read_clock()
        self._clock_offset = time.monotonic() - self._pause_time
        self._compilation_depth += 1 if message.is_active else -1

    def _start_compiler(self) -> None:
        """It is a separate process so that it survives the child, which a cancel may kill."""
        if self._compiler is None:
            self._compiler = start_process(
                build_python_command("exemplar_worker.compute_process.precompile")
            )

    def wait_until_ready(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds, and return whether the child is ready. Restart it if
        dead."""
        if self._compiler and self._compiler.poll() is not None:
            self._compiler = None
        if self.is_ready:
            if self.process.poll() is not None:
                self._restart_process()
            return self.is_ready
        try:
            message = self.receive(timeout)
        except ChildDiedError:
            # Death by a signal is transient. An exit means a broken installation, and would recur.
            if self.process.wait() >= 0:
                raise
            self._restart_process()
            return False
        if isinstance(message, Ready):
            self.is_ready = True
            # Each worker has one small-queue consumer, and so one compiler.
            if not message.has_all_kernels and self.role == "small":
                self._start_compiler()
            log(
                "child_warm",
                lane=self.role,
                child_pid=self.process.pid,
                n_threads=message.n_threads,
                seconds=round(time.monotonic() - self._start_time, 2),
            )
        return self.is_ready

    def _restart_process(self) -> None:
        self.kill()
        self._start_process()

    def send(self, message: Message) -> None:
        try:
            send_message(self._channel, message)
        except OSError as error:
            raise ChildDiedError from error

    def receive(self, timeout: float) -> Message | None:
        try:
            is_readable = self._poller.poll(max(timeout, 0) * 1000)
            message = receive_message(self._channel) if is_readable else None
        except (EOFError, OSError) as error:
            raise ChildDiedError from error
        if isinstance(message, Compiling):
            self._track_compilation(message)
        return message

    def stop_job(self) -> Message | None:
        """End the current job, and return the child's final message if it survived.

        A compilation in progress finishes first, as later jobs need its kernel.
        """
        deadline = self.read_clock() + STOP_SECONDS
        with suppress(ChildDiedError):
            self.send(Stop())
            while True:
                timeout = STOP_SECONDS if self.is_compiling else deadline - self.read_clock()
                message = self.receive(timeout)
                if message is None and not self.is_compiling:
                    break
                if not isinstance(message, Report | Compiling | None):
                    return message
        self.kill()
        return None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._channel.close()
        self._compilation_depth = 0
