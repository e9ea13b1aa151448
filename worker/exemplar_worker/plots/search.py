"""The silhouette of each clustering that a search tried, against its number of clusters."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from exemplar_jobs.schemas.problems import make_field_error
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.style import PALETTE, UNASSIGNED_COLOR, add_header, create_figure


def draw_search(scene: Scene) -> Figure:
    job, outcome = scene.job, scene.outcome
    if job.group_names:
        raise make_field_error(
            "query.kind", "each group was clustered on its own, so there is no one curve"
        )
    if outcome.search is None:
        message = f"the variant {job.spec.variant} kept no curve of this job; use adaptive for one"
        raise make_field_error("query.kind", message)
    trials = sorted(
        (point.n_clusters, point.silhouette, point.converged)
        for point in outcome.search
        if point.silhouette is not None
    )
    subtitle = f"The {len(outcome.search):,} clusterings that {job.spec.variant} tried"
    figure = create_figure(10, 6.5)
    axes = figure.add_subplot()
    silhouette_by_count = {
        count: silhouette for count, silhouette, converged in trials if converged
    }
    axes.plot(
        list(silhouette_by_count), list(silhouette_by_count.values()), color=PALETTE[0], lw=1.5
    )
    for label, marker, color in (
        ("converged", "o", PALETTE[0]),
        ("not converged", "x", UNASSIGNED_COLOR),
    ):
        if points := [point[:2] for point in trials if point[2] == (label == "converged")]:
            axes.plot(*zip(*points, strict=True), marker, color=color, ms=5, label=label)
    if outcome.silhouette is not None:
        chosen_count = len(outcome.exemplars)
        label = f"chosen: {chosen_count:,} clusters, silhouette {outcome.silhouette:.3f}"
        axes.plot(chosen_count, outcome.silhouette, "*", color=PALETTE[3], ms=18, label=label)
        axes.legend(frameon=False)
    if trials and trials[-1][0] > 20 * trials[0][0]:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="clusters", ylabel="silhouette (higher is better)")
    axes.grid(alpha=0.25)
    return add_header(figure, scene.headline, [subtitle])
