"""The compute process's entry point: the setup that precedes its slow imports."""

import os
import signal
import sys
from multiprocessing.connection import Connection

from exemplar_jobs.runtime.cgroups import fit_threads_to_quota
from exemplar_jobs.runtime.processes import configure_fast_imports, set_oom_score

LARGE_JOB_NICENESS = 5


class _PandasImportBlocker:
    """Arrow loads pandas wherever it is installed, which is slow and changes its conversions."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main(role: str, descriptor: str) -> None:
    # The worker decides what a signal to all of the service's processes means for a running job.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    set_oom_score()
    # Give small jobs and the API a higher CPU priority.
    if role == "large":
        os.nice(LARGE_JOB_NICENESS)
    fit_threads_to_quota()
    configure_fast_imports()
    sys.meta_path.insert(0, _PandasImportBlocker())

    from exemplar_worker.compute_process.loop import run_compute_process

    run_compute_process(Connection(int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])
