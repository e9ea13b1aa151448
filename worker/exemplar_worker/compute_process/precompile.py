"""A background process that compiles the kernels that the cache lacks, and then exits."""

import time

from exemplar_jobs.runtime.cgroups import fit_threads_to_quota
from exemplar_jobs.runtime.logs import configure_logs, log
from exemplar_jobs.runtime.processes import configure_fast_imports, set_oom_score
from exemplar_jobs.runtime.settings import Settings


def main() -> None:
    set_oom_score()
    fit_threads_to_quota()
    configure_fast_imports()
    configure_logs("compiler", Settings().log_level)
    log("kernels_compiling")
    start_time = time.monotonic()

    from exemplar_worker.compute_process.kernel_cache import compile_kernels

    compile_kernels()
    log("kernels_compiled", seconds=round(time.monotonic() - start_time, 2))


if __name__ == "__main__":
    main()
