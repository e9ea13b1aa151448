"""A seeded generator of ill-conditioned jobs, and the float64 checks of their results."""

from dataclasses import dataclass

import kmedoids
import numpy as np

from exemplar_core import ClusteringError, Matrix, Points, Role
from tests.core import oracle
from tests.core.samples import matrix_to_edges, run_fit

# On both sides of the sizes at which the core switches solvers.
SMALL = [2, 3, 7, 12, 15, 16, 17, 31, 33, 60, 100, 128, 129, 200, 255, 257, 300, 301, 511, 513, 600]
MEDIUM = [1000, 1001, 1499, 1500, 2048, 2049, 3000, 4000, 4001]
LARGE = [10_000, 10_001, 16_368, 16_400, 20_000, 20_001]
HUGE = [1e5, 999_999_999, 1.7e9, 1e12, 1e18, 1e30, 3.4e38]


def _generate_shape(rng, n, dims):
    centers = rng.uniform(-30, 30, (rng.integers(1, 25), dims))
    blob, noise = rng.integers(len(centers), size=n), rng.standard_normal((n, dims))
    shapes = {
        "blobs": lambda: centers[blob] + noise,
        "uneven blobs": lambda: centers[blob] + noise * 10.0 ** (blob[:, None] % 5 - 3),
        "nested": lambda: centers[blob] * 10.0 ** (3 * (blob[:, None] % 4)) + noise,
        "uniform": lambda: rng.random((n, dims)),
        "cauchy": lambda: rng.standard_cauchy((n, dims)),
        "lognormal": lambda: rng.lognormal(0, 3, (n, dims)),
        "lattice": lambda: rng.integers(0, rng.integers(2, 12), (n, dims)).astype(float),
        "copies": lambda: (centers[blob] + noise)[rng.integers(1 + n // 4, size=n)],
    }
    name = rng.choice(list(shapes))
    return name, shapes[name]()


def _inject_extremes(rng, points):
    n, dims = points.shape
    rows = rng.choice(n, min(rng.choice([1, 1, 2, 5, 1 + n // 30, n // 2]), n), replace=False)
    huge = rng.choice(HUGE)
    name = rng.choice(["clean", "sentinel rows", "sentinel cells", "outliers", "far", "units"])
    if name == "sentinel rows":
        points[rows] = huge
    elif name == "sentinel cells":
        points[rows, rng.integers(dims)] = -huge
    elif name == "outliers":
        points[rows] = rng.standard_normal((len(rows), dims)) * huge ** rng.random((len(rows), 1))
    elif name == "far":
        points[rows] += min(huge, 1e12)
    elif name == "units":
        points *= 10.0 ** rng.uniform(-6, 6, dims) * rng.choice([1e-25, 1, 1e20])
    return f"{name} {len(rows)} at {huge:g}"


def _generate_weights(rng, n):
    kinds = {
        "unweighted": lambda: np.ones(n),
        "lognormal weights": lambda: rng.lognormal(0, 2, n),
        "wild weights": lambda: 10 ** rng.uniform(-6, 6, n),
        "zero weights": lambda: np.append(1.0, rng.random(n - 1) < 0.5),
    }
    name = rng.choice(list(kinds), p=[0.55, 0.15, 0.1, 0.2])
    return name, kinds[name]()


@dataclass
class Job:
    name: str
    data: object
    weights: np.ndarray
    roles: np.ndarray
    distances: object  # maps k exemplars to the (n, k) distances

    def fit(self, **options):
        return run_fit(self.data, self.weights, self.roles, **options)

    def compute_net_similarity(self, exemplars, preference=0.0):
        nearest = self.distances(exemplars).min(axis=1)
        nearest[exemplars] = 0
        return preference * len(exemplars) - (self.weights * nearest)[self.weights > 0].sum()


def generate_job(rng, n):
    shape, points = _generate_shape(rng, n, rng.choice([1, 2, 2, 2, 3, 5, 9, 40]))
    defect, (weighting, weights) = _inject_extremes(rng, points), _generate_weights(rng, n)
    metric = rng.choice(["sqeuclidean", "sqeuclidean", "euclidean", "manhattan"])
    roles = np.zeros(n, int)
    if rng.random() < 0.15:
        roles[1:] = np.where(rng.random(n - 1) < 0.7, Role.NEVER, Role.ALLOWED)
    form = rng.choice(["points", "matrix", "unreachable"], p=[0.7, 0.15, 0.15])
    name = f"{n} x {points.shape[1]} {shape}, {defect}, {weighting}, {metric}, {form}"
    name += ", roles" * bool(roles.any())
    if form == "points" or n > 2100:
        return Job(
            name, Points(points, metric), weights, roles,
            lambda exemplars: oracle.compute_distances(points, points[exemplars], metric),
        )  # fmt: skip
    matrix = oracle.compute_distances(points, points, metric)
    if form == "unreachable":
        part = rng.random(n) < rng.choice([1.5 / n, 0.05, 0.5])
        is_far = part[:, None] != part if rng.random() < 0.5 else part[:, None] | part
        matrix[is_far & ~np.eye(n, dtype=bool)] = rng.choice(HUGE) * max(matrix.max(), 1e-300)
    return Job(name, Matrix(matrix, True), weights, roles, lambda exemplars: matrix[:, exemplars])


def _compute_shortfall(actual, reference):
    return (reference - actual) / abs(reference) if reference else float(actual < 0)


def _check_claims(job, result, preference, best):
    """Assert that `net_similarity` is exact, and `upper_bound` is at least every known value."""
    net = job.compute_net_similarity(result.exemplars, preference)
    assert abs(result.scores["net_similarity"] - net) <= 1e-9 * abs(net), job.name
    assert result.scores.get("upper_bound", np.inf) >= max(net, best) * (1 + 1e-12), job.name
    return net


def compare_with_textbook(seed, n):
    """Return the default mode's relative shortfall against textbook mode, and the job's name."""
    rng = np.random.default_rng(seed)
    job = generate_job(rng, n)
    quantile = rng.choice([0.5, 0.5, 0.5, 0, 0.1, 0.9, 0.99])
    actual = job.fit(preference_quantile=quantile, certify=n <= 600)
    preference = actual.parameters["preference"]
    reference = job.compute_net_similarity(
        job.fit(preference=preference, textbook=True).exemplars, preference
    )
    shortfall = _compute_shortfall(_check_claims(job, actual, preference, reference), reference)
    return shortfall, f"{job.name}, quantile {quantile}"


def compare_with_fasterpam(seed, n):
    """Return the default mode's relative shortfall against FasterPAM, and the job's name."""
    rng = np.random.default_rng(seed)
    job = generate_job(rng, n)
    job.roles[:] = Role.ALLOWED
    matrix = job.distances(np.arange(n))
    distinct = len(np.unique(matrix[:, :: 1 + n // 300], axis=0))
    count = min(int(rng.choice([1, 2, 3, 5, 8, 13, 21, 50, 1 + n // 4])), distinct)
    medoids = kmedoids.fasterpam(
        matrix * job.weights[:, None], count, random_state=0, n_cpu=1
    ).medoids
    actual, reference = (
        job.fit(n_clusters=count, certify=n <= 600),
        job.compute_net_similarity(medoids),
    )
    assert (len(actual.exemplars), actual.parameters["preference"]) == (count, None), job.name
    return _compute_shortfall(
        _check_claims(job, actual, 0.0, reference), reference
    ), f"{job.name}, {count} clusters"


def check_min_cover(seed, n):
    """Return whether `milp`'s minimum cover size is reached (None if `milp` times out), and the
    job's name. That size must never be reported as infeasible."""
    rng = np.random.default_rng(seed)
    job = generate_job(rng, n)
    matrix = job.distances(np.arange(n))
    radius = np.median(np.sort(matrix)[:, min(rng.choice([1, 2, 4, 8, 20, 60]), n - 1)]) * 1.0001
    is_linked, options = matrix <= radius, {"max_distance": radius}
    if rng.random() < 0.25:
        job.data, options = matrix_to_edges(np.where(is_linked, -matrix, -np.inf)), {}
    is_linked[:, job.roles == Role.NEVER] = False
    is_needed = is_linked.any(axis=1) & (job.weights > 0)
    min_count = oracle.find_min_cover_size(is_linked[is_needed])
    if min_count is None:
        return None, job.name
    name = f"{job.name}, within {radius:g}, {min_count} clusters"
    if options:
        cover = job.fit(certify=True, **options)
        assert cover.scores["min_clusters_bound"] <= min_count <= len(cover.exemplars), name
    try:
        result = job.fit(n_clusters=min_count, **options)
    except ClusteringError as error:
        if error.code != "n_clusters_not_reached":
            raise AssertionError(f"{name}: {error}") from error
        return False, name
    assert len(result.exemplars) == min_count, name
    assert is_linked[is_needed][:, result.exemplars].any(axis=1).all(), name
    return True, name


def compare_with_all_pairs(seed, n, force_many_points):
    """Return the shortfall of the solver in the context `force_many_points` against all pairs."""
    rng = np.random.default_rng(seed)
    job = generate_job(rng, n)
    options = rng.choice([{}, {"n_clusters": int(rng.choice([1, 3, 20, 100, n // 4]))}])
    try:
        reference = job.fit(**options)
    except ClusteringError:
        return 0.0, job.name
    with force_many_points():
        actual = job.fit(**options)
    assert len(actual.exemplars) == options.get("n_clusters", len(actual.exemplars)), job.name
    assert (job.roles[actual.exemplars] != Role.NEVER).all(), job.name
    preference = reference.parameters["preference"] or 0.0
    best = job.compute_net_similarity(reference.exemplars, preference)
    return _compute_shortfall(
        _check_claims(job, actual, preference, best), best
    ), f"{job.name}, {options}"
