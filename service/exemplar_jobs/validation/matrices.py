"""Validates the values of an inline or uploaded matrix."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import InputSchema, WarningMessage
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.problems import make_field_error

# Rounding can leave a distance this far below zero, as a fraction of the median distance. The
# bounds admit float32's error near 1, but never a sentinel such as -1, whatever the median.
RELATIVE_TOLERANCE = 1e-4
TOLERANCE_BOUNDS = (1e-6, 1e-2)
SAMPLE_SIZE = 10_000

DIRECTED_ADVICE = t" {'directed':field} keeps it as it is."
MIRRORED_WARNING = WarningMessage.from_message(
    "triangle_mirrored",
    t"One triangle of the matrix is empty, so it was taken as the mirror of the other."
    t"{DIRECTED_ADVICE:optional}",
)


def compute_condensed_size(n_values: int) -> int | None:
    """Return the row count of a SciPy condensed matrix of `n_values`, or None if there is none."""
    n_rows = (1 + math.isqrt(1 + 8 * n_values)) // 2
    return n_rows if n_rows * (n_rows - 1) == 2 * n_values and n_rows > 2 else None


def check_not_negative(
    distances: NDArray[Any],
    location: str,
    format_index: Callable[..., str],
    has_diagonal: bool = False,
) -> None:
    """Reject negative distances off the unused diagonal. `format_index` names a value's index."""
    if not np.fmin.reduce(distances, axis=None, initial=0) < 0:
        return
    sample = distances.flat[:: 1 + distances.size // SAMPLE_SIZE]
    median = np.median(positive) if len(positive := sample[sample > 0]) else 0
    is_negative = distances < -np.clip(RELATIVE_TOLERANCE * median, *TOLERANCE_BOUNDS)
    if has_diagonal:
        np.fill_diagonal(is_negative, False)
    if is_negative.any():
        index = np.unravel_index(is_negative.argmax(), distances.shape)
        raise make_field_error(
            location,
            f"{format_index(*index)}: the distance {distances[index]:g} is negative; leave out a "
            "pair that may never link, with a blank, null or NaN in a matrix",
        )


def make_distance_edges_error(evidence: str) -> ProblemError:
    return make_field_error(
        "input.dataset",
        t"these edges seem to hold distances, as {evidence}; set "
        t"{'read_as', 'distance_edges':field} if smaller is closer, or "
        t"{'read_as', 'similarity_edges':field} if larger is",
    )


def check_matrix(
    values: NDArray[Any], schema: InputSchema, location: str, *, is_rectangular: bool, has_ids: bool
) -> None:
    if schema.is_distance:
        check_not_negative(values, location, "row {}, column {}".format, not is_rectangular)
    if (
        is_rectangular
        or has_ids
        or schema.directed
        or (lower := _find_filled_triangle(values)) is None
    ):
        return
    # A triangle saved without names or a diagonal looks like that of a matrix with one row fewer.
    diagonal = values.diagonal()
    if schema.is_distance:
        lacks_row = (diagonal > 0).all()
    else:
        lacks_row = (np.ptp(diagonal) > 0) & (diagonal[1:] < lower[1:, 0]).any()
    if lacks_row:
        advice = t", or {'ids':field} to confirm its size"
        raise make_field_error(
            location,
            t"one triangle is empty, and the diagonal holds values like those of other pairs, so a "
            t"row and a column may be missing; give the whole matrix{advice:optional}",
        )


def complete_matrix(
    values: NDArray[Any], schema: InputSchema, warnings: list[WarningMessage]
) -> NDArray[Any]:
    """Return the square matrix, mirrored if it is undirected and only one triangle is filled."""
    if not schema.directed and (lower := _find_filled_triangle(values)) is not None:
        values = lower.copy()
        for row in range(len(values)):
            values[row, row + 1 :] = values[row + 1 :, row]
        warnings.append(MIRRORED_WARNING)
    return values


def count_forbidden_pairs(values: NDArray[Any], has_diagonal: bool = True) -> int:
    is_missing = np.isnan(values)
    return int(is_missing.sum() - has_diagonal * is_missing.diagonal().sum())


def is_triangular(n_filled: int, n_rows: int) -> bool:
    """Whether `n_filled` in one triangle is too many for the other to be empty by chance."""
    return n_rows > 2 and (n_filled >= n_rows or 4 * n_filled > n_rows * (n_rows - 1))


def _find_filled_triangle(values: NDArray[Any]) -> NDArray[Any] | None:
    """If one triangle has only zeros and NaN, return a view with the other below its diagonal."""
    rows = range(len(values))
    for view in (values, values.T):
        if not any((abs(view[row, row + 1 :]) > 0).any() for row in rows):
            n_filled = sum(int((abs(view[row, :row]) > 0).sum()) for row in rows)
            return view if is_triangular(n_filled, len(values)) else None
    return None
