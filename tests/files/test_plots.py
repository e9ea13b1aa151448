"""Plot content, inspected through the Matplotlib figures, and the plot kinds over HTTP."""

import io
import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from exemplar_jobs.schemas import PlotKind
from exemplar_worker.inputs.loading import load_job_input
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import freeze_layout, use_plot_style
from exemplar_worker.plots.text import can_draw, fit_text, measure_width
from exemplar_worker.results.outcome import Outcome
from exemplar_worker.tasks.plot import draw_plot
from tests.support.client import assert_status
from tests.support.offline import Upload, submit_body
from tests.support.tasks import run_request

SHOPS = {
    "shop": ["Ash", "Elm", "Oak", "Bay", "Cove", "Port"],
    "x": [0, 1, 2, 20, 21, 22],
    "y": [5, 6, 7, 25, 26, 27],
}


@pytest.fixture
def draw_figure(client):
    """A function that runs a job on the service and draws its figure in this process."""

    def draw_figure(kind, items, n_themes=None, **parameters):
        request, upload, payloads = {"input": dict(items), "parameters": parameters}, None, {}
        if "dataset" in items:
            content = pd.DataFrame(items["dataset"]).to_parquet()
            request["input"]["dataset"], upload = (
                client.upload_dataset(content)["id"],
                Upload(content),
            )
            payloads["dataset"] = upload.payload
        outcome = Outcome.from_json(json.dumps(client.compute_result(request)).encode())
        job = load_job_input(
            submit_body(request, dataset=upload and upload.header).payloads | payloads
        )
        with use_plot_style():
            figure = draw_plot(job, outcome, PlotKind(kind), n_themes)
            freeze_layout(figure)
            corners = figure.get_tightbbox().corners()
        assert figure.bbox_inches.count_contains(corners) == 4, "text overflows the figure"
        return figure

    return draw_figure


def get_texts(texts):
    return [" ".join(text.get_text().split()) for text in texts]


def assert_no_overlap(texts):
    for first, second in combinations([text.get_window_extent() for text in texts], 2):
        assert not first.overlaps(second)


def test_embeddings_get_labeled_bubbles_ordered_by_similarity(draw_figure):
    rng = np.random.default_rng(0)
    themes, topics = np.arange(360) % 6, np.arange(360) % 36
    vectors = rng.normal(size=(6, 80))[themes] + 0.6 * rng.normal(size=(36, 80))[topics]
    vectors += 0.3 * rng.normal(size=vectors.shape)
    texts = [f"theme{row % 6} costs $5 or $6 in the long message {row}" for row in range(360)]
    table = {"text": texts, "vector": list(vectors)}
    items = {"dataset": table, "columns": ["vector"], "metric": "cosine"}
    (axes,) = draw_figure("clusters", items, n_clusters=36).axes
    names = [text for text in axes.texts if text.get_text().startswith("theme")]
    assert len(names) == 36
    assert set(get_texts(names)) <= set(texts)
    assert_no_overlap(axes.texts)
    positions, theme = np.array([t.get_position() for t in names]), np.array(get_texts(names), "U6")
    distances = np.linalg.norm(positions - positions[:, None], axis=2)
    assert distances[theme == theme[:, None]].mean() < 0.5 * distances.mean()


def test_unnamed_bubble_shows_its_traits(draw_figure):
    points = 9 * np.tile(np.eye(20), (9, 1)) + np.random.default_rng(0).normal(size=(180, 20))
    (axes,) = draw_figure("clusters", {"points": points.tolist()}, n_clusters=20).axes
    traits = {text.get_text().split("\n")[1] for text in axes.texts[::2]}
    assert traits == {f"column {column}: high" for column in range(20)}


def test_scatter_labels_do_not_overlap(draw_figure):
    points = np.random.default_rng(0).normal(size=(200, 2)).tolist()
    ids = [f"The Limited Company of Row {row}" for row in range(200)]
    (axes,) = draw_figure("clusters", {"points": points, "ids": ids}, n_clusters=50).axes
    assert len(axes.texts) > 15
    assert_no_overlap(axes.texts)


def test_marker_area_is_proportional_to_weight(draw_figure):
    items = {"points": [[0, 0], [1, 1], [9, 9], [8, 9]], "weights": [8, 4, 2, 0]}
    (axes,) = draw_figure("clusters", items, n_clusters=1).axes
    (areas,) = (
        markers.get_sizes() for markers in axes.collections[1:] if len(markers.get_offsets()) == 3
    )
    assert areas / areas[-1] == pytest.approx([4, 2, 1])


def test_skewed_column_has_a_logarithmic_axis(draw_figure):
    rng = np.random.default_rng(0)
    table = {"spent": rng.lognormal(6, 1.5, 200), "age": rng.uniform(20, 70, 200)}
    (axes,) = draw_figure("clusters", {"dataset": table}, n_clusters=3).axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("asinh", "linear")


def test_each_group_has_its_own_panel(draw_figure):
    table = SHOPS | {"land": ["north"] * 3 + ["south"] * 3}
    items = {"dataset": table, "group_column": "land", "id_column": "shop"}
    panels = draw_figure("clusters", items, n_clusters=1).axes
    assert [axes.get_title("left")[:5] for axes in panels] == ["north", "south"]
    assert [get_texts(axes.texts) for axes in panels] == [["Elm"], ["Cove"]]


def test_heatmap_has_positive_distances_and_row_heights_proportional_to_weight(draw_figure):
    items = {"points": [[0], [3]], "weights": [3, 1], "metric": "euclidean"}
    items["ids"] = ["a long name " * 9, "b"]
    cells = draw_figure("heatmap", items, n_clusters=2).axes[0].images[0].get_array()
    assert set(np.unique(cells).tolist()) == {0, 3}
    assert (cells[0] == 0).mean() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_sampled_rows_use_the_scaling_of_the_full_input(draw_figure, scale):
    points = np.array([0.0] * 400 + [3] * 400 + [90])[:, None]
    items = {"points": points.tolist(), "weights": [1] * 800 + [0], "scale": scale}
    cells = draw_figure("heatmap", items, n_clusters=2).axes[0].images[0].get_array()
    assert cells.max() == pytest.approx(9 / (1 if scale == "none" else points.var()))


def test_profiles_have_weighted_means_and_fractions(draw_figure):
    table = SHOPS | {"kind": list("uuvvvv"), "people": [1, 1, 2, 2, 2, 2]}
    items = {"dataset": table, "id_column": "shop", "weight_column": "people"}
    axes = draw_figure("profiles", items, n_clusters=2).axes[0]
    assert get_texts(axes.get_xticklabels()) == ["x", "y", "kind: v"]
    assert get_texts(axes.get_yticklabels())[1:] == ["Cove (6)", "all rows (10)"]
    assert get_texts(axes.texts) == [
        "1.25",
        "6.25",
        "50%",
        "21",
        "26",
        "100%",
        "13.1",
        "18.1",
        "80%",
    ]


def test_profiles_of_texts_have_words(draw_figure):
    strings = ["acme steel", "acme steel ltd", "zenith bank", "zenith bank plc"]
    (axes,) = draw_figure("profiles", {"strings": strings}, n_clusters=2).axes
    assert {"acme", "steel", "zenith", "bank", "100%"} <= set(get_texts(axes.texts))


def test_series_profiles_omit_missing_values(draw_figure):
    points = [[0, 1, 2, None], [0, 1, 2, None], [9, 5, 9, 5], [9, 5, 9, 5]]
    panels = draw_figure("profiles", {"points": points, "metric": "dtw"}, n_clusters=2).axes
    assert [axes.lines[0].get_ydata().tolist() for axes in panels] == [[0, 1, 2], [9, 5, 9, 5]]


def test_large_dendrogram_is_truncated_and_marks_the_themes(draw_figure):
    points = np.random.default_rng(0).normal(size=(300, 2)).tolist()
    figure = draw_figure("dendrogram", {"points": points}, 5, n_clusters=200, hierarchy=True)
    labels = figure.axes[0].get_yticklabels()
    assert len(labels) == 80
    assert sum(int(line.split("(")[1].split()[0].rstrip(")")) for line in get_texts(labels)) == 300
    assert [label.get_fontweight() for label in labels].count("bold") == 5
    assert_no_overlap(labels)


@pytest.mark.parametrize("text", ["W" * 500, "i " * 500, "東京" * 50, "a b " + "c" * 90])
def test_text_is_truncated_to_the_maximum_width(text):
    lines = fit_text(text, 12, 2).split("\n")
    assert len(lines) == 2
    assert lines[-1].endswith("\u2026")
    assert 9 < max(map(measure_width, lines)) <= 12


def test_name_without_glyphs_falls_back_to_the_cluster_index(draw_figure):
    cuneiform = "\U00012000\U00012001"
    if can_draw(cuneiform):
        pytest.skip("a font with cuneiform is installed")
    items = {"points": [[0, 0], [1, 1]], "ids": ["Москва", cuneiform]}
    assert get_texts(draw_figure("clusters", items, n_clusters=2).axes[0].texts) == ["Москва", "1"]


def test_inapplicable_plot_kind_returns_422_with_the_reason(client):
    job = client.run_job({"input": {"distance": [[0, 1], [1, 0]]}})
    for kind, reason in ("profiles", "matrix"), ("dendrogram", "`hierarchy`"):
        response = client.get(f"/v1/jobs/{job['id']}/plot.png", params={"kind": kind})
        assert reason in assert_status(response, 422)["detail"]


POINTS = np.random.default_rng(0).normal(size=(12, 3))
EDGE_CASES = {
    "one row": {"points": [[1, 2, 3]]},
    "equal rows": {"points": [[1, 2]] * 5},
    "one column": {"points": POINTS[:, :1].tolist()},
    "huge": {"points": (1e100 * POINTS[:, :2]).tolist(), "weights": [1e12] * 11 + [0]},
    "tiny": {"points": (1e-30 * POINTS).tolist(), "weights": [1e-12] * 12},
    "blanks": {"points": [[None, 1, 1], *POINTS.tolist()], "missing": "drop"},
    "filled": {"points": [[None, 1], *POINTS[:, :2].tolist()], "missing": "mean"},
    "poles": {"points": [[90, 0], [89, 179], [89, -179]], "metric": "haversine"},
    "formulas": {"strings": ["$x^$", "$\\frac$ b", "", "東京", "a\x00\nb"]},
    "records": {"strings": ["a b", "a c", "x y", "x z", "q"], "metric": "ngram"},
    "series": {"points": [[1, None], [2, 3], [9, 9], [9, None]], "metric": "dtw"},
    "series and sites": {
        "points": POINTS.tolist(),
        "metric": "dtw",
        "candidates": {"points": POINTS[:5].tolist()},
    },
    "sites": {"points": POINTS.tolist(), "candidates": {"points": POINTS[:5].tolist()}},
    "rectangle": {"distance": [[1, None, 4], [None, 2, 9], [5, 5, 0], [1, 7, 7]], "candidates": {}},
    "forbidden": {"similarity": [[0, None, None], [None, 0, 1], [None, 1, 0]]},
    "no links": {"edges": {"source": [], "target": [], "similarity": [], "n": 4}},
    "links to sites": {
        "edges": {"source": [0, 1, 2, 3], "target": [0, 1, 2, 2], "distance": [1, 2, 3, 4]},
        "candidates": {},
    },
    "groups": {"points": POINTS.tolist(), "groups": list(range(12))},
    "groups of texts": {"strings": ["a", "aa", "b", "bb", "c"], "groups": list("$$yyz")},
    "idle group": {"points": POINTS.tolist(), "groups": [0, 1] * 6, "weights": [0, 1] * 6},
}


@pytest.mark.long
@pytest.mark.parametrize("name", EDGE_CASES)
def test_every_plot_kind_draws_edge_cases_or_returns_422(client, name):
    items = EDGE_CASES[name]
    is_tabular = bool(items.keys() & {"points", "strings"})
    has_hierarchy = "groups" not in items and items.get("candidates") != {}
    job = client.run_job({"input": items, "parameters": {"hierarchy": has_hierarchy}})
    applicability = {
        "clusters": True,
        "heatmap": True,
        "profiles": is_tabular,
        "dendrogram": has_hierarchy,
    }
    for kind, is_applicable in applicability.items():
        for cut in [{}, {"n_clusters": 1}][: 1 + has_hierarchy]:
            response = client.get(f"/v1/jobs/{job['id']}/plot.png", params={"kind": kind, **cut})
            assert response.status_code == (200 if is_applicable else 422), (kind, response.text)
            assert not is_applicable or imread(io.BytesIO(response.content)).std() > 0.01


def test_plot_ngram_distances_match_the_job_on_large_input():
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnop"), (40_000, 8))
    texts = ["acme corporation x", "acme corporation", *map("".join, letters)]
    items = {"strings": texts, "metric": "ngram"}
    payloads = run_request({"input": items, "parameters": {"max_distance": 0.4}})
    scene = Scene.from_outcome(
        load_job_input(payloads, has_run=True), Outcome.from_json(payloads["result"])
    )
    rows = np.arange(2)
    assert scene.labels[0] == scene.labels[1]
    actual = scene.compare_to_exemplars(rows, scene.labels[:1])[:, 0]
    assert actual == pytest.approx(scene.similarities[rows], abs=1e-6)
