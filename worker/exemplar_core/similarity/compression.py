"""Dimensionality reduction that approximately preserves Euclidean distances.

The first columns are the principal components. The rest are a random projection of each row's
residual, rescaled to its exact norm. So the only error is in the angle between two residuals. It is
random, and cancels in a sum over a cluster.
"""

import numpy as np

from exemplar_core.interface.arrays import Floats
from exemplar_core.runtime import threads
from exemplar_core.runtime.seeding import create_generator

_SAMPLE_SIZE, _POWER_ITERATIONS = 3000, 2
_BATCH_CELLS = 1 << 18
_MAX_OFFSET = 1e150


def compute_principal_axes(offsets: Floats, count: int) -> Floats:
    """Return up to `count` orthonormal axes, shaped (dim, axis), by descending variance."""
    norms = np.linalg.norm(offsets, axis=1, keepdims=True)
    offsets = offsets / np.maximum(norms, np.median(norms) or 1.0)  # caps outliers' influence
    if offsets.shape[1] <= count:
        return np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1].copy()
    basis = create_generator().standard_normal((offsets.shape[1], count))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(offsets.T @ (offsets @ basis))[0]
    return np.asarray(basis @ compute_principal_axes(offsets @ basis, count))


def reduce_dimensions(values: Floats, component_count: int, residual_dims: int = 0) -> Floats:
    """Project `values` to `component_count` + `residual_dims` columns. NaN counts as the center."""
    (n, dims), rng = values.shape, create_generator()
    sample = values[np.sort(rng.choice(n, min(n, _SAMPLE_SIZE), replace=False))]
    center = np.sort(np.nan_to_num(sample[::10]), axis=0)[len(sample) // 20]
    out, batch_size = np.empty((n, component_count + residual_dims)), 1 + _BATCH_CELLS // dims

    def center_rows(rows: Floats) -> Floats:
        offsets: Floats = rows - center
        is_finite = np.isfinite(np.einsum("ij,ij", offsets, offsets))
        return offsets if is_finite else np.nan_to_num(offsets).clip(-_MAX_OFFSET, _MAX_OFFSET)

    def compress_batch(start: int) -> None:
        offsets, part = (
            center_rows(values[start : start + batch_size]),
            out[start : start + batch_size],
        )
        np.matmul(offsets, axes, out=part)
        if residual_dims:
            leading, residual = part[:, :component_count], part[:, component_count:]
            total_squares, leading_squares, residual_squares = (
                np.einsum("ij,ij->i", x, x) for x in (offsets, leading, residual)
            )
            residual *= np.sqrt(
                np.maximum(total_squares - leading_squares, 0)
                / np.where(residual_squares > 0, residual_squares, 1)
            )[:, None]

    with threads.limit_blas_threads():
        axes = compute_principal_axes(center_rows(sample), component_count)
        random_axes = rng.standard_normal((dims, residual_dims))
        axes = np.hstack([axes, np.linalg.qr(random_axes - axes @ (axes.T @ random_axes))[0]])
        threads.map_parallel(compress_batch, range(0, n, batch_size))
    return out
