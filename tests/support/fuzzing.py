"""Structure-aware mutators for `.npy`, `.npz`, model files and JSON arrays, and their checks.

Each `fuzz_*` function builds one input from a seeded generator and passes it to the product. It
raises `ProblemError` if the input is rejected; any other exception is a bug.
"""

import copy
import hashlib
import io
import json
import random
import struct
import zipfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import sparse

from exemplar_jobs.formats import model_file, packing
from exemplar_jobs.formats.npy import ArrayScanner
from exemplar_jobs.schemas import Limits, ProblemError, Result
from exemplar_service.api.parsing import arrays as json_arrays
from exemplar_service.api.parsing.parsed_requests import parse_model
from exemplar_worker.inputs.loading import load_job_input
from tests.support.offline import Upload, encode_npy, load_files, submit_body
from tests.support.tasks import run_request, run_task

LIMITS = Limits(max_rows=10_000, max_cells=10**6, max_edges=10**5, max_unpacked_bytes=10**7)
MODEL_DIRECTORY = Path(__file__).parents[1] / "service" / "models"
INTEGERS = [0, 1, 2, 3, -1, -2, 7, 255, 10**6, 2**31 - 1, 2**31, 2**62, -(2**63), 2**63 - 1]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-320, 1e39, 1e308, -1e308, np.inf, -np.inf, np.nan]
# fmt: off
JSON_VALUES = [
    *INTEGERS, 2**64, 10**30, 0.5, -1.5, 1e308, -1e308, None, True, False, "", "a", "],[", "\0",
    [], [[]], [0], ["a"], [None], {}, {"a": 1}, "nearest", "neighbor", "path", "minimax",
    "geodesic", "gower", "dtw", "ngram", "haversine", "jaccard", "cosine", "correlation",
    "levenshtein", "points", "strings", "edges", "distance", "similarity", "drop", "mean",
]
DTYPES = [
    "<f8", ">f8", "<f4", "<f2", "<f16", "<i8", ">i4", "<i4", "<u8", "|u1", "|i1", "|b1", "<c8",
    "<U1", ">U2", "|S2", "|V4", "<M8[ns]", "<M8[Y]", "<M8", "<m8[s]", "<m8[M]", "<m8",
]
UNUSUAL_DESCRIPTORS = [
    "|O", "<U0", "T", "2f8", "f8,i4", "<U999999999", "<M8[0s]", "<m8[0s]", [], [("", "|V8")],
    [("a", "<f8", (0,))], [("a", "<f8", (2,)), ("b", "<U1")], [("a", [("b", "<i4")])],
    [("a", "<U0"), ("b", "<f8")], [(("title", "a"), "<f8")], ("<f8", (2,)), ("<i4", "<f4"),
    [("a", "<f8", (10**9, 0)), ("b", "|u1")], [("a", "<f8"), ("a", "<f8")],
]
# fmt: on


def mutate_json(rng, value):
    """Return a copy of `value` with one node replaced, removed, repeated or incremented."""
    root = [copy.deepcopy(value)]
    slots, containers = [], [root]
    while containers:
        container = containers.pop()
        keys = list(container) if isinstance(container, dict) else list(range(len(container)))
        for key in keys if isinstance(container, dict) else rng.sample(keys, min(len(keys), 4)):
            slots.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    container, key = rng.choice(slots)
    operation = rng.randrange(6)
    if operation == 0 and container is not root:
        del container[key]
    elif operation == 1 and isinstance(container, list):
        container.append(container[key])
    elif operation == 2 and isinstance(container[key], int):
        container[key] += rng.choice([-1, 1])
    else:
        # A value of the same type passes the decoder, and so reaches the later checks.
        same_type = [other for other in JSON_VALUES if type(other) is type(container[key])]
        choices = same_type if operation < 5 and same_type else JSON_VALUES
        container[key] = copy.deepcopy(rng.choice(choices))
    return root[0]


def mutate_array(rng, array):
    """Return a copy of `array` with another element, length, width, rank or dtype."""
    array, operation = np.array(array), rng.randrange(10)
    axis = rng.randrange(array.ndim) if array.ndim else None
    if operation < 5 and array.size and array.dtype.kind in "iuf":
        choices = FLOATS + INTEGERS if array.dtype.kind == "f" else INTEGERS
        index = rng.choice([rng.randrange(array.size)] * 3 + [slice(None)])
        with np.errstate(all="ignore"):
            array.flat[index] = np.array(rng.choice(choices)).astype(array.dtype)
        return array
    if operation < 8 and array.size and axis is not None:
        length = array.shape[axis]
        new_length = rng.choice([0, 1, length - 1, length + 1, 2 * length])
        return array.take(np.arange(new_length) % length, axis)
    if operation == 8:
        return rng.choice([array[None], array.ravel(), array.T, np.zeros((), array.dtype)])
    dtype = np.dtype(rng.choice(DTYPES))
    if dtype.kind in "biuf" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            return array.astype(dtype)
    return np.zeros(array.shape, dtype)


def build_npy(rng):
    """Build a file whose length usually matches its header, so that its values are read too."""
    descriptor = rng.choice(rng.choice([DTYPES, DTYPES, UNUSUAL_DESCRIPTORS]))
    if rng.random() < 0.2:
        descriptor = [(name, rng.choice(DTYPES)) for name in "abc"[: rng.randint(1, 3)]]
    shape = rng.choice([(3,), (3,), (3, 3), (3, 2), (2, 3), (1, 1), (0, 2), (), (2, 2, 2)])
    header = {"descr": descriptor, "fortran_order": rng.random() < 0.3, "shape": list(shape)}
    try:
        size = min(np.lib.format.descr_to_dtype(descriptor).itemsize * int(np.prod(shape)), 4096)
    except TypeError, ValueError:
        size = 8
    if rng.random() < 0.3:
        header = mutate_json(rng, header)
    if isinstance(header, dict) and isinstance(header.get("shape"), list):
        header["shape"] = tuple(header["shape"])
    text = bytearray(repr(header).encode())
    if rng.random() < 0.1:
        tokens = [b"(" * 300, b"-" * 5000, b"L", b"\xff", b"'", b"\n ", b"**9", b"9" * 5000]
        index = rng.randrange(len(text))
        text[index:index] = rng.choice(tokens)
    version = rng.choice([1, 1, 1, 2, 3, 9])
    length = rng.choice([len(text)] * 20 + [0, 65_535])
    prefix = b"\x93NUMPY" + struct.pack("<BBH" if version == 1 else "<BBI", version, 0, length)
    patterns = [rng.randbytes(size), b"\0", b"\xff", b"a\0\0\0", struct.pack("d", 1)]
    return prefix + bytes(text) + (rng.choice(patterns) * size)[:size]


def load_upload(rng, file):
    upload = Upload(file, LIMITS)
    if rng.random() < 0.2:
        load_files({"points": [[0], [1], [2]], "must_link_dataset": upload}).to_items()
    else:
        kind = rng.choice([None, "points", "distance", "similarity", "edges", "strings"])
        upload.load_job(read_as=kind).to_items()


def fuzz_npy(rng):
    file, scanner, chunk_size = build_npy(rng), ArrayScanner(LIMITS), rng.choice([7, 100, 10**5])
    for start in range(0, len(file), chunk_size):
        scanner.feed_chunk(file[start : start + chunk_size])
    scanner.finish()
    load_upload(rng, file)


@cache
def build_sparse_members():
    matrix = sparse.coo_array(np.array([[0, 1, 0, 2], [1, 0, 3, 0], [0, 3, 0, 0], [2, 0, 0, 0.0]]))
    matrices = [*map(matrix.asformat, ["csr", "csc", "coo", "dia"]), matrix.tobsr((2, 2))]
    return [dict(np.load(io.BytesIO(encode_npy(variant, sparse.save_npz)))) for variant in matrices]


def fuzz_npz(rng):
    arrays = dict(rng.choice(build_sparse_members()))
    for name in rng.choices(list(arrays), k=rng.choice([1, 1, 2, 3])):
        arrays[name] = mutate_array(rng, arrays[name])
    if rng.random() < 0.1:
        arrays["format"] = np.array(rng.choice([b"csr", b"csc", b"bsr", b"coo", b"dia", b"lil"]))
    members = {f"{name}.npy": encode_npy(array) for name, array in arrays.items()}
    if rng.random() < 0.1:
        members[rng.choice([*members, "coords.npy", "data"])] = build_npy(rng)
    if rng.random() < 0.05:
        del members[rng.choice(list(members))]
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])) as out:
        for name, member in members.items():
            out.writestr(zipfile.ZipInfo(name), member, out.compression)
    content = bytearray(file.getvalue())
    if rng.random() < 0.15:
        content[-rng.randint(1, 300)] = rng.choice([0, 1, 127, 255])
    load_upload(rng, bytes(content))


def split_model(file):
    """Return a model file's header JSON, model JSON and arrays."""
    length = model_file.PREFIX.unpack_from(file)[2]
    body_bytes = file[model_file.PREFIX.size :]
    return json.loads(body_bytes[:length]), *packing.unpack(body_bytes[length:], dict)


def join_model(header, record, arrays):
    """Build a model file with a valid checksum."""
    text = json.dumps(header).encode()
    text += b" " * (-(model_file.PREFIX.size + len(text)) % packing.ALIGNMENT)
    body_bytes = text + b"".join(packing.pack(record, arrays))
    digest = hashlib.sha256(body_bytes).digest()
    return (
        model_file.PREFIX.pack(model_file.MAGIC, model_file.VERSION, len(text), digest) + body_bytes
    )


@cache
def read_models():
    """Return each recorded model's parts and new items, keyed by "archive/case"."""
    models = {}
    for path in sorted(MODEL_DIRECTORY.glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if (case := name.removesuffix(".model")) != name:
                    items = json.loads(archive.read(f"{case}.json"))["new"]
                    items |= {"dataset": Upload(items["dataset"])} if "dataset" in items else {}
                    models[f"{path.stem}/{case}"] = *split_model(archive.read(name)), items
    return models


def load_model(file):
    """Return the header and the model of the job that `POST /v1/models` creates."""
    job, parts = parse_model(file, LIMITS, None)[0].build_job({})
    outputs = run_task("model", {"input": b"".join(parts)})
    Result.model_validate_json(outputs["result"])
    return job.header, outputs["model"]


def fuzz_model(rng):
    header, record, arrays, items = rng.choice(list(read_models().values()))
    arrays = dict(arrays)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        target, name = rng.random(), rng.choice(list(arrays))
        if target < 0.15:
            header = mutate_json(rng, header)
        elif target < 0.45:
            record = mutate_json(rng, record)
        elif target < 0.5 and len(arrays) > 1:
            del arrays[name]
        elif target < 0.55:
            donor = rng.choice(list(read_models().values()))[2]
            arrays |= dict([rng.choice(list(donor.items()))])
        else:
            arrays[name] = mutate_array(rng, arrays[name])
    job_header, model = load_model(join_model(header, record, arrays))
    parameters = rng.choice([{}, {}, {"max_distance": 2}, {"max_distance": 0.3, "grow": True}])
    outputs = run_request({"input": items, "parameters": parameters}, job_header, model)
    result = Result.model_validate_json(outputs["result"])
    assert all(-1 <= label < result.n_clusters for label in result.labels)
    run_task("export", {"model": model}, b'{"fitted": %b}' % job_header)


ROWS = [[0, 1.5, 2], [1.5, 0, 3], [2, 3, 0]]
# fmt: off
JSON_INPUTS = [
    {"points": ROWS, "ids": ["a,", "],[", 3], "weights": [1, 2, 3], "true_labels": [1, "a", 1]},
    {"points": [[1, None], [2], [3, 4]], "metric": "dtw", "groups": ["a", 1, "a"]},
    {"points": [[1], [None], [2]], "missing": "drop", "must_link": [[0, 1]],
     "cannot_link": [[1, 2]]},
    {"distance": ROWS, "exemplar_roles": ["never", "always", "allowed"], "demands": [1, 1, 2]},
    {"similarity": ROWS, "candidates": {"ids": [1, "b", 2], "capacities": [None, 1, 2]}},
    {"points": ROWS, "candidates": {"points": ROWS, "opening_costs": [1, 2, 3]}},
    {"edges": {"source": [0, 1], "target": [1, 2], "distance": [1, 2], "n": 3}},
    {"edges": {"source": ["a", "b"], "target": ["s", "t"], "similarity": [1, 2]}, "candidates": {}},
    {"strings": ["a,b", '"],', "\\"]},
]
# fmt: on


def fuzz_json(rng):
    """Check that parsing in short slices equals parsing in one slice, and matches `json`."""
    items = rng.choice(JSON_INPUTS)
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        items = mutate_json(rng, items)
    style = rng.choice([{}, {"indent": 1}, {"separators": (" , ", " : ")}, {"separators": ",:"}])
    body = json.dumps({"input": items}, **style).encode()
    with patch.object(json_arrays, "SLICE_BYTES", rng.randint(1, 12)):
        try:
            sliced = submit_body(body, LIMITS).payloads
        except ProblemError:
            sliced = None
    try:
        payloads = submit_body(body, LIMITS).payloads
    except ProblemError:
        assert sliced is None, body
        raise
    assert sliced == payloads, body
    job = load_job_input(payloads)
    job.to_items()
    if items.get("points") and items.get("metric") != "dtw":
        np.testing.assert_array_equal(job.arrays["values"], np.array(items["points"], float))


def is_accepted(fuzz, seed):
    """Return False if the input of `seed` is rejected, which must be with a short 4xx error."""
    try:
        fuzz(random.Random(seed))
    except ProblemError as error:
        problem = error.problem
    except Exception as error:
        error.add_note(f"{fuzz.__name__}, seed {seed}")
        raise
    else:
        return True
    assert problem.status < 500, f"{fuzz.__name__}, seed {seed}"
    assert len(problem.model_dump_json()) < 4_000, f"{fuzz.__name__}, seed {seed}"
    # A template string that is nested in an f-string shows as its repr.
    assert "Template(" not in problem.detail, f"{fuzz.__name__}, seed {seed}"
    return False
