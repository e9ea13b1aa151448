import json
import subprocess
import sys

SCRIPT = """
import gc, json, numba
from exemplar_core.warmup import warm_up
from tests.core.test_variants import VARIANTS, SEARCHING, run_fit, generate_inputs, generate_blobs

def compiled():
    dispatcher_class = numba.core.registry.CPUDispatcher
    kernels = [one for one in gc.get_objects() if issubclass(type(one), dispatcher_class)]
    return {f"{one.py_func.__qualname__}{types}" for one in kernels for types in one.signatures}

warm_up()
before = compiled()
assert any(name.startswith("_run_iterated_search") for name in before)
for variant in VARIANTS:
    for kind, data in generate_inputs().items():
        if kind != "edges" or variant not in [*SEARCHING, "landmark"]:
            result = run_fit(data, variant=variant, certify=variant != "auto")
for options in {"n_clusters": 3}, {"max_distance": 30.0}, {"max_distance": 0.1}, {"textbook": True}:
    run_fit(generate_blobs(0, 2000).astype("float32"), **options)
run_fit(generate_blobs(0, 2600), variant="geodesic")
print(json.dumps(sorted(compiled() - before)))
"""


def test_no_job_compiles_after_the_warm_up():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    assert json.loads(process.stdout) == []
