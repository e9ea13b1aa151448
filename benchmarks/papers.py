"""python -m benchmarks.papers rewrites docs/variants.png and benchmarks/paper_tables.md.

It needs the public data sets in ../shared/data.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.cluster import KMeans, spectral_clustering
from sklearn.datasets import make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

from benchmarks.harness import measure_median_time
from exemplar_core import ClusteringError, Points
from exemplar_core.scores.agreement import compute_agreement_scores
from exemplar_core.warmup import warm_up
from tests.core.samples import compute_similarities, generate_separated_blobs, run_fit
from tests.support.datasets import find_dataset, load_dataset
from tests.support.published import GOLDEN_SECTION_TABLE, PATH_SETS, PATH_TABLES, WINE_TABLES
from tests.support.shared import ROOT

PAGE_TEMPLATE = Path(__file__).with_name("paper_tables.template.md").read_text()


def format_table(names, rows):
    lines = [names, ["---"] * len(names), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _format_triple(preference, count, silhouette):
    preference_text = "none" if preference is None else f"{preference:.3f}"
    return f"{preference_text} / {count} / {silhouette:.3f}"


def _build_golden_section_tables():
    golden_rows, genetic_rows, unmatched = [], [], []
    for name, published in GOLDEN_SECTION_TABLE.items():
        points = load_dataset(name)[0]
        scaled = points / np.where(points.any(axis=0), np.abs(points).max(axis=0), 1)
        median = float(np.median(compute_similarities(scaled)))

        def run_exemplar(points=points, **options):
            options = {"silhouette_metric": "sqeuclidean", "convergence_iter": 15} | options
            result = run_fit(Points(points, scale="maxabs"), **options)
            preference, silhouette = result.parameters["preference"], result.scores["silhouette"]
            return _format_triple(preference, len(result.exemplars), silhouette)

        published_cells = [_format_triple(*cell) for cell in published]
        measured_cells = (
            run_exemplar(textbook=True, preference=median),
            run_exemplar(textbook=True, variant="golden_section"),
        )
        golden_rows.append(
            [name, published_cells[0], measured_cells[0], published_cells[1], measured_cells[1]]
        )
        genetic_rows.append(
            [
                name,
                published_cells[2],
                run_exemplar(textbook=True, variant="genetic"),
                run_exemplar(variant="genetic"),
            ]
        )
        unmatched += [name] * (list(measured_cells) != published_cells[:2])
    glass = run_fit(
        Points(load_dataset("glass")[0], scale="maxabs"),
        textbook=True,
        preference=GOLDEN_SECTION_TABLE["glass"][2][0],
    )
    return {
        "golden": format_table(
            ["Set", "Median, paper", "Ours", "Golden section, paper", "Ours"], golden_rows
        ),
        "genetic": format_table(
            ["Set", "Genetic, paper", "Ours, textbook", "Ours, default"], genetic_rows
        ),
        "unmatched": ", ".join(unmatched) or "none",
        "glass": len(glass.exemplars),
    }


def compute_sparse_subspace_affinity(points, sparsity=20):
    """Return |C| + |C|ᵀ, where C has each row's lasso fit to the others (Elhamifar and Vidal 2013).

    The penalty is the highest at which every row has a nonzero coefficient, divided by `sparsity`.
    """
    n, dims = points.shape
    unit = np.asfortranarray(normalize(points).T)
    cosines = np.abs(unit.T @ unit) - np.eye(n)
    lasso, fits = Lasso(cosines.max(axis=1).min() / sparsity / dims, fit_intercept=False), []
    for row in range(n):
        target, unit[:, row] = unit[:, row].copy(), 0
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits.append(abs(lasso.fit(unit, target).sparse_coef_))
        unit[:, row] = target
    coefficients = normalize(sparse.vstack(fits), "max")
    return coefficients + coefficients.T


def _compute_labelings(method, name, textbook):
    points, classes = load_dataset(name)
    count = classes.max() + 1
    if method == "SSC":
        affinity = compute_sparse_subspace_affinity(points)
        with warnings.catch_warnings(action="ignore"):  # the graph is often disconnected
            return [
                spectral_clustering(affinity, n_clusters=count, random_state=seed)
                for seed in range(20)
            ]
    if method in ("EM", "k-means"):
        model = GaussianMixture if method == "EM" else KMeans
        return [model(count, random_state=seed).fit_predict(points) for seed in range(20)]
    graph = {"n_neighbors": 20, "radius": 10} if name == "mushrooms" else {"n_neighbors": 10}
    options = graph if method == "geodesic" else {}
    return [
        run_fit(points, variant=method, n_clusters=int(count), textbook=textbook, **options).labels
    ]


def _format_agreement(method, name, textbook):
    if textbook and name == "mushrooms" and method == "minimax":
        return "not run"
    try:
        scores = [
            compute_agreement_scores(labels, load_dataset(name)[1])
            for labels in _compute_labelings(method, name, textbook)
        ]
    except ClusteringError as error:
        return "impossible" if error.code == "n_clusters_infeasible" else "not reached"
    return " / ".join(
        f"{np.mean([run_scores[key] for run_scores in scores]):.3f}"
        for key in ("f_measure", "fowlkes_mallows")
    )


def _build_path_table():
    rows = []
    for method, published in PATH_TABLES.items():
        rows.append(
            [
                f"{method}, paper",
                *(f"{cell[0]:.3f} / {cell[1]:.3f}" if cell else "" for cell in published),
            ]
        )
        modes = (
            {"scikit-learn": False}
            if method in ("EM", "k-means", "SSC")
            else {"textbook": True, "default": False}
        )
        for mode, textbook in modes.items():
            rows.append(
                [
                    f"{method}, {mode}",
                    *(_format_agreement(method, name, textbook) for name in PATH_SETS),
                ]
            )
    return format_table(["Method", *PATH_SETS], rows)


def _build_wine_table():
    rows, points = [], load_dataset("wine")[0]
    for variant, published in WINE_TABLES.items():
        lowest, median = (
            run_fit(points, variant=variant, textbook=True, preference_quantile=quantile)
            for quantile in (0, 0.5)
        )
        measured_cells = [
            f"{len(result.exemplars)} / {result.iterations}" for result in (lowest, median)
        ]
        published_cells = [" / ".join(map(str, cell)) for cell in published]
        rows.append(
            [
                f"`{variant}`",
                published_cells[0],
                measured_cells[0],
                published_cells[1],
                measured_cells[1],
                published_cells[2],
                f"{measured_cells[1]} / {median.scores['cluster_silhouette']:.3f}",
            ]
        )
    return format_table(
        ["Variant", "Minimum, Table 3", "Ours", "Median, Table 3", "Ours", "Table 4", "Ours"], rows
    )


def _build_partition_table():
    rows = []
    for name in "wine", "ecoli", "synthetic-control", "s2", "optdigits":
        points = load_dataset(name)[0]
        (plain_time, plain), (time, partitioned) = (
            measure_median_time(
                lambda variant=variant, points=points: run_fit(
                    points, variant=variant, textbook=True
                )
            )
            for variant in ("ap", "partition")
        )
        common_exemplars = (
            f"{len(np.intersect1d(plain.exemplars, partitioned.exemplars))} "
            f"of {len(plain.exemplars)}"
        )
        rows.append(
            [
                name,
                plain.iterations,
                partitioned.iterations,
                f"{time / plain_time:.2f}",
                common_exemplars,
            ]
        )
    return format_table(
        [
            "Set",
            "Iterations, `ap`",
            "Iterations, `partition`",
            "Time, as a multiple",
            "Same exemplars",
        ],
        rows,
    )


def _draw_variants():
    arms, position = np.divmod(np.arange(600), 200)
    angle = 2 * np.pi * arms / 3 + 1.6 * (1 + position / 50)
    shapes = [
        (generate_separated_blobs(9, 600, 7)[0], 7),
        (make_moons(600, noise=0.05, random_state=0)[0], 2),
        (make_circles(600, noise=0.04, factor=0.5, random_state=0)[0], 2),
        ((1 + position / 50)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]), 3),
    ]
    titles = {"ap": "ap, nothing given", "adaptive": "adaptive, nothing given"}
    columns = [
        ("ap", False),
        ("adaptive", False),
        ("ap", True),
        ("path", True),
        ("minimax", True),
        ("geodesic", True),
    ]
    figure = Figure(figsize=(12, 7.6), layout="constrained")
    for (points, count), panels in zip(
        shapes, figure.subplots(len(shapes), len(columns)), strict=True
    ):
        for (variant, has_count), panel in zip(columns, panels, strict=True):
            try:
                result = run_fit(points, variant=variant, n_clusters=count if has_count else None)
            except ClusteringError:
                result = run_fit(points, variant=variant)
            panel.scatter(*points.T, c=result.labels % 10, cmap="tab10", vmin=0, vmax=10, s=5)
            panel.scatter(*points[result.exemplars].T, c="black", marker="x", s=22)
            panel.set(xticks=[], yticks=[])
            if points is shapes[0][0]:
                panel.set_title(f"{variant}, n_clusters" if has_count else titles[variant], size=11)
    figure.savefig(ROOT / "docs" / "variants.png", dpi=80)


def main():
    if missing := [
        name
        for name in (*GOLDEN_SECTION_TABLE, *PATH_SETS, "s2", "optdigits")
        if not find_dataset(name)
    ]:
        sys.exit(f"Not in ../shared/data: {', '.join(missing)}")
    warm_up()
    _draw_variants()
    tables = {
        "path": _build_path_table(),
        "wine": _build_wine_table(),
        "partition": _build_partition_table(),
    }
    Path(__file__).with_name("paper_tables.md").write_text(
        PAGE_TEMPLATE.format(**tables, **_build_golden_section_tables())
    )


if __name__ == "__main__":
    main()
