"""Valid bodies reach the worker unchanged; invalid ones get a short 422 with the location."""

import json

import numpy as np
import pytest

from exemplar_jobs.schemas import BatchRequest, JobRequest, PredictRequest
from exemplar_service.api.parsing.parsed_requests import parse_batch
from tests.support.offline import (
    LIMITS,
    capture_problem,
    encode_body,
    load_inline_job,
    submit_body,
    submit_predict,
)

POINTS = [[0, 0], [0, 1], [9, 9]]
EDGES = {"source": [0, 1], "target": [1, 2], "similarity": [1, 2]}


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (9_000, 2), (40, 5_000)])
@pytest.mark.parametrize("indent", [None, 2])
def test_numbers_round_trip_exactly(shape, indent):
    values = np.random.default_rng(0).normal(size=shape) * 1e9
    body = json.dumps({"input": {"points": values.tolist()}}, indent=indent).encode()
    np.testing.assert_array_equal(load_inline_job(body).arrays["values"], values)


def test_strings_round_trip_across_slice_boundaries():
    strings = [f'{n},"], ,\\é,' * (n % 7) for n in range(30_000)]
    assert load_inline_job({"input": {"strings": strings}}).strings == strings


def test_null_is_a_forbidden_pair():
    values = load_inline_job({"input": {"similarity": [[0, None], [-1, 0]]}}).to_data().values
    np.testing.assert_array_equal(values, [[0, np.nan], [-1, 0]])


def test_per_row_arrays_are_passed_to_the_core():
    per_row = {
        "ids": ["a", 7, "7"],
        "true_labels": ["x", 1, "x"],
        "weights": [0, 1, 2.5],
        "exemplar_roles": ["never", "allowed", "always"],
    }
    job = load_inline_job(
        {"input": {"points": POINTS, **per_row}, "parameters": {"preference": [1, 2, 3]}}
    )
    items = job.to_items()
    assert job.ids == ["a", 7, "7"]
    assert items.true_labels.tolist() == [0, 1, 0]
    assert items.weights.tolist() == [0, 1, 2.5]
    assert items.roles.tolist() == [1, 0, 2]
    assert job.arrays["preference"].tolist() == [1, 2, 3]


def test_edge_endpoints_are_ids_if_given_and_otherwise_row_indices():
    named = load_inline_job({"input": {"edges": EDGES, "ids": [2, 1, 0, 5]}}).to_data()
    assert (named.source.tolist(), named.target.tolist(), named.n) == ([2, 1], [1, 0], 4)
    assert load_inline_job({"input": {"edges": EDGES}}).to_data().n == 3
    assert load_inline_job({"input": {"edges": {**EDGES, "n": 9}}}).to_data().n == 9


def test_bom_nulls_and_explicit_defaults_are_ignored():
    body = {
        "input": {"similarity": [[0]], "points": None, "scale": "none", "directed": False},
        "parameters": {"n_clusters": 1.0, "damping": None, "textbook": False},
        "metadata": None,
    }
    assert load_inline_job(b"\xef\xbb\xbf" + encode_body(body)).spec.parameters == {"n_clusters": 1}


def build_points(rows=POINTS, **fields):
    return {"input": {"points": rows, **fields}}


def build_edges(ids=None, **fields):
    return {"input": {"edges": {**EDGES, **fields}, "ids": ids}}


@pytest.mark.parametrize(
    ("body", "location", "expected"),
    [
        (b"", "body", "not valid JSON"),
        (b"\xff\xfe\x00", "body", "not valid JSON"),
        (b'{"input": {"points": [[1]]}} x', "body", "not valid JSON"),
        ([], "body", "object"),
        ({}, "input", "required"),
        ({"input": {}}, "input", "exactly one"),
        (build_points(strings=["a"]), "input", "points and strings"),
        (build_points([]), "input.points", "no rows"),
        (build_points("abc"), "input.points", "list"),
        (build_points([[]]), "input.points[0]", "empty"),
        (build_points([1, 2]), "input.points[0]", "array"),
        (build_points([[1, 2], [3]]), "input.points[1]", "1 values, but row 0 has 2"),
        (build_points([[1, 2]] * 50_000 + [[1, "x"]]), "input.points[50000][1]", "got `str`"),
        (build_points([[1, True]]), "input.points[0][1]", "got `bool`"),
        (build_points([[1, [2]]]), "input.points[0][1]", "got `array`"),
        (build_points([[1, 2], [3, float("nan")]]), "input.points[1][1]", "finite"),
        (build_points([[-float("inf")]]), "input.points[0][0]", "finite"),
        (build_points([[1, 2], [None, 3]]), "input.points[1][0]", "`missing=drop`"),
        ({"input": {"distance": [[0, 1]]}}, "input.distance", "square"),
        ({"input": {"strings": ["a", 1]}}, "input.strings[1]", "str"),
        (build_points(ids=["a"]), "input.ids", "1 values, but the input has 3"),
        (build_points(ids=["a", "b", "a"]), "input.ids[2]", "row 0"),
        (build_points(ids=[1, 2, 2.5]), "input.ids[2]", "float"),
        (build_points(weights=[1, -1, 1]), "input.weights[1]", "negative"),
        (build_points(weights=[0, 0, 0]), "input.weights", "above zero"),
        (build_points(exemplar_roles=["never"] * 3), "input.exemplar_roles", "no row"),
        (build_points(exemplar_roles=["never", "x", "never"]), "input.exemplar_roles[1]", "'x'"),
        (build_points(columns=["a"]), "input.columns", "dataset"),
        (build_points(metrik="cosine"), "input.metrik", "did you mean `metric`"),
        ({**build_points(), "n_clusters": 2}, "n_clusters", "in `parameters`"),
        ({**build_points(), "parameters": {"preference": [1]}}, "parameters.preference", "3 rows"),
        (
            {**build_points(), "parameters": {"preference": "low"}},
            "parameters.preference",
            "number",
        ),
        ({**build_points(), "parameters": {"damping": 1}}, "parameters.damping", "less than 1"),
        (
            {**build_points(), "parameters": {"damping": float("nan")}},
            "parameters.damping",
            "finite",
        ),
        ({**build_points(), "parameters": {"n_clusters": "2"}}, "parameters.n_clusters", "integer"),
        ({**build_points(), "variant": "kmeans"}, "variant", "'landmark'"),
        (build_edges(target=[1]), "input.edges.target", "source has 2"),
        (build_edges(source=[0, -1]), "input.edges.source[1]", "not a row number"),
        (build_edges(source=["a", "b"]), "input.edges.source[0]", "`ids`"),
        (build_edges(n=2), "input.edges.target[1]", "n is 2"),
        (build_edges(ids=[0, 1]), "input.edges.target[1]", "not one of `ids`"),
        (build_edges(source=[], target=[], similarity=[]), "input.edges", "no rows"),
    ],
)
def test_invalid_input_error_has_its_location(body, location, expected):
    problem = capture_problem(submit_body, body)
    assert (problem.status, problem.errors[0].location) == (422, location)
    assert expected in problem.errors[0].message


@pytest.mark.parametrize(
    "body",
    [
        {"x" * 100_000: 1},
        {**build_points(), "variant": "x" * 100_000},
        build_edges(source=[0, "x" * 900]),
    ],
)
def test_errors_do_not_echo_the_input(body):
    assert len(capture_problem(submit_body, body).model_dump_json()) < 800


def test_batch_preserves_order_and_locates_the_invalid_job():
    jobs = [
        {**build_points(), "metadata": {"n": n, "list": [{"a": 1}, {"b": "},{"}]}}
        for n in range(900)
    ]
    requests = parse_batch(encode_body({"jobs": jobs}), LIMITS)
    assert [
        json.loads(request.build_job({})[0].view)["metadata"]["n"] for request in requests
    ] == list(range(900))
    for invalid_job, location in [
        (build_points([[1], []]), "input.points[1]"),
        ({"nope": 1}, "nope"),
    ]:
        problem = capture_problem(parse_batch, encode_body({"jobs": [*jobs, invalid_job]}), LIMITS)
        assert problem.errors[0].location == f"jobs[900].{location}"
    request_with_bad_weights = parse_batch(
        encode_body({"jobs": [build_points(), build_points(weights=[1])]}), LIMITS
    )[1]
    assert (
        capture_problem(request_with_bad_weights.build_job, {}).errors[0].location
        == "jobs[1].input.weights"
    )


@pytest.mark.parametrize(
    ("fitted", "new_input", "expected"),
    [
        (build_points(), {"strings": ["a"]}, "was fitted on points"),
        (build_points(), {"points": [[1, 2, 3]]}, "needs 2 values"),
        (build_points(), {"points": [[1, None]]}, "missing"),
        (build_points(), {"points": [[1, 2]], "metric": "cosine"}, "not allowed here"),
        ({"input": {"distance": [[0, 1], [1, 0]]}}, {"distance": [[1]]}, "needs 2 values"),
    ],
)
def test_predict_input_must_match_the_fitted_schema(fitted, new_input, expected):
    assert (
        expected
        in capture_problem(submit_predict, {"input": new_input}, submit_body(fitted)).detail
    )


def test_only_cheap_jobs_use_the_small_queue():
    assert submit_body(build_points()).queue == "small"
    assert submit_body(build_points([[n] for n in range(5_000)])).queue == "large"
    assert (
        submit_body({**build_points(), "parameters": {"convergence_iter": 100_000}}).queue
        == "large"
    )


@pytest.mark.parametrize("model", [JobRequest, PredictRequest, BatchRequest])
def test_schema_examples_are_valid(model):
    for example in model.model_json_schema()["examples"]:
        assert model.model_validate(example).model_dump(exclude_unset=True) == example
