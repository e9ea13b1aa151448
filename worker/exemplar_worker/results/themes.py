"""A result with its hierarchy cut at some number of clusters."""

from dataclasses import replace

import numpy as np

from exemplar_core.compare import compute_exemplar_similarities
from exemplar_jobs.formats.linkage import cut_linkage
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.results.outcome import Outcome


def cut_hierarchy(job: LoadedInput, outcome: Outcome, count: int | None) -> Outcome:
    """Return `outcome` cut into `count` themes, ordered by exemplar and without a hierarchy."""
    if count is None:
        return outcome
    if outcome.linkage is None or outcome.linkage_exemplars is None:
        raise make_field_error(
            "query.n_clusters", t"requires a job that ran with {'hierarchy':field}"
        )
    if count > (n_leaves := len(outcome.exemplars)):
        raise make_field_error(
            "query.n_clusters", f"the hierarchy has at most {n_leaves:,} clusters"
        )
    tree = outcome.linkage, outcome.exemplars, outcome.linkage_exemplars
    exemplars, themes = cut_linkage(*tree, count)
    similarities, ids = outcome.similarities.copy(), job.targets.ids
    # Some variants report similarities along paths. Those of themes are all direct.
    rows = np.flatnonzero((outcome.labels >= 0) & (count < n_leaves))
    similarities[rows] = compute_exemplar_similarities(
        job.to_items(), rows, exemplars[themes[outcome.labels[rows]]]
    )
    return replace(
        outcome,
        labels=np.append(themes, -1)[outcome.labels],
        similarities=similarities,
        exemplars=exemplars,
        exemplar_ids=[ids[row] for row in exemplars.tolist()] if ids else None,
        exemplar_strings=None,
        silhouette=outcome.silhouette if count == n_leaves else None,
        linkage=None,
        linkage_exemplars=None,
    )
