"""`exemplar worker`. It imports little, so that its first child loads while the rest does."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from exemplar_jobs.runtime.processes import configure_fast_imports
from exemplar_worker.consumers.process_handle import ComputeProcess

if TYPE_CHECKING:
    from exemplar_jobs.runtime.settings import Settings


def run_worker(load_settings: Callable[[], Settings]) -> None:
    configure_fast_imports()
    small_child = ComputeProcess("small")
    try:
        from exemplar_worker.consumers.process import run_consumers

        run_consumers(load_settings(), small_child)
    finally:
        small_child.process.kill()
