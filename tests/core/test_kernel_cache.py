"""A kernel is compiled again after an edit to anything that it uses, and after no other edit."""

import os
import shutil
import subprocess
import sys

import pytest

CALLEE = """
from typing import NamedTuple
from exemplar_core.runtime.jit import jit_internal

class Pair(NamedTuple):
    left: int
    right: int

OFFSET = 100

@jit_internal
def subtract(pair):
    return pair.left - pair.right + OFFSET

def unrelated():
    return 1
"""
MAIN = """
from callee import Pair, subtract
from exemplar_core.runtime import kernel_cache
from exemplar_core.runtime.jit import kernel

@kernel
def double(pair):
    return 2 * subtract(pair)

compilations = []
kernel_cache.before_compiling.append(lambda: compilations.append(1))
print(double(Pair(left=5, right=3)), len(compilations))
"""


def run_kernel(directory, callee_source):
    """The kernel's result, and how often it was compiled."""
    (directory / "callee.py").write_text(callee_source)
    (directory / "main.py").write_text(MAIN)
    environment = os.environ | {"EXEMPLAR_CACHE_DIR": str(directory / "cache")}
    command = [sys.executable, "-B", directory / "main.py"]
    output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    return tuple(map(int, output.split()))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("return 1", "return 2", (204, 0)),
        ("\n@jit_internal", "\n# A comment moves the lines.\n@jit_internal", (204, 0)),
        ("OFFSET = 100", "OFFSET = 10", (24, 1)),
        ("left - pair", "left + pair", (216, 1)),
        ("left: int\n    right: int", "right: int\n    left: int", (204, 1)),
    ],
)
def test_an_edit_compiles_only_the_kernels_that_it_affects(tmp_path, old, new, expected):
    assert run_kernel(tmp_path, CALLEE) == (204, 1)
    assert run_kernel(tmp_path, CALLEE.replace(old, new)) == expected


def test_a_kernel_loads_from_the_prebuilt_directory(tmp_path):
    assert run_kernel(tmp_path, CALLEE) == (204, 1)
    shutil.move(tmp_path / "cache", tmp_path / "prefix/share/exemplar")
    set_prefix = f"import sys; sys.prefix = {str(tmp_path / 'prefix')!r}"
    assert run_kernel(tmp_path, set_prefix + CALLEE) == (204, 0)
