"""The lowest version of each dependency that `pyproject.toml` allows must really work."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import build_environment
from tests.support.shared import ROOT

UV = Path(sys.executable).with_name("uv")
TOOLS = ["openpyxl", "pandas", "pytest", "pytest-timeout", "rq-dashboard", "scikit-learn", "six"]
# Between them, these load every dependency.
AREAS = [
    "tests/contract",
    "tests/files",
    "tests/cli",
    "tests/service/test_jobs.py",
    "tests/service/test_observability.py",
    "tests/service/test_rq.py",
]


@pytest.mark.long
def test_the_lowest_allowed_versions_pass_the_tests(tmp_path):
    python, floors = tmp_path / "venv/bin/python", tmp_path / "floors.txt"

    def uv(*arguments):
        subprocess.run([UV, "--quiet", *arguments], cwd=ROOT, check=True)

    uv("venv", "--python", sys.executable, tmp_path / "venv")
    lowest = ["--python", python, "--resolution", "lowest-direct"]
    uv("pip", "compile", *lowest, "--no-deps", "--output-file", floors, "pyproject.toml")
    uv("pip", "install", "--python", python, "--constraint", floors, ".", *TOOLS)
    print(floors.read_text())
    # Kernels that another version of Numba compiled would only be overwritten.
    variables = build_environment(cache_dir=tmp_path / "cache")
    tests = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *AREAS]
    assert subprocess.call(tests, cwd=ROOT, env=variables) == 0
