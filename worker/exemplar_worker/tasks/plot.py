"""Draws a result as PNG."""

import msgspec
from matplotlib.figure import Figure

from exemplar_jobs.schemas import PlotKind
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.inputs.loading import load_job_input
from exemplar_worker.plots.clusters import draw_clusters
from exemplar_worker.plots.dendrogram import draw_dendrogram
from exemplar_worker.plots.heatmap import draw_heatmap
from exemplar_worker.plots.profiles import draw_profiles
from exemplar_worker.plots.scene import Scene
from exemplar_worker.plots.search import draw_search
from exemplar_worker.plots.style import encode_png, use_plot_style
from exemplar_worker.results.outcome import Outcome
from exemplar_worker.results.themes import cut_hierarchy
from exemplar_worker.tasks import Context, Outputs

DRAW_FUNCTIONS = {
    PlotKind.CLUSTERS: draw_clusters,
    PlotKind.HEATMAP: draw_heatmap,
    PlotKind.PROFILES: draw_profiles,
    PlotKind.SEARCH: draw_search,
}


def run(context: Context) -> Outputs:
    job = load_job_input(context.payloads, has_run=True)
    if job.spec.is_predict:
        raise make_field_error(
            "path.job_id", "a predict job has no plots; plot the job that it came from"
        )
    query = msgspec.json.decode(context.header)
    outcome = Outcome.from_json(context.payloads["result"])
    with use_plot_style():
        return {
            "output": [encode_png(draw_plot(job, outcome, query["kind"], query.get("n_clusters")))]
        }


def draw_plot(job: LoadedInput, outcome: Outcome, kind: PlotKind, n_themes: int | None) -> Figure:
    """A dendrogram marks the cut in the whole tree. The other kinds show its themes as clusters."""
    themes = cut_hierarchy(job, outcome, n_themes)
    if not len(outcome.exemplars):
        raise make_field_error(
            "path.job_id", "the job found no clusters, so there is nothing to draw"
        )
    if kind == PlotKind.DENDROGRAM:
        return draw_dendrogram(Scene.from_outcome(job, outcome), n_themes)
    return DRAW_FUNCTIONS[kind](Scene.from_outcome(job, themes))
