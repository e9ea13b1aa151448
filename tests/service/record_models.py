"""Records model files, and what they predict: `python -m tests.service.record_models NAME`.

Add an archive to `models/` with each new version of a model. Never change an old one.
`first-release.zip` holds models that 3b30fb0 fitted and stored, with its own predictions.
"""

import json
import sys
import zipfile
from pathlib import Path

from tests.support.service import serve

MODELS = Path(__file__).with_name("models")
LINE = {"points": [[0, 0], [0, 1], [0, 2], [9, 7], [9, 8], [9, 9]]}
NEW = {"points": [[8, 8], [1, 0], [40, 40]]}
APART = [[abs(a - b) for b in (0, 1, 2, 10, 11, 12)] for a in (0, 1, 2, 10, 11, 12)]
RING = {"source": list("abde"), "target": list("bcef"), "similarity": [3, 2, 3, 2]}
SHOPS = "id,shop,kind,age,spent\n" + "".join(
    f"r{n},{'xy'[n % 2]},{'pq'[n % 3 > 0]},{20 + n // 2 % 2 * 40 + n % 5},{1.2**n:.0f}\n"
    for n in range(60)
)
NEW_SHOPS = "id,shop,kind,age,spent\nu,x,p,21,5\nv,y,z,63,9000\nw,y,q,22,\n"
TWO = {"n_clusters": 2}

# Each has a job's input, the rest of its request, and new items. Text is a table to upload.
CASES = {
    "nearest": (LINE, {"parameters": {"max_distance": 9}}, NEW),
    "cosine": ({**LINE, "metric": "cosine", "scale": "standard"}, {"parameters": TWO}, NEW),
    **{
        name: (LINE, {"variant": name, "parameters": TWO}, NEW)
        for name in ("path", "minimax", "geodesic")
    },
    "matrix": ({"distance": APART}, {"parameters": TWO}, {"distance": [[9, 8, 7, 1, 2, 3]]}),
    "edges": (
        {"edges": RING, "ids": list("abcdef")},
        {},
        {"edges": {"source": ["z"], "target": ["e"], "similarity": [1]}},
    ),
    "strings": (
        {"strings": ["colour", "color", "centre"]},
        {"parameters": TWO},
        {"strings": ["center"]},
    ),
    "gower": ({"dataset": SHOPS, "metric": "gower"}, {"parameters": TWO}, {"dataset": NEW_SHOPS}),
    "scaled groups": (
        {"dataset": SHOPS, "group_column": "shop", "column_weights": {"age": 2}},
        {"parameters": TWO},
        {"dataset": NEW_SHOPS},
    ),
    "curved": (
        {"points": [[n // 2, 9 * (n % 2)] for n in range(120)]},
        {"variant": "auto", "parameters": TWO},
        NEW,
    ),
    "series": ({**LINE, "metric": "dtw"}, {"parameters": TWO}, {"points": [[9, 9, 8]]}),
    "records": (
        {"dataset": "name,street\nAcme Ltd,1 High St\nACME,1 High St\nZenith,9 Mill Rd\n"},
        {"variant": "auto"},
        {"dataset": "street,name\n9 Mill Rd,Zenith Ltd\n2 Low Rd,Other\n"},
    ),
}


def uploaded(client, items):
    if "dataset" not in items:
        return items
    return items | {"dataset": client.upload_dataset(items["dataset"].encode())["id"]}


def fit_and_predict(client, name):
    """The job, and what it must always predict."""
    items, rest, new = CASES[name]
    job = client.run_job({"input": uploaded(client, items), **rest})
    assert job["status"] == "succeeded", job["error"]
    return job, predicted(client, job, new)


def predicted(client, job, new):
    result = client.compute_result(
        {"input": uploaded(client, new)}, f"/v1/jobs/{job['id']}/predict"
    )
    return {name: result[name] for name in ("labels", "similarities", "exemplars", "exemplar_ids")}


def write(name, client, fitted):
    with zipfile.ZipFile(MODELS / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for case, (job, answer) in fitted.items():
            file = client.get(f"/v1/jobs/{job['id']}/model").raise_for_status().content
            archive.writestr(f"{case}.model", file)
            archive.writestr(f"{case}.json", json.dumps({"new": CASES[case][2], "answer": answer}))


if __name__ == "__main__":
    with serve() as service:
        client = service.client
        write(sys.argv[1], client, {case: fit_and_predict(client, case) for case in CASES})
