"""Seeded random inputs, some of them invalid, give the same outcome inline and as a file."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from tests.support.client import assert_status

SEEDS = range(60)
METRICS = ("sqeuclidean", "euclidean", "manhattan", "cosine", "haversine", "gower", "jaccard")
SAME_FIELDS = ("labels", "similarities", "exemplars", "exemplar_ids", "scores", "parameters")
COLUMN_FOR = {
    "ids": "id_column",
    "weights": "weight_column",
    "exemplar_roles": "role_column",
    "true_labels": "label_column",
}


def generate_row_arrays(rng, n, may_fail):
    arrays = {
        "ids": [f"r{row}" for row in rng.permutation(n)],
        "weights": rng.integers(0, 5, n).tolist(),
        "exemplar_roles": rng.choice(["allowed", "allowed", "never"], n).tolist(),
        "true_labels": rng.choice(["u", "v"], n).tolist(),
    }
    match may_fail and rng.integers(1, 5):
        case 1:
            arrays["ids"][-1] = arrays["ids"][1]
        case 2:
            arrays["weights"][2] = -1
        case 3:
            arrays["weights"] = [0] * n
        case 4:
            arrays["exemplar_roles"] = ["never"] * n
    return arrays


def replace_nan(values):
    return np.where(np.isnan(values), None, values).tolist()


def generate_points(rng, n, arrays, may_fail):
    """Return the inline fields, the equivalent table, and the input fields for that table."""
    metric = str(rng.choice(METRICS))
    values = rng.normal(0, 40, (n, 2)).round(2)
    values = (values > 0).astype(float) if metric == "jaccard" else values
    if rng.random() < 0.3:
        values[3, 1] = np.nan
    scale, missing = rng.choice(["none", "none", "standard"]), rng.choice(["error", "mean", "drop"])
    if not may_fail:
        values, scale, missing = values.clip(-90, 90), "none", "drop"
    shared_fields = {"metric": metric, "scale": str(scale), "missing": str(missing)}
    table = pd.DataFrame({**arrays, "x": values[:, 0], "y": values[:, 1]})
    file_fields = {COLUMN_FOR[name]: name for name in arrays} | {"columns": ["x", "y"]}
    return (
        {"points": replace_nan(values), **arrays, **shared_fields},
        table,
        file_fields | shared_fields,
    )


def generate_matrix(rng, n, arrays, may_fail):
    kind, coordinates = str(rng.choice(["distance", "similarity"])), rng.normal(size=(n, 2))
    values = cdist(coordinates, coordinates).round(4) * (1 if kind == "distance" else -1)
    match rng.integers(5):
        case 0:
            values = np.triu(values)
        case 1:
            values[np.triu_indices(n, 1)] = np.nan
        case 2:
            values[1, 4] = np.nan
        case 3 if may_fail:
            values[1, 4] = -1
    ids = arrays["ids"] = [f"r{row}" for row in range(n)]
    columns = pd.DataFrame(values, columns=ids)[rng.permutation(ids)]
    table = pd.concat([pd.DataFrame(arrays), columns], axis=1)
    file_fields = {COLUMN_FOR[name]: name for name in arrays} | {"read_as": kind}
    return {kind: replace_nan(values), **arrays}, table, file_fields


def generate_edges(rng, n, arrays, may_fail):
    kind, directed = str(rng.choice(["distance", "similarity"])), bool(rng.integers(2))
    source, target = rng.choice(arrays["ids"], (2, 8 * n)).tolist()
    values = rng.random(8 * n).round(4)
    if may_fail and rng.random() < 0.3:
        values[5] = -1
    columns = {"source": source, "target": target, kind: values.tolist()}
    file_fields = {"read_as": f"{kind}_edges", "directed": directed, **arrays}
    return (
        {"edges": {**columns, "directed": directed}, **arrays},
        pd.DataFrame(columns),
        file_fields,
    )


def generate_strings(rng, n, arrays, may_fail):
    words = ["".join(rng.choice(list("abé"), 5)) for _ in range(n)]
    shared_fields = {"metric": str(rng.choice(["levenshtein", "jaro_winkler"]))}
    file_fields = {COLUMN_FOR[name]: name for name in arrays} | {"read_as": "strings"}
    table = pd.DataFrame({**arrays, "word": words})
    return {"strings": words, **arrays, **shared_fields}, table, file_fields | shared_fields


def serialize_table(rng, table):
    file = io.BytesIO()
    match rng.integers(4):
        case 0:
            table.to_csv(file, index=False)
        case 1:
            table.to_csv(file, index=False, sep=";", decimal=",")
        case 2:
            table.to_parquet(file)
        case 3:
            table.to_json(file, orient="records", lines=True)
    return file.getvalue()


def get_outcome(client, items, parameters):
    """Return the result or the error. A file's errors may surface later, with a cell location."""
    response = client.post("/v1/jobs?wait=60", json={"input": items, "parameters": parameters})
    job = (
        client.wait_for_job(response.json())
        if response.is_success
        else {"error": assert_status(response, 422)}
    )
    if not (problem := job["error"]):
        return {name: job["result"][name] for name in SAME_FIELDS}
    fault = problem["errors"][0]["message"].split(": ")[-1]
    return problem["status"], problem["code"], fault.partition(" is missing")[2] or fault


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "make", [generate_points, generate_matrix, generate_edges, generate_strings]
)
def test_inline_and_file_outcomes_match(client, make, seed):
    rng = np.random.default_rng([seed, len(make.__name__), ord(make.__name__[0])])
    n = int(rng.integers(6, 12))
    # With two invalid values, either may be reported.
    has_bad_rows = seed % 4 == 0
    inline, table, file_fields = make(
        rng, n, generate_row_arrays(rng, n, has_bad_rows), not has_bad_rows
    )
    parameters = [{}, {"n_clusters": 3}, {"n_clusters": 2}, {"preference": -2}][rng.integers(4)]
    uploaded = {"dataset": client.upload_dataset(serialize_table(rng, table))["id"], **file_fields}
    assert get_outcome(client, uploaded, parameters) == get_outcome(client, inline, parameters)
