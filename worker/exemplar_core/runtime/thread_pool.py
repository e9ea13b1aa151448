"""A pool of helper threads that survives Ctrl-C.

`ThreadPoolExecutor` takes its locks in Python, so an interrupt can leave one held, and its threads
then deadlock. The queue and the locks here are acquired in C.
"""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Lock, Thread


class PoolTask:
    """A call that a pool thread runs, unless it is canceled first."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call: Callable[[], object] | None = call
        self._lock = Lock()
        self.error: BaseException | None = None

    def run(self) -> None:
        with self._lock:
            try:
                if self._call:
                    self._call()
            except BaseException as error:
                self.error = error

    def cancel_or_wait(self) -> None:
        """Cancel the call, or wait for it if it has started."""
        with self._lock:
            self._call = None


class Pool:
    """A pool that starts its threads on demand."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._tasks: SimpleQueue[PoolTask | None] = SimpleQueue()
        self._threads: list[Thread] = []

    def submit(self, tasks: list[PoolTask]) -> None:
        while len(self._threads) < min(len(tasks), self._max_threads):
            thread = Thread(target=self._run_tasks, name="exemplar-pool", daemon=True)
            thread.start()
            self._threads.append(thread)
        for task in tasks:
            self._tasks.put(task)

    def _run_tasks(self) -> None:
        while task := self._tasks.get():
            task.run()
            del task
        self._tasks.put(None)  # for the next thread

    def close(self) -> None:
        self._tasks.put(None)
        for thread in self._threads:
            thread.join()
