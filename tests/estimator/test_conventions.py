"""The estimator's compatibility with scikit-learn's conventions and tools."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import cluster, metrics
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from exemplar import AffinityPropagation, estimator
from exemplar_jobs.schemas import Parameters

X, TRUE_LABELS = make_blobs(90, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
DISTANCES = metrics.euclidean_distances(X)


@pytest.mark.filterwarnings("ignore")
def test_sklearn_checks_pass_except_the_two_expected_failures_of_kmeans():
    results = check_estimator(AffinityPropagation(), on_fail=None)
    failed = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    for kind in "dense", "sparse":
        failed.pop(f"check_sample_weight_equivalence_on_{kind}_data", None)
    assert failed == {}
    assert sum(result["status"] == "passed" for result in results) > 45
    check_dataframe_column_names_consistency("AffinityPropagation", AffinityPropagation())


def test_estimator_accepts_all_sklearn_and_api_parameters():
    actual = AffinityPropagation().get_params()
    assert inspect.signature(cluster.AffinityPropagation).parameters.keys() <= actual.keys()
    for name, field in Parameters.model_fields.items():
        assert name == "seed" or actual[name] == field.default


@pytest.mark.parametrize("affinity", ["euclidean", "precomputed"])
def test_textbook_mode_matches_sklearn_attributes(affinity):
    data = X if affinity == "euclidean" else -(DISTANCES**2)
    settings = {"damping": 0.9, "max_iter": 1000, "convergence_iter": 100, "preference": -50}
    reference = cluster.AffinityPropagation(affinity=affinity, random_state=0, **settings).fit(data)
    actual = AffinityPropagation(affinity=affinity, textbook=True, **settings).fit(data)
    for name in "labels_", "cluster_centers_indices_", "cluster_centers_", "n_features_in_":
        np.testing.assert_array_equal(getattr(actual, name, None), getattr(reference, name, None))
    np.fill_diagonal(reference.affinity_matrix_, 0)  # where scikit-learn leaves its preference
    np.testing.assert_allclose(actual.affinity_matrix_, reference.affinity_matrix_, atol=1e-9)


def test_a_grid_search_over_a_pipeline_needs_no_scorer():
    pipeline = make_pipeline(StandardScaler(), AffinityPropagation())
    search = GridSearchCV(pipeline, {"affinitypropagation__n_clusters": np.arange(1, 7)}, cv=2)
    assert search.fit(X).best_params_ == {"affinitypropagation__n_clusters": 3}
    assert metrics.adjusted_rand_score(TRUE_LABELS, search.predict(X)) == 1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_grid_search_splits_a_precomputed_matrix(convert):
    search = GridSearchCV(
        AffinityPropagation(metric="precomputed"), {"n_clusters": [2, 3, 8]}, cv=2
    )
    assert search.fit(convert(DISTANCES)).best_params_ == {"n_clusters": 3}


def test_score_is_the_silhouette_with_the_fitted_scaling():
    stretched = X * [1, 100]
    model, scaler = AffinityPropagation(scale="standard"), StandardScaler().fit(stretched[:60])
    labels = model.fit(stretched[:60]).predict(stretched[60:])
    expected = metrics.silhouette_score(scaler.transform(stretched[60:]), labels)
    assert model.score(stretched[60:]) == pytest.approx(expected, abs=1e-5)


def test_n_clusters_overrides_the_preference():
    assert AffinityPropagation(preference=-1e6, n_clusters=5).fit(X).n_clusters_ == 5


def test_labels_do_not_depend_on_container_type_or_dtype():
    integers = (X * 100).round()
    expected = AffinityPropagation().fit_predict(integers)
    # The service would read these columns as ids and labels instead of features.
    frame = pd.DataFrame(integers, columns=["id", "label"], index=[7] * len(X))
    read_only = np.asfortranarray(integers)
    read_only.flags.writeable = False
    variants = (
        integers.astype(int),
        integers.astype(np.float32),
        integers.tolist(),
        sparse.coo_array(integers),
    )
    for data in *variants, read_only, frame, frame.convert_dtypes():
        for model in AffinityPropagation(copy=False), AffinityPropagation(column_weights=[1, 1]):
            assert model.fit_predict(data).tolist() == expected.tolist()
            assert model.predict(data).tolist() == expected.tolist()


def test_pickled_model_predicts_and_scores_after_the_input_is_mutated():
    data = X.copy()
    model = AffinityPropagation().fit(data)
    data[:] = 0
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.predict(X).tolist() == model.labels_.tolist()
    assert loaded.scores_["silhouette"] == pytest.approx(metrics.silhouette_score(X, model.labels_))


def test_refit_deletes_stale_attributes():
    model = AffinityPropagation(hierarchy=True).fit(X)
    model.set_params(hierarchy=False, metric="precomputed").fit(DISTANCES)
    assert not hasattr(model, "linkage_")
    assert not hasattr(model, "cluster_centers_")


def test_warnings_are_attributed_to_the_caller():
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        assert not AffinityPropagation(max_iter=2).fit(X).converged_
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match='metric="precomputed"'):
        AffinityPropagation(affinity="precomputed").fit(DISTANCES)


@pytest.mark.parametrize(
    ("parameters", "arguments", "error_type", "message"),
    [
        ({"damping": 0.2}, {}, ValueError, "^damping: should be greater than or equal to 0.5"),
        ({"n_clusters": "3"}, {}, TypeError, "^n_clusters: should be a valid integer"),
        ({"n_clusters": 91}, {}, ValueError, "^n_clusters: 91 clusters need as many rows"),
        ({"random_state": -1}, {}, ValueError, "^random_state: "),
        ({"variant": "best"}, {}, ValueError, "^variant: should be one of ap"),
        ({"affinity": "cosine"}, {}, ValueError, "^affinity: "),
        ({"radius": 1}, {}, ValueError, "^radius: the variant ap would ignore it"),
        ({"preference": [-1, -2]}, {}, ValueError, "^preference: has 2 values"),
        ({"preference": [np.nan] * 90}, {}, ValueError, "^preference: .* finite number, not nan$"),
        ({}, {"X": pd.DataFrame([[1, "a"]], columns=["b", "b"])}, ValueError, "name of its own"),
        ({"affinity": "precomputed"}, {}, ValueError, "^X: .* must be square.* 2 columns$"),
        ({"n_clusters": 2, "max_distance": 0.1}, {}, ValueError, "2 clusters are impossible"),
        ({}, {"sample_weight": -np.ones(90)}, ValueError, r"^sample_weight\[0\]: "),
        ({}, {"exemplar_roles": ["often"] * 90}, ValueError, r"^exemplar_roles\[0\]: 'often'"),
        ({}, {"must_link": [(0, 90)]}, ValueError, r"^must_link\[0\]\[1\]: 90 is not a row"),
        ({"textbook": True}, {"must_link": [(0, 1)]}, ValueError, "^must_link: is not part"),
        ({}, {"X": [[0, 1], [np.nan, 1]]}, ValueError, r"^X\[1\]\[0\]: .* NaN\); set missing="),
        ({}, {"X": ["a", None]}, TypeError, r"^X\[1\]: "),
        ({}, {"X": sparse.eye_array(10**6)}, MemoryError, "sparse points are made dense"),
    ],
)
def test_errors_are_builtin_exceptions_with_estimator_parameter_names(
    parameters, arguments, error_type, message
):
    model = AffinityPropagation(**parameters)
    with pytest.raises(error_type, match=message):
        model.fit(**{"X": X} | arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_exceeding_the_memory_budget_raises_memory_error(monkeypatch):
    model = AffinityPropagation().fit(X)
    monkeypatch.setattr(estimator, "get_memory_budget", lambda: 1000)
    with pytest.raises(MemoryError, match="affinity_matrix_"):
        _ = model.affinity_matrix_
