"""The estimator and the HTTP service return the same result for the same input."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import kneighbors_graph

from exemplar import AffinityPropagation
from tests.core.samples import generate_blobs

X = generate_blobs(1, 80, 2, 4)
DISTANCES = euclidean_distances(X)
WITH_FORBIDDEN_PAIRS = np.where(np.median(DISTANCES) < DISTANCES, -np.inf, -DISTANCES)
NAMES = ["colour", "color", "colors", "centre", "center", "NA", "", "centers"]
WEIGHTS = (np.arange(80) % 4).tolist()
FRAME = pd.DataFrame(X, columns=["width", "height"]).assign(
    shop=["north", "South", "south", None] * 20, grade=pd.Categorical([1, 10, 2, 2, 1] * 16)
)


def assert_matches_service(client, model, data, input_fields, **parameters):
    variant = parameters.pop("variant", "ap")
    job = client.run_job({"input": input_fields, "variant": variant, "parameters": parameters})
    result = job["result"]
    assert model.labels_.tolist() == result["labels"]
    assert model.cluster_centers_indices_.tolist() == result["exemplars"]
    assert model.n_iter_ == result["iterations"]
    assert model.scores_.keys() == result["scores"].keys()
    for name, score in result["scores"].items():
        assert model.scores_[name] == (score and pytest.approx(score, rel=1e-5)), name
    for name in "size", "load":
        assert model.clusters_[name].tolist() == [cluster[name] for cluster in result["clusters"]]
    assert model.parameters_["preference"] == result["parameters"]["preference"]
    assert np.array_equal(getattr(model, "linkage_", None), result.get("linkage"))
    source = dict([next(iter(input_fields.items()))])
    predicted = client.compute_result({"input": source}, f"/v1/jobs/{job['id']}/predict")
    assert model.predict(data).tolist() == predicted["labels"]


@pytest.mark.filterwarnings("ignore:Each new row joins")
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_clusters": 5, "certify": True, "hierarchy": True},
        {"preference": (-1.0 - np.arange(80)).tolist()},
        {"max_distance": 4.0},
        {"outlier_distance": 10.0, "preference": -20},
        {"max_load": 50, "n_clusters": 3},
        {"variant": "auto"},
        {"variant": "path"},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_points(client, parameters):
    model = AffinityPropagation(**parameters).fit(X)
    assert_matches_service(client, model, X, {"points": X.tolist()}, **parameters)


def test_per_row_arguments(client):
    row_arguments = {"exemplar_roles": ["never", "allowed"] * 40, "cannot_link": [[0, 4]]}
    model = AffinityPropagation(metric="manhattan", scale="minmax", random_state=3)
    model.fit(X, sample_weight=WEIGHTS, **row_arguments)
    input_fields = {
        "points": X.tolist(),
        "weights": WEIGHTS,
        "metric": "manhattan",
        "scale": "minmax",
    }
    with pytest.warns(UserWarning, match="`cannot_link` did not apply"):
        assert_matches_service(client, model, X, input_fields | row_arguments, seed=3)


def test_matrix_with_forbidden_pairs(client):
    model = AffinityPropagation(affinity="precomputed").fit(WITH_FORBIDDEN_PAIRS)
    input_fields = {
        "similarity": np.where(np.isinf(WITH_FORBIDDEN_PAIRS), None, WITH_FORBIDDEN_PAIRS).tolist()
    }
    assert_matches_service(client, model, WITH_FORBIDDEN_PAIRS, input_fields)


def test_a_sparse_graph(client):
    graph = kneighbors_graph(X, 8, mode="distance")
    sparse.save_npz(file := io.BytesIO(), graph)
    input_fields = {"dataset": client.upload_dataset(file.getvalue())["id"], "read_as": "distance"}
    before = graph.indices.copy()
    assert_matches_service(
        client, AffinityPropagation(metric="precomputed").fit(graph), graph, input_fields
    )
    assert np.array_equal(graph.indices, before)


@pytest.mark.parametrize("metric", [None, "ngram"])
def test_strings(client, metric):
    model = AffinityPropagation(metric=metric).fit(NAMES)
    assert_matches_service(client, model, NAMES, {"strings": NAMES, "metric": metric})
    assert model.cluster_centers_.tolist() == [
        NAMES[index] for index in model.cluster_centers_indices_
    ]


@pytest.mark.parametrize("fields", [{}, {"scale": "auto", "column_weights": {"shop": 3}}])
def test_a_frame_with_categories(client, fields):
    model = AffinityPropagation(**fields).fit(FRAME)
    input_fields = {
        "dataset": client.upload_dataset(FRAME.to_parquet())["id"],
        "scale": "none",
    } | fields
    assert_matches_service(client, model, FRAME, input_fields)
    assert model.parameters_["metric"] == "gower"
    assert model.cluster_centers_.equals(FRAME.iloc[model.cluster_centers_indices_])


def test_a_frame_of_records(client):
    records = pd.DataFrame({"name": NAMES, "town": ["Leeds"] * 4 + ["York"] * 4})
    model = AffinityPropagation(metric="ngram", max_distance=0.6).fit(records)
    input_fields = {"dataset": client.upload_dataset(records.to_parquet())["id"], "metric": "ngram"}
    assert_matches_service(client, model, records, input_fields, max_distance=0.6)
