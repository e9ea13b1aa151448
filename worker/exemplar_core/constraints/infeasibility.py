"""Diagnosing infeasible constraints, by counting arguments and by small integer programs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np

from exemplar_core.constraints import tuning
from exemplar_core.constraints.exact import build_all_edges, solve_exactly
from exemplar_core.constraints.formulation import build_constrained_problem, list_constraints
from exemplar_core.constraints.problem import ConstrainedProblem, ConstrainedSolution
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import Role
from exemplar_core.interface.messages import Message, join_messages, list_fields
from exemplar_core.jobs.job import Job
from exemplar_core.similarity.space import iterate_chunks

_MAX_BISECTIONS, _MAX_TRIALS = 12, 8


def _create_error(reason: Message) -> ClusteringError:
    message = t"No clustering satisfies the constraints: {reason}."
    return ClusteringError("rules_infeasible", message)


def _format_limits(job: Job) -> Message:
    return list_fields(
        [name for name in list_constraints(job) if name in ("max_load", "capacities")]
    )


def _list_restrictions(job: Job) -> list[str]:
    """Return the names of the other request fields that restrict the solution."""
    names = [
        name
        for name in ("n_clusters", "max_distance", "min_similarity")
        if getattr(job.options, name) is not None
    ]
    return names + ["exemplar_roles"] * bool(job.first_candidate is None and job.roles.any())


def _format_row(job: Job, row: int) -> str:
    number = int(job.kept[row])
    if job.first_candidate is not None and number >= job.first_candidate:
        return f"candidate {number - job.first_candidate}"
    return f"row {number}"


def _format_component(job: Job, problem: ConstrainedProblem, component: int) -> Message:
    name, others = _format_row(job, problem.first_rows[component]), problem.sizes[component] - 1
    joined = t"{name}, with the {others:,} more that {'must_link':field} joins to it,"
    return joined if others else name


def _check_pairs(job: Job, problem: ConstrainedProblem) -> None:
    """Raise if `must_link` contradicts `cannot_link`, or a forced exemplar is infeasible."""
    for first, second in (
        ()
        if job.cannot_link is None
        else job.cannot_link[np.equal(*problem.component_index[job.cannot_link].T)]
    ):
        if first == second:
            raise _create_error(
                t"{'cannot_link':field} separates {_format_row(job, first)} from itself"
            )
        component = problem.component_index[first]
        if (
            not problem.is_required[component]
            and component not in problem.component_index[problem.is_forced]
        ):
            continue
        raise _create_error(
            t"{'cannot_link':field} separates {_format_row(job, first)} from "
            t"{_format_row(job, second)}, which {'must_link':field} joins"
        )
    forced = np.flatnonzero(problem.is_forced)
    components = problem.component_index[forced]
    if len(duplicated := np.flatnonzero(np.bincount(components) > 1)):
        first, second = (_format_row(job, row) for row in forced[components == duplicated[0]][:2])
        raise _create_error(
            t"{'must_link':field} joins {first} and {second}, which both have the role `always`"
        )
    for row in forced[problem.costs[forced] == np.inf]:
        load, capacity = problem.demands[problem.component_index[row]], problem.capacities[row]
        reason = t"may not link to a row that {'must_link':field} joins to it"
        if problem.capacities_with_tolerance[row] < max(load, problem.min_load):
            minimum = t"its cluster's load is at least {load:.12g}"
            if problem.min_load > load:
                minimum = t"{'min_load':field} is {problem.min_load:.12g}"
            reason = t"has a capacity of {capacity:.12g} under {_format_limits(job)}, but {minimum}"
        raise _create_error(t"{_format_row(job, row)} has the role `always` and {reason}")


def _check_components(job: Job, problem: ConstrainedProblem) -> None:
    """Raise unless each required component has a candidate in range with enough capacity."""
    needs_exemplar, candidates = problem.is_required.copy(), problem.candidates
    needs_exemplar[problem.component_index[candidates]] = False
    components = np.flatnonzero(needs_exemplar)
    if len(components) and len(candidates):
        components = components[
            problem.find_nearest_candidates(candidates, 1, components).losses[:, 0] == np.inf
        ]
    # Descending demand, so that the limit in the error message suffices for every component.
    components = components[np.argsort(-problem.demands[components], kind="stable")]
    for chunk in iterate_chunks(len(components), len(candidates)):
        is_unserved = np.ones(len(chunk), bool)
        if len(candidates):
            is_unserved = problem.get_losses(components[chunk], candidates).min(axis=1) == np.inf
        for component in components[chunk[is_unserved]]:
            subject, demand = _format_component(job, problem, component), problem.demands[component]
            if demand > problem.capacities_with_tolerance[job.roles != Role.NEVER].max():
                raise _create_error(
                    t"{subject} has a demand of {demand:.12g}, which {_format_limits(job)} "
                    t"must allow"
                )
            names = [
                name
                for name in list_constraints(job) + _list_restrictions(job)
                if name not in ("cannot_link", "n_clusters")
            ]
            raise _create_error(t"under {list_fields(names)}, {subject} has no possible exemplar")
    if not len(candidates):
        raise _create_error(
            t"under {list_fields(list_constraints(job))}, no row can be an exemplar"
        )


def _compute_mean_load(demands: Floats, count: int, round_up: bool) -> float:
    """Return the mean load of `count` clusters, rounded to an integer if all `demands` are."""
    mean = float(demands.sum()) / count
    if (demands != demands.round()).any():
        return mean
    return math.ceil(mean) if round_up else math.floor(mean)


def _estimate_clique_size(pairs: Ints) -> int:
    """Return the size of a greedy clique in the graph of cannot-link `pairs`."""
    neighbors: dict[int, set[int]] = {}
    for first, second in pairs.tolist():
        neighbors.setdefault(first, set()).add(second)
        neighbors.setdefault(second, set()).add(first)
    largest = 0
    for seed in sorted(neighbors, key=lambda component: -len(neighbors[component]))[:_MAX_TRIALS]:
        size, common = 1, neighbors[seed]
        while common:
            size, common = (
                size + 1,
                common & neighbors[max(sorted(common), key=lambda node: len(neighbors[node]))],
            )
        largest = max(largest, size)
    return largest


def _generate_min_counts(job: Job, problem: ConstrainedProblem) -> Iterator[tuple[int, Message]]:
    """Yield (lower bound on the cluster count, reason)."""
    forced = int(problem.is_forced.sum())
    yield max(forced, 1), f"{forced} have the role `always`" if forced else "a result has a cluster"
    clique = _estimate_clique_size(
        problem.cannot_link_pairs[problem.is_required[problem.cannot_link_pairs].all(axis=1)]
    )
    yield clique, t"{'cannot_link':field} separates each pair of {clique} rows"
    demands, capacities = (
        problem.demands[problem.is_required],
        problem.capacities_with_tolerance[problem.candidates],
    )
    if (capacities == np.inf).all():
        return
    total, capacities = float(demands.sum()), -np.sort(-capacities)
    if capacities.sum() < total:
        raise _create_error(
            t"the total demand is {total:.12g}, and under {_format_limits(job)} the possible "
            t"exemplars have a total capacity of "
            t"{problem.capacities[problem.candidates].sum():.12g}"
        )
    reason = t"the total demand of {total:.12g} does not fit in fewer under {_format_limits(job)}"
    mean_load = _compute_mean_load(demands, problem.cluster_count or 1, round_up=True)
    if problem.cluster_count and mean_load > (job.options.max_load or np.inf):
        reason += (
            t". For {problem.cluster_count}, {'max_load':field} must be at least {mean_load:.12g}"
        )
    min_demand = demands[demands > 0].min(initial=np.inf)
    if capacities[0] < np.inf and (demands[demands > 0] == min_demand).all() and total:
        capacities = np.floor(capacities / min_demand) * min_demand * (1 + tuning.LOAD_TOLERANCE)
    yield int(np.searchsorted(capacities.cumsum(), total)) + 1, reason
    large_count = int((demands > capacities[0] / 2).sum())
    yield (
        large_count,
        t"{large_count:,} demands are too large to share a cluster under {_format_limits(job)}",
    )


def _generate_max_counts(job: Job, problem: ConstrainedProblem) -> Iterator[tuple[int, Message]]:
    """Yield (upper bound on the cluster count, reason)."""
    max_count = len(np.unique(problem.component_index[problem.candidates]))
    yield (
        max_count,
        t"no more can be exemplars at once under "
        t"{list_fields(list_constraints(job) + _list_restrictions(job))}",
    )
    if problem.min_load:
        demands = problem.demands[problem.demands > 0]
        min_load = problem.min_load_with_tolerance
        if len(demands) and (demands == demands[0]).all():
            min_load = math.ceil(min_load / demands[0]) * demands[0] * (1 - tuning.LOAD_TOLERANCE)
        max_count = int(min(problem.total_demand / min_load, problem.n))
        reason = t"the total demand of {problem.total_demand:.12g} is too low for "
        reason += t"{'more' if max_count else 'one'} to reach {'min_load':field}"
        mean_load = _compute_mean_load(demands, problem.cluster_count or 1, round_up=False)
        if mean_load < problem.min_load:
            reason += t". For {problem.cluster_count or 1}, "
            reason += t"{'min_load':field} must be at most {mean_load:.12g}"
        yield max_count, reason


def compute_count_range(job: Job, problem: ConstrainedProblem) -> range:
    """Return the cluster counts that the counting bounds allow. Raise if there are none."""
    _check_pairs(job, problem)
    _check_components(job, problem)
    min_count, min_reason = max(_generate_min_counts(job, problem), key=itemgetter(0))
    max_count, max_reason = min(_generate_max_counts(job, problem), key=itemgetter(0))
    lower_bound = t"at least {min_count:,} clusters are needed, since {min_reason}"
    upper_bound = t"at most {max_count:,} clusters are" if max_count else t"no cluster is"
    upper_bound += t" possible, since {max_reason}"
    if (count := problem.cluster_count) and not min_count <= count <= max_count:
        violated = lower_bound if count < min_count else upper_bound
        raise _create_error(t"{'n_clusters':field} is {count}, but {violated}")
    if min_count > max_count:
        raise _create_error(t"{lower_bound}; but {upper_bound}" if max_count else upper_bound)
    return range(count or min_count, (count or max_count) + 1)


def _replace_constraints(job: Job, **values: float | None) -> Job:
    """Return a copy of `job` with the constraints in `values` replaced; None removes one."""
    options = {name: value for name, value in values.items() if hasattr(job.options, name)}
    others = {name: value for name, value in values.items() if name not in options}
    changed = replace(job, options=replace(job.options, **options), **others)  # type: ignore[arg-type]
    changed.formulation = job.formulation
    return changed


def _find_feasible(job: Job) -> tuple[ConstrainedSolution | None, bool]:
    """Return (any feasible solution or None, whether infeasibility is proved)."""
    job.monitor.report_progress("rules")
    problem = build_constrained_problem(job, None, False)
    try:
        counts = compute_count_range(job, problem)
    except ClusteringError:
        return None, True
    if (edges := build_all_edges(problem, 2 * tuning.MAX_EXACT_EDGES)) is None:
        return None, False
    problem.costs = np.where(problem.costs < np.inf, 0, np.inf)
    zero_loss_edges = edges._replace(losses=np.zeros(len(edges.losses)))
    result = solve_exactly(problem, zero_loss_edges, counts[0], tuning.FALLBACK_NODES)
    return result.solution, result.bound == np.inf


def _find_feasible_load(job: Job, name: str) -> float | None:
    """Bisect for a feasible value of the limit `name`, from its value to an unconstrained load."""
    problem, infeasible, feasible = (
        build_constrained_problem(job, None, False),
        getattr(job.options, name),
        None,
    )
    for _ in range(_MAX_BISECTIONS):
        midpoint = None if feasible is None else (infeasible + feasible) / 2
        if solution := _find_feasible(_replace_constraints(job, **{name: midpoint}))[0]:
            loads = problem.compute_loads(solution.assignment, len(solution.exemplars))
            feasible = float(loads.max() if name == "max_load" else loads.min())
        elif feasible is None:
            break
        else:
            infeasible = midpoint
        if abs(feasible - infeasible) <= 1 and (problem.demands == problem.demands.round()).all():
            break
    return feasible


def _suggest_values(job: Job, names: list[str]) -> Iterator[tuple[str, float]]:
    """Yield (option, nearby value) pairs, each of which makes the job feasible."""
    for name in {"min_load", "max_load"}.intersection(names):
        if (value := _find_feasible_load(job, name)) is not None:
            yield name, float(f"{value:.12g}")
    if count := job.options.n_clusters:
        others = (count + sign * step for step in range(1, _MAX_TRIALS) for sign in (1, -1))
        for other in others:
            if other > 0 and _find_feasible(_replace_constraints(job, n_clusters=other))[0]:
                yield "n_clusters", other
                break


def diagnose_failure(job: Job, is_proved: bool) -> ClusteringError:
    """Build the error for an unsolved job. On a small job, it names a minimal infeasible subset."""
    names = list_constraints(job)
    if not is_proved:
        return ClusteringError(
            "rules_not_reached",
            t"No clustering was found that satisfies "
            t"{list_fields(names + _list_restrictions(job))}, though one may exist. "
            t"Loosen one of these, or raise {'effort':field}.",
        )
    reduced = job
    for name in names.copy():
        if (
            len(names) > 1
            and _find_feasible(relaxed := _replace_constraints(reduced, **{name: None}))[1]
        ):
            reduced = relaxed
            names.remove(name)
    involved = names + _list_restrictions(job)
    reason = t"{list_fields(involved)} cannot {'all ' if len(involved) > 1 else ''}be satisfied"
    if suggestions := [
        t"{name, value:field}" for name, value in sorted(_suggest_values(job, names))
    ]:
        reason += t". The nearest feasible values found: {join_messages(suggestions, 'or')}"
    return _create_error(reason)
