"""With NUMBA_BOUNDSCHECK=1, kernels check every index and every vector load and store."""

import os
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

OUT_OF_BOUNDS_SCRIPT = """
import numba, numpy as np
from exemplar_core.runtime.simd import load, reduce_sum

summed = numba.njit(lambda values, at: reduce_sum(load(values, at)))
values = np.ones(32, np.float32)[:20]
print(summed(values, 4))
summed(values, 5)
"""
EDGE_CASES = [
    "test_default_mode.py::test_one_row_two_rows_and_identical_rows",
    "test_default_mode.py::test_awkward_graphs",
    "test_default_mode.py::test_rows_without_edges",
    "test_default_mode.py::test_result_is_independent_of_the_thread_count",
    "test_messages.py",
    "test_auto.py::test_graph_is_split_into_its_communities",
    "test_variants.py::test_every_variant_on_every_input",
    "test_claims.py::test_the_tight_count_of_a_chain_is_reached",
]


def run_with_bounds_checks(*arguments):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)


def test_a_vector_load_past_the_end_is_caught():
    process = run_with_bounds_checks("-c", OUT_OF_BOUNDS_SCRIPT)
    assert process.stdout == "16.0\n"
    assert "IndexError" in process.stderr


@pytest.mark.long
def test_the_kernels_stay_within_their_arrays():
    process = run_with_bounds_checks(
        "-m", "pytest", "-qx", *(f"tests/core/{test}" for test in EDGE_CASES)
    )
    assert process.returncode == 0, process.stdout
