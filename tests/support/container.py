"""Simulated cgroup limits: files that the service's processes read instead of the system's."""

_SITECUSTOMIZE = """
from pathlib import Path
from exemplar_jobs.runtime import cgroups
cgroups.ROOT = Path(__file__).parent
cgroups.MEMBERSHIP = cgroups.ROOT / "cgroup"
"""


def write_limits(root, membership, limits):
    for name, content in {"cgroup": membership, **limits}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def build_cgroup_prefix(root, limits):
    """Write `limits` as cgroup v2 files, and return a command prefix that redirects to them."""
    write_limits(root, "0::/", {**limits, "sitecustomize.py": _SITECUSTOMIZE})
    return ["env", "-u", "NUMBA_NUM_THREADS", f"PYTHONPATH={root}"]
