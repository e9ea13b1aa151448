"""Every message of the pruned solver, against a dense oracle."""

import numpy as np
import pytest

from exemplar_core import Role
from exemplar_core.jobs.formulation import Formulation
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.matrix import MatrixSpace
from exemplar_core.similarity.points import PointSpace
from exemplar_core.solver.messages import propagation
from exemplar_core.solver.messages.entry_pool import ACTIVE, START, STRIPS
from exemplar_core.solver.messages.partition_start import Partitions, PartitionStart
from exemplar_core.solver.messages.propagation import Propagation, StopRule
from tests.core import oracle
from tests.core.samples import compute_similarities, generate_blobs, matrix_to_edges

NEVER_STOP = StopRule(window=10**9, min_iterations=10**9)


def reconstruct_messages(run, similarity, start):
    """All n x n responsibilities, and the availabilities that they were computed from.

    Active strips are read; the others follow from the closed form and their residues. `similarity`
    and `start` are on the solver's scale and in its order.
    """
    state, n = run._state, run.problem.n
    nodes, (values, columns, times), decay = state.nodes, state.entries, np.exp(state.dampings[2])
    damping = state.dampings[1]
    if run.problem.arrays.is_sparse:
        responsibility, availability = np.full((2, n, n), np.nan)
        rows = run.problem.space.rows
        responsibility[rows, columns], availability[rows, columns] = values.reshape(-1, 3).T[1:]
    else:
        # Stored availabilities are one update behind the per-column values.
        target = np.minimum(nodes.column_total[:n], 0)
        baseline = (nodes.baseline_availability[:n] - (1 - damping) * target) / damping
        responsibility = (1 - decay) * similarity - nodes.mean_best[:n, None]
        availability = baseline + decay / damping * start
        entries = values.reshape(-1, 3, 16)
        for block, segment in enumerate(state.pruning.layout.segments):
            rows = slice(16 * block, min(16 * block + 16, n))
            for offset in range(segment[STRIPS]):
                entry, k = entries[segment[START] + offset], columns[segment[START] + offset]
                r, a = entry[1:, : rows.stop - rows.start]
                if offset < segment[ACTIVE]:
                    responsibility[rows, k], availability[rows, k] = r, a
                else:
                    decay_since = decay / np.exp(times[segment[START] + offset])
                    responsibility[rows, k] += decay_since * r
                    availability[rows, k] = baseline[k] + decay_since / damping * a
    np.fill_diagonal(responsibility, nodes.self_responsibility[:n])
    return responsibility, availability


def check_against_oracle(
    space, similarity, preference, stages, weights=None, partition_count=None, resyncs=False
):
    """Run `stages` of (iterations, damping, preference factor), compare, and return the run.

    Low damping amplifies rounding, so with `resyncs` each oracle stage starts from the run's state.
    """
    n = space.n
    weights = np.ones(n) if weights is None else weights
    formulation = Formulation(space, weights, np.full(n, Role.ALLOWED), merges=False)
    order, problem = formulation.rows, formulation.problem
    weighted = weights[:, None] * similarity
    np.fill_diagonal(weighted, preference)
    responsibility, availability, start = np.zeros((n, n)), np.zeros((n, n)), None
    if partition_count:
        initializer = PartitionStart(problem, Partitions(order, partition_count, stages[0][1]))
        start = initializer(formulation.compute_costs(preference))
        for rows in np.split(np.arange(n), np.arange(1, partition_count) * (n // partition_count)):
            block, zeros = np.ix_(rows, rows), np.zeros((len(rows), len(rows)))
            availability[block] = oracle.pass_messages(weighted[block], zeros, zeros, stages[0][1])[
                1
            ]

    def to_solver_scale(matrix):
        return matrix[np.ix_(order, order)] / formulation.unit

    run, first = Propagation(problem, start), to_solver_scale(availability)
    shifted = (
        to_solver_scale(weighted)
        - (problem.weights * problem.space.shift / problem.space.scale)[:, None]
    )
    off_diagonal = np.isfinite(shifted) & ~np.eye(n, dtype=bool)
    for iterations, damping, factor in stages:
        np.fill_diagonal(weighted, preference * factor)
        run.set_costs(formulation.compute_costs(preference * factor))
        run.advance(iterations, damping, NEVER_STOP)
        for _ in range(iterations):
            used = availability
            responsibility, availability = oracle.pass_messages(
                weighted, responsibility, used, damping
            )
        actual_r, actual_a = reconstruct_messages(run, shifted, first)
        tolerances = {
            "rtol": 2e-4,
            "atol": 2e-4 * np.abs(formulation.compute_costs(preference)).max(),
        }
        linked = np.isfinite(shifted)
        np.testing.assert_allclose(
            actual_r[linked], to_solver_scale(responsibility)[linked], **tolerances
        )
        np.testing.assert_allclose(
            actual_a[off_diagonal], to_solver_scale(used)[off_diagonal], **tolerances
        )
        evidence = to_solver_scale(responsibility + availability).diagonal()
        np.testing.assert_allclose(run.evidence, evidence, **tolerances)
        if resyncs:
            inverse, diagonal = (
                np.ix_(*[np.argsort(order)] * 2),
                run._state.nodes.self_availability[:n],
            )
            responsibility = actual_r[inverse] * formulation.unit
            availability = oracle.update_availability(
                responsibility, actual_a[inverse] * formulation.unit, damping
            )
            availability[order, order] = diagonal * formulation.unit
    return run


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("n", [2, 3, 15, 16, 17, 33, 100, 257, 530])
def test_points_of_any_number(n, threads, use_threads):
    use_threads(threads)
    points = generate_blobs(n, n, dims=1 + n % 7)
    similarity = compute_similarities(points)
    space = PointSpace(points, "sqeuclidean")
    check_against_oracle(
        space, similarity, np.median(similarity), [(1, 0.9, 1), (6, 0.9, 1), (50, 0.9, 1)]
    )


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_asymmetric_shifted_weighted_with_a_preference_per_row(seed, threads, use_threads):
    use_threads(threads)
    rng = np.random.default_rng(seed)
    n, shift = int(rng.integers(20, 450)), [0, 1e4, -1e4][seed % 3]
    similarity = compute_similarities(generate_blobs(seed, n)) * rng.uniform(0.7, 1.3, (n, n))
    weights = rng.uniform(0.2, 3, n) if seed % 2 else np.ones(n)
    preference = np.median(similarity) * rng.uniform(0.3, 3, n) + weights * shift
    space = MatrixSpace(similarity + shift)
    check_against_oracle(
        space, similarity + shift, preference, [(9, 0.8, 1), (25, 0.8, 1)], weights
    )


@pytest.mark.parametrize("seed", range(4))
def test_damping_and_preference_may_change_between_iterations(seed):
    points = generate_blobs(seed, 400)
    similarity = compute_similarities(points)
    stages = [(2, 0.5, 1)] * 8 + [(3, 0.9, 0.2)] * 6 + [(2, 0.7, 6)] * 10 + [(15, 0.95, 1)]
    space = PointSpace(points, "sqeuclidean")
    check_against_oracle(space, similarity, np.median(similarity), stages, resyncs=True)


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("partition_count", [None, 5])
def test_forbidden_pairs_and_a_partitioned_start(as_graph, partition_count):
    rng = np.random.default_rng(3)
    similarity = compute_similarities(generate_blobs(3, 203))
    similarity[rng.random(similarity.shape) < 0.6] = -np.inf
    space = MatrixSpace(similarity)
    if as_graph:
        edges = matrix_to_edges(similarity)
        space = GraphSpace.from_edges(edges.source, edges.target, edges.similarity, 203, True)
    check_against_oracle(
        space,
        similarity,
        -40.0,
        [(1, 0.8, 1), (4, 0.8, 1), (30, 0.8, 1)],
        partition_count=partition_count,
    )


def test_most_strips_stay_inactive_and_some_are_deactivated():
    points = generate_blobs(0, 900, center_count=20, spread=20)
    similarity = compute_similarities(points)
    run = check_against_oracle(
        PointSpace(points, "sqeuclidean"), similarity, -300.0, [(40, 0.9, 1)]
    )
    segments = run._state.pruning.layout.segments
    assert run.active_entry_count < 0.15 * 900 * len(segments)
    assert (segments[:, STRIPS] > segments[:, ACTIVE]).any()


def test_pool_reallocation_preserves_the_messages(monkeypatch, use_threads):
    use_threads(2)
    points = generate_blobs(1, 700, center_count=2)
    similarity, enlarge, calls = compute_similarities(points), propagation.enlarge_pool, []

    def enlarge_minimally(entries, layout, first_blocks, expected):
        calls.append(1)
        return enlarge(entries, layout, first_blocks, 0 * expected)

    monkeypatch.setattr(propagation, "enlarge_pool", enlarge_minimally)
    check_against_oracle(PointSpace(points, "sqeuclidean"), similarity, -5000.0, [(20, 0.9, 1)])
    assert len(calls) > 1


def test_evidence_is_bit_identical_at_any_thread_count(use_threads):
    points, evidence = generate_blobs(5, 2000, dims=5), []
    for threads in 1, 2, 3:
        use_threads(threads)
        formulation = Formulation(
            PointSpace(points, "sqeuclidean"), np.ones(2000), np.zeros(2000, int), False
        )
        run = Propagation(formulation.problem)
        run.set_costs(formulation.compute_costs(-200.0))
        run.advance(120, 0.6, NEVER_STOP)
        evidence.append(run.evidence.tobytes())
    assert evidence[0] == evidence[1] == evidence[2]
