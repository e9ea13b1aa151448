"""Warnings about results that are probably not what the user meant."""

from collections.abc import Iterator

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Data, Matrix, Points, Role, Strings
from exemplar_core.interface.options import Options
from exemplar_core.interface.results import Notice
from exemplar_core.jobs.candidates import suggest_threshold
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.runtime.small_arrays import replace_non_finite
from exemplar_core.similarity.metrics import METRICS

_SAMPLE_SIZE = 512
_MAX_SPAN_RATIO = 50
_MIN_SENTENCE_WORDS = 8


def _check_matrix(matrix: Matrix) -> Iterator[Notice]:
    stride = 1 + len(matrix.values) // _SAMPLE_SIZE
    cells = matrix.values[::stride, ::stride]
    diagonal, off_diagonal = np.diagonal(cells), cells[~np.eye(len(cells), dtype=bool)]
    off_diagonal = off_diagonal[np.isfinite(off_diagonal)]
    if not len(off_diagonal):
        return
    if (
        not matrix.is_distance
        and (diagonal == 0).all()
        and off_diagonal.min() >= 0
        and (off_diagonal > 0).mean() > 0.7
    ):
        yield Notice(
            "looks_like_distance",
            t"The similarity matrix has a zero diagonal and positive values elsewhere, like a "
            t"distance matrix. If smaller means closer, use {'distance':field}.",
        )
    if matrix.is_distance and diagonal.min() >= off_diagonal.max() > off_diagonal.min():
        yield Notice(
            "looks_like_similarity",
            t"The distance matrix is largest on its diagonal, like a similarity matrix. If larger "
            t"means closer, use {'similarity':field}.",
        )


def _check_points(points: Points) -> Iterator[Notice]:
    metric_spec = METRICS[points.metric]
    if (
        points.scale != "none"
        or points.column_weights is not None
        or not (metric_spec.is_norm and metric_spec.is_translation_invariant)
    ):
        return
    sample: Floats = points.values[:: 1 + len(points.values) // _SAMPLE_SIZE].astype(np.float64)
    spans = replace_non_finite(np.fmax.reduce(sample) - np.fmin.reduce(sample))
    if points.categorical is not None:
        spans[points.categorical] = 1
    varying = np.sort(spans[spans > 0])
    if len(varying) > 1 and varying[-1] > _MAX_SPAN_RATIO * varying[(len(varying) - 1) // 2]:
        widest = int(spans.argmax())
        name = repr(points.column_names[widest]) if points.column_names else widest
        yield Notice(
            "unscaled_columns",
            t"Column {name} spans {varying[-1] / varying[(len(varying) - 1) // 2]:,.0f} times the "
            t"median column's range, so it dominates the distances. If the columns have "
            t"different units, set {'scale', 'standard':field}.",
        )


def _check_texts(texts: Strings) -> Iterator[Notice]:
    sample = texts.values[:: 1 + len(texts.values) // _SAMPLE_SIZE]
    if np.median([len(text.split()) for text in sample]) >= _MIN_SENTENCE_WORDS:
        yield Notice(
            "looks_like_sentences",
            "The texts look like sentences, and only those that are worded almost alike were put "
            "together. To cluster them by topic, send their embeddings; see docs/sentences.md.",
        )


def _is_unprofitable(job: Job, solution: Solution) -> bool:
    """Whether the only exemplar costs more than treating every row as an outlier."""
    penalty, exemplars = job.options.outlier_distance, solution.exemplars
    if penalty is None or job.options.n_clusters or (job.roles[exemplars] == Role.ALWAYS).any():
        return False
    return bool(
        len(exemplars) == 1 and solution.compute_net_similarity(job) < -penalty * job.weights.sum()
    )


def collect_warnings(
    data: Data, requested: Options, job: Job, solution: Solution, labels: Ints
) -> list[Notice]:
    warnings = []
    if requested.n_clusters != job.options.n_clusters:
        message = f"Only {job.options.n_clusters} different rows may be exemplars"
        warnings.append(
            Notice("small_group", f"{message}, so there are no more clusters than that.")
        )
    if not solution.run.converged:
        warnings.append(
            Notice(
                "not_converged",
                t"Message passing did not converge in {solution.run.iterations} iterations. Raise "
                t"{'max_iter':field} or {'damping':field}.",
            )
        )
    count, formulation, preference = (
        len(solution.exemplars),
        solution.formulation,
        solution.preference,
    )
    all_singletons = 1 < count == int((labels >= 0).sum())
    if formulation and preference is not None and 1 < count == formulation.problem.n:
        # Only identical rows share a cluster, and the preference is high enough to force that.
        all_singletons |= bool(
            np.max(preference) >= formulation.mean_weight * formulation.space.self_similarity
        )
    elif not formulation and preference is not None and count > 1:
        similarities = solution.assignment.similarities
        all_singletons |= bool(
            np.max(preference) >= np.nanmin(similarities) == np.nanmax(similarities)
        )
    if all_singletons and not job.options.n_clusters and job.first_candidate is None:
        warnings.append(
            Notice(
                "all_singletons",
                t"No two different rows share a cluster. {'preference':field} is a similarity, so "
                t"with distances it should be negative: lower it, loosen the threshold, or set "
                t"{'n_clusters':field}.",
            )
        )
    if solution.parameters.get("geometry") == "none":
        warnings.append(
            Notice(
                "no_groups",
                t"No natural groups were found: the density has no significant dip. To partition "
                t"the rows anyway, set {'n_clusters':field}.",
            )
        )
    if solution.is_faint:
        message = "These groups overlap, and are only a little tighter than chance would make them."
        warnings.append(Notice("faint_groups", f"{message} Take them as segments, not as kinds."))
    unassigned_count = int((labels < 0).sum())
    if unassigned_count and job.outlier_similarity is None:
        rows = np.flatnonzero((solution.assignment.labels < 0) & (job.weights > 0))
        warnings.append(
            Notice(
                "unassigned_rows",
                t"{unassigned_count:,} of {len(labels):,} rows have the label -1: they were "
                t"dropped for missing values, or can link to no candidate, or have weight 0 and "
                t"can link to no exemplar.{suggest_threshold(job, rows)}",
            )
        )
    if _is_unprofitable(job, solution):
        message = "Every exemplar costs more than leaving all rows unassigned."
        warnings.append(Notice("not_worth_opening", f"{message} The best single one is open."))
    if isinstance(data, Matrix) and job.first_candidate is None:
        warnings.extend(_check_matrix(data))
    if isinstance(data, Points):
        warnings.extend(_check_points(data))
    if isinstance(data, Strings) and requested.variant == "auto" and not data.further_columns:
        warnings.extend(_check_texts(data))
    return warnings
