"""Input that exceeds a limit is rejected with the limit's name, before memory is allocated."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from exemplar_jobs.schemas import Limits
from exemplar_service.api.parsing.parsed_requests import parse_batch
from tests.support.offline import (
    LIMITS,
    Upload,
    capture_problem,
    encode_body,
    encode_npy,
    submit_body,
)

MIB = 1024**2
POINTS = {"points": [[0, 0], [0, 1], [9, 9]]}


def build_nested(depth):
    return {"a": build_nested(depth - 1)} if depth else 1


def build_edges(n_edges):
    return {
        "edges": {"source": [0] * n_edges, "target": [1] * n_edges, "similarity": [1] * n_edges}
    }


@pytest.mark.parametrize(
    ("limit", "body"),
    [
        ("max_rows", lambda n: {"input": {"points": [[1]] * n}}),
        ("max_rows", lambda n: {"input": {"strings": ["a"] * n}}),
        (
            "max_rows",
            lambda n: {"input": {"edges": {**build_edges(1)["edges"], "target": [n - 1]}}},
        ),
        ("max_rows", lambda n: {"input": {"edges": {**build_edges(1)["edges"], "n": n}}}),
        ("max_columns", lambda n: {"input": {"points": [[1] * n]}}),
        ("max_cells", lambda n: {"input": {"points": [[1]] * n}}),
        ("max_edges", lambda n: {"input": build_edges(n)}),
        ("max_string_length", lambda n: {"input": {"strings": ["é" * n]}}),
        ("max_string_length", lambda n: {"input": {**POINTS, "ids": [1, 2, "x" * n]}}),
        ("max_nesting", lambda n: {"input": POINTS, "metadata": build_nested(n)}),
        ("max_metadata_bytes", lambda n: {"input": POINTS, "metadata": {"a": "x" * (n - 9)}}),
        ("max_iterations", lambda n: {"input": POINTS, "parameters": {"max_iter": n}}),
        ("max_timeout_seconds", lambda n: {"input": POINTS, "timeout_seconds": n}),
        ("max_ttl_seconds", lambda n: {"input": POINTS, "ttl_seconds": n}),
        (
            "max_search_runs",
            lambda n: {
                "input": POINTS,
                "variant": "genetic",
                "parameters": {"population": n, "generations": 1},
            },
        ),
    ],
)
def test_limit_is_inclusive(limit, body):
    limits = Limits(**{limit: 12})
    submit_body(body(12), limits)
    problem = capture_problem(submit_body, body(13), limits)
    assert problem.code == "limit_exceeded"
    assert f"{limit} is 12" in problem.detail


def test_batch_above_max_batch_jobs_is_rejected():
    body = encode_body({"jobs": [{"input": POINTS}] * 1_001})
    assert "max_batch_jobs" in capture_problem(parse_batch, body, LIMITS).detail


def test_default_limits_accept_typical_input_sizes():
    for n_rows, n_columns in [(1_000_000, 8), (50_000, 384), (10_000, 10_000), (1_000_000, 128)]:
        LIMITS.check_shape(n_rows, n_columns, "input")
    assert LIMITS.max_edges >= 10_000_000
    assert min(LIMITS.max_body_bytes, LIMITS.max_upload_bytes) >= 200 * MIB


def assert_rejected_in_bounded_memory(action, *arguments):
    tracemalloc.start()
    try:
        problem = capture_problem(action, *arguments)
        assert tracemalloc.get_traced_memory()[1] < 32 * MIB
    finally:
        tracemalloc.stop()
    return problem


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda: b'{"input": {"points": ' + b"[" * 10**6, "max_nesting"),
        (lambda: b'{"metadata": {"a": ' + b"[" * 10**6 + b"]" * 10**6 + b"}}", "max_nesting"),
        (lambda: b'{"metadata": {"a": ' + b"[" * 30_000 + b"]" * 30_000 + b"}}", "max_nesting"),
        (lambda: b'{"input": {"points": [[' + b"0," * 10_000_000 + b"0]]}}", "max_columns"),
        (
            lambda: encode_body(
                {"input": {"edges": {**build_edges(1)["edges"], "target": [10**12]}}}
            ),
            "max_rows",
        ),
        (
            lambda: encode_body({"input": {"edges": {**build_edges(1)["edges"], "n": 10**400}}}),
            "max_rows",
        ),
        (lambda: b'{"variant": [' + b"[]," * 5_000_000 + b"[]]}", "too long"),
    ],
)
def test_oversized_json_is_rejected_in_bounded_memory(body, expected):
    assert expected in assert_rejected_in_bounded_memory(submit_body, body()).detail


def build_truncated_npy(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + bytes(64)


def build_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.npy", content)
    return file.getvalue()


def build_zip_with_understated_size():
    size = 100 * MIB
    return build_zip(a=bytes(size)).replace(size.to_bytes(4, "little"), (99).to_bytes(4, "little"))


def build_workbook(cells):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for address, value in cells.items():
        book.active[address] = value
    book.save(file)
    return file.getvalue()


def build_repeated_string_parquet():
    file = io.BytesIO()
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    parquet.write_table(pa.table({"a": column}), file, store_schema=False)
    return file.getvalue()


def build_csr_npz(**changes):
    members = {"format": "csr", "shape": (2, 2), "data": [1.0], "indices": [0], "indptr": [0, 1, 1]}
    members = {name: encode_npy(value) for name, value in members.items()}
    return build_zip(**members | changes)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (lambda: gzip.compress(bytes(10 * MIB)) * 100, "max_unpacked_bytes"),
        (lambda: build_zip(a=bytes(65 * MIB)), "max_unpacked_bytes"),
        (build_zip_with_understated_size, "damaged"),
        (lambda: build_truncated_npy((10**6, 10**6)), "max_columns"),
        (lambda: build_truncated_npy((10_000, 10_000)), "does not match"),
        (lambda: gzip.compress(build_truncated_npy((10_000, 10_000))), "does not match"),
        (lambda: build_csr_npz(data=build_truncated_npy((10**12,))), "does not match"),
        (lambda: build_csr_npz(indices=encode_npy([10**9])), "damaged"),
        (lambda: build_csr_npz(indptr=encode_npy([0, 10**6, 0])), "damaged"),
        (lambda: encode_npy(sparse.coo_array((10**12, 10**12)), sparse.save_npz), "max_rows"),
        (lambda: build_workbook({"A1": 1, "XFD1048576": 1}), "max_cells"),
        (
            lambda: build_workbook({f"A{n}": "x" * 30_000 for n in range(1, 3_000)}),
            "max_unpacked_bytes",
        ),
        (build_repeated_string_parquet, "max_unpacked_bytes"),
        (lambda: b"1," * 30_000 + b"1\n", "max_columns"),
        (lambda: b"1," * 3_000_000, "max_columns"),
    ],
)
def test_malicious_file_is_rejected_in_bounded_memory(file, expected):
    limits = Limits(max_unpacked_bytes=64 * MIB)
    assert expected in assert_rejected_in_bounded_memory(Upload, file(), limits).detail


def build_shared_string_workbook():
    """Its cells hold 1.2 GB of text, which is below the default `max_unpacked_bytes`."""
    cells = b"".join(b'<c r="A%d" t="s"><v>0</v></c>' % row for row in range(1, 1_201))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b"")
        archive.writestr("xl/sharedStrings.xml", b"<si><t>%b</t></si>" % (b"x" * 10**6))
        archive.writestr("xl/worksheets/sheet1.xml", cells)
    return file.getvalue()


@pytest.mark.parametrize(
    "make_file", [lambda: build_workbook({"A1": 1, "ZZ100000": 1}), build_shared_string_workbook]
)
def test_max_unpack_ratio_limits_small_files(make_file):
    problem = assert_rejected_in_bounded_memory(Upload, make_file(), Limits())
    assert (problem.status, "max_unpack_ratio" in problem.detail) == (413, True)


@pytest.mark.parametrize(
    ("limit", "fields"),
    [("max_rows", {}), ("max_cells", {}), ("max_string_length", {"read_as": "strings"})],
)
def test_limits_apply_to_tables(limit, fields):
    table = "x,name\n" + "1,a rather long name\n" * 13
    problem = capture_problem(lambda: Upload(table, Limits(**{limit: 12})).load_job(**fields))
    assert f"{limit} is 12" in problem.detail
