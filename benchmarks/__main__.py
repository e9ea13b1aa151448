"""python -m benchmarks [SUITE ...] prints the tables that docs/performance.md draws on."""

import argparse
import importlib
import warnings

from sklearn.exceptions import ConvergenceWarning

from tests.support.service import serve

SUITES = (
    "instead",
    "growth",
    "answers",
    "groups",
    "textbook",
    "estimator",
    "default_mode",
    "optima",
    "variants",
    "large",
    "thresholds",
    "planning",
    "chains",
    "latency",
    "fairness",
    "paths",
    "machine",
    "csv_reading",
    "storage",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: {' '.join(SUITES)}")
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in suites:
        print(f"\n## {name}")
        with serve() as service:
            importlib.import_module(f"benchmarks.{name}").run_suite(service)


main()
