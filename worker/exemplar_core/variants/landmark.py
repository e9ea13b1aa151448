"""Landmark AP (Xia et al. 2008): cluster a sample, assign the rest, repeat, and keep the best."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Role
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.jobs.recentering import recenter_solution
from exemplar_core.runtime.seeding import create_generator
from exemplar_core.similarity.points import PointSpace
from exemplar_core.variants.plain import resolve_preference, solve_formulation

_LANDMARKS, _LANDMARKS_PER_CLUSTER, _ROUNDS = 4000, 20, 3
# Outside textbook mode, each sample also gets the rows whose loss exceeds this multiple of the
# median, up to a fraction of its size. The first round measures loss to a few random pivots.
_OUTLIER_LOSS_RATIO, _MAX_OUTLIER_FRACTION, _PIVOT_COUNT = 30, 0.1, 3


def _build_landmark_job(job: Job, sample: Ints, extras: Ints) -> Job:
    """Return `job` restricted to `sample` and `extras`, which are additional candidates.

    In textbook mode, `extras` have weight 0. Otherwise they keep their weights, and `sample` is
    scaled to the weight of all other rows, so that a preference keeps its meaning.
    """
    rows, options = np.union1d(sample, extras), job.options
    weights = job.weights[rows]
    if options.textbook:
        weights *= np.isin(rows, sample)
    elif weights[is_sampled := ~np.isin(rows, extras)].any():
        weights[is_sampled] *= np.delete(job.weights, extras).sum() / weights[is_sampled].sum()
    if isinstance(options.preference, np.ndarray):
        options = replace(options, preference=options.preference[rows])
    space = job.space.take_rows(rows)
    return Job(space, space, weights, job.roles[rows], options, job.monitor, job.space.n, rows)


def _assign_all(job: Job, exemplars: Ints, template: Solution) -> Solution:
    job.monitor.report_progress("assignment", template.run.iterations, len(exemplars))
    return replace(
        template, exemplars=exemplars, assignment=job.space.assign_rows(exemplars), formulation=None
    )


def _compute_pivot_similarities(job: Job, pivots: Ints) -> Floats:
    """Return each row's similarity to the nearest of `pivots`."""
    all_rows = np.arange(job.space.n)
    similarities = (
        job.space.compute_pair_similarities(all_rows, np.full_like(all_rows, pivot))
        for pivot in pivots
    )
    return reduce(np.maximum, similarities)


def _find_outliers(job: Job, similarities: Floats, count: int) -> Ints:
    """Return up to `count` outliers, which a sample would miss but which can change the optimum."""
    losses = job.weights * (job.space.self_similarity - similarities)
    rows = np.flatnonzero(
        losses > _OUTLIER_LOSS_RATIO * np.median(losses[:: 1 + len(losses) // _LANDMARKS])
    )
    return rows[np.argsort(-losses[rows], kind="stable")[:count]]


def _sample_candidates(job: Job, rng: np.random.Generator, count: int) -> Ints:
    """Return the forced exemplars, and up to `count` candidates unless every row is one."""
    candidates = np.flatnonzero(job.roles != Role.NEVER)
    forced = np.flatnonzero(job.roles == Role.ALWAYS)
    if len(candidates) == job.space.n:
        return forced
    return np.union1d(forced, rng.choice(candidates, min(count, len(candidates)), replace=False))


def solve_landmark(job: Job) -> Solution:
    """Every pair must be permitted, or a sample's exemplars could leave rows uncovered."""
    options, n, rng = job.options, job.space.n, create_generator()
    default_count = max(_LANDMARKS, _LANDMARKS_PER_CLUSTER * (options.n_clusters or 0))
    count = min(max(options.n_landmarks or default_count, options.n_clusters or 1), n)
    rounds = 1 if count == n else options.rounds or _ROUNDS
    if count < n:
        job.monitor.record_approximation("landmark_sample")
    best: Solution | None = None
    empty_indices = outliers = np.empty(0, np.int64)
    for _ in range(rounds):
        extras, sample = _sample_candidates(job, rng, count), rng.choice(n, count, replace=False)
        if not options.n_clusters and job.options.preference is None:
            # Rounds compare under one preference: that of the first sample.
            sample_job = _build_landmark_job(job, sample, empty_indices)
            preference = resolve_preference(
                sample_job, replace(sample_job, roles=0 * sample_job.roles).formulation
            )
            job = replace(job, options=replace(options, preference=preference))
        if count < n and not options.textbook:
            similarities = (
                best.assignment.similarities
                if best
                else _compute_pivot_similarities(job, sample[:_PIVOT_COUNT])
            )
            outliers = np.union1d(
                outliers,
                _find_outliers(job, similarities, math.ceil(_MAX_OUTLIER_FRACTION * count)),
            )
            extras = np.concatenate([extras, outliers, best.exemplars if best else empty_indices])
        sampled = _build_landmark_job(job, sample, extras)
        if (
            options.n_clusters
            and sampled.formulation.problem.is_candidate.sum() < options.n_clusters
        ):
            # Duplicates left too few candidates, so sample from the distinct ones.
            candidates = np.flatnonzero(job.roles != Role.NEVER)
            distinct = candidates[job.space.take_rows(candidates).find_unique_rows()[0]]
            extras = np.union1d(extras, rng.permutation(distinct)[: 2 * count])
            sampled = _build_landmark_job(job, sample, extras)
        solution = solve_formulation(sampled, sampled.formulation)
        solution = _assign_all(job, sampled.kept[solution.exemplars], solution)
        solution.preference = solution.equivalent_preference = job.options.preference
        if best is None or solution.compute_net_similarity(job) > best.compute_net_similarity(job):
            best = solution
    assert best is not None
    if count < n and not options.textbook and isinstance(job.space, PointSpace):
        best = recenter_solution(job, best)
    best.parameters = {"n_landmarks": count, "rounds": rounds}
    return best
