"""The pairs of a row that is dropped for its missing values still constrain the other rows."""

import json

import numpy as np
import pytest

from exemplar import AffinityPropagation
from exemplar_jobs.schemas import ProblemError
from tests.support.offline import Upload, encode_npy
from tests.support.tasks import run_request

# Without constraints, rows 2 to 4 form one cluster and rows 5 to 7 the other.
POINTS = [[None, None], [None, None], [0, 0], [0, 1], [0, 2], [9, 7], [9, 8], [9, 9], [None, None]]
DROPPED_ROWS = [0, 1, 8]
# The constraints, two rows, and whether those must share a cluster.
CASES = {
    "one dropped row": ({"must_link": [[2, 0], [0, 5]]}, (2, 5), True),
    "three dropped rows": ({"must_link": [[8, 7], [1, 0], [4, 0], [1, 8]]}, (4, 7), True),
    "cannot_link": ({"must_link": [[2, 0]], "cannot_link": [[3, 0]]}, (2, 3), False),
    "both ends": ({"must_link": [[2, 0], [8, 3]], "cannot_link": [[8, 0]]}, (2, 3), False),
    "separate components": ({"must_link": [[2, 0], [1, 5]]}, (2, 5), False),
    "cannot_link is not transitive": ({"cannot_link": [[2, 0], [0, 3]]}, (2, 3), True),
    "only dropped rows": ({"must_link": [[0, 1]], "cannot_link": [[1, 3]]}, (2, 3), True),
}


def get_labels(items):
    payloads = run_request({"input": items, "parameters": {"n_clusters": 2}})
    return json.loads(payloads["result"])["labels"]


def cluster_inline(constraints, options):
    return get_labels({"points": POINTS, **constraints, **options})


def cluster_with_csv_pairs(constraints, options):
    files = {
        f"{field}_dataset": Upload("".join(f"r{a},r{b}\n" for a, b in pairs), header=False)
        for field, pairs in constraints.items()
    }
    lines = [f"r{row},{x},{y}\n".replace("None", "") for row, (x, y) in enumerate(POINTS)]
    return get_labels({"dataset": Upload("id,x,y\n" + "".join(lines)), **files, **options})


def cluster_with_npy_pairs(constraints, options):
    files = {
        f"{field}_dataset": Upload(encode_npy(np.array(pairs)))
        for field, pairs in constraints.items()
    }
    return get_labels({"points": POINTS, **files, **options})


def cluster_in_groups(constraints, options):
    return cluster_inline(constraints, options | {"groups": ["a"] * len(POINTS)})


def cluster_with_estimator(constraints, options):
    estimator = AffinityPropagation(n_clusters=2, **options)
    return estimator.fit(np.array(POINTS, float), **constraints).labels_.tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{"missing": "drop"}, {"metric": "gower"}], ids=str)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "cluster",
    [
        cluster_inline,
        cluster_with_csv_pairs,
        cluster_with_npy_pairs,
        cluster_in_groups,
        cluster_with_estimator,
    ],
)
def test_pairs_apply_through_dropped_rows(cluster, case, options):
    constraints, (first, second), expected = CASES[case]
    labels = cluster(constraints, options)
    assert [row for row, label in enumerate(labels) if label < 0] == DROPPED_ROWS
    assert (labels[first] == labels[second]) == expected


def test_contradiction_through_a_dropped_row_is_refused():
    constraints = {"must_link": [[2, 0], [0, 5]], "cannot_link": [[2, 5]]}
    with pytest.raises(ProblemError, match="separates row 2 from row 5"):
        cluster_inline(constraints, {"missing": "drop"})


def test_pairs_apply_through_a_dropped_row_over_http(client):
    items = {"points": POINTS, "missing": "drop", "must_link": [[2, 0], [0, 5]]}
    labels = client.compute_result({"input": items, "parameters": {"n_clusters": 2}})["labels"]
    assert labels[2] == labels[5] != -1
