"""Well-formed containers with mutated contents load or raise `ProblemError`, and nothing else."""

import numpy as np
import pytest

from tests.support import fuzzing
from tests.support.offline import Upload, capture_problem, encode_npy

INPUT_COUNTS = {
    fuzzing.fuzz_npy: 700,
    fuzzing.fuzz_npz: 400,
    fuzzing.fuzz_json: 700,
    fuzzing.fuzz_model: 300,
}


# Extreme values overflow before they are rejected.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("multiplier", [1, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.parametrize("fuzz", INPUT_COUNTS)
def test_every_input_is_accepted_or_rejected(fuzz, multiplier):
    seeds = range(INPUT_COUNTS[fuzz] * multiplier)
    assert {fuzzing.is_accepted(fuzz, seed) for seed in seeds} == {True, False}


@pytest.mark.parametrize("dtype", ["<U2", ">U2", [("a", "<U1", (2,))], [("a", [("b", ">U2")])]])
def test_invalid_code_points_are_rejected(dtype):
    file = encode_npy(np.frombuffer(b"\x20" * 24, dtype))
    assert "not valid Unicode" in capture_problem(Upload, file).detail


def test_invalid_code_point_in_a_sparse_member_is_rejected():
    arrays = fuzzing.build_sparse_members()[0] | {"format": np.frombuffer(b"\xff" * 4, "U1")}
    file = encode_npy(arrays, lambda output, members: np.savez(output, **members))
    assert "not valid Unicode" in capture_problem(Upload, file).detail


@pytest.mark.parametrize("field", [("a", "f8", (10**5, 0)), ("a", [("c", "u1", (10**5, 0))])])
def test_empty_subarray_is_rejected(field):
    file = encode_npy(np.zeros(3, [field, ("b", "u1")]))
    assert "header is damaged" in capture_problem(Upload, file).detail


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_version_3_field_names_are_utf8():
    upload = Upload(encode_npy(np.array([(1, 2), (3, 5)], [("größe", "f8"), ("重量", "f8")])))
    assert upload.load_values(columns=["重量", "größe"]) == [[2, 1], [5, 3]]


def replace_element(index, value):
    return lambda array: np.where(np.arange(len(array)) == index, value, array)


@pytest.mark.parametrize(
    ("case", "name", "change", "expected"),
    [
        ("path", "chain_steps", replace_element(0, 1e39), "must start with -inf"),
        ("minimax", "chain_steps", replace_element(0, -0.5), "must start with -inf"),
        ("path", "chain_steps", replace_element(2, np.nan), "must start with -inf"),
        ("nearest", "exemplars", lambda array: array[0], "of the wrong kind"),
        ("nearest", "divisor", lambda array: array[:1], "number of columns"),
        ("records", "rarities", lambda array: array[:1], "`rarities` lacks rows"),
    ],
)
def test_inconsistent_model_is_rejected(case, name, change, expected):
    header, record, arrays, _ = fuzzing.read_models()[f"version-2/{case}"]
    file = fuzzing.join_model(header, record, arrays | {name: np.asarray(change(arrays[name]))})
    assert expected in capture_problem(fuzzing.load_model, file).detail


@pytest.mark.parametrize("case", ["strings", "records"])
def test_graph_flag_on_a_model_of_strings_is_rejected(case):
    header, record, arrays, _ = fuzzing.read_models()[f"version-2/{case}"]
    file = fuzzing.join_model(header, record | {"is_graph": True}, arrays)
    assert "`is_graph` is set" in capture_problem(fuzzing.load_model, file).detail


@pytest.mark.parametrize("name", fuzzing.read_models())
def test_unchanged_model_is_accepted(name):
    header, record, arrays, _ = fuzzing.read_models()[name]
    model = fuzzing.load_model(fuzzing.join_model(header, record, arrays))[1]
    assert arrays["exemplars"].tobytes() in model
