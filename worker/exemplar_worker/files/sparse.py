"""Reads the `.npz` of `scipy.sparse.save_npz`, and Matrix Market."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import io as scipy_io
from scipy import sparse

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.npy import NUMERIC_KINDS, find_non_finite, read_layout
from exemplar_jobs.formats.packing import Arrays
from exemplar_jobs.formats.stored_structs import DatasetHeader, NonFiniteLocations
from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_file_error, quote

MATRIX_MARKET = b"%%matrixmarket"


def is_sparse(members: Mapping[str, bytes]) -> bool:
    return {"format.npy", "shape.npy", "data.npy"} <= members.keys()


def read_sparse(
    file: Bytes, members: Mapping[str, bytes], limits: Limits
) -> tuple[DatasetHeader, Arrays]:
    arrays = {name: read_layout(member).view_array(member) for name, member in members.items()}
    shape, data = arrays["shape.npy"], arrays["data.npy"]
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 1:
        raise make_file_error("the sparse matrix needs at least one row and one column")
    if data.dtype.kind not in NUMERIC_KINDS:
        raise make_file_error("the sparse matrix must hold real numbers")
    limits.check("max_rows", int(shape.max()), "file", "rows or columns")
    limits.check("max_edges", data.size, "file", "stored values")
    try:
        matrix = sparse.load_npz(io.BytesIO(file))
        # SciPy's conversions do not check indices, and would write out of bounds.
        if hasattr(matrix, "check_format"):
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("row pointers must not decrease")
            matrix.check_format(full_check=True)
        matrix = matrix.tocsr()
    except ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError:
        raise make_file_error("the sparse matrix is damaged") from None
    return build_csr_dataset(matrix)


def is_matrix_market(utf8: memoryview) -> bool:
    return bytes(utf8[: len(MATRIX_MARKET)]).lower() == MATRIX_MARKET


def read_matrix_market(utf8: memoryview, limits: Limits) -> NDArray[Any] | sparse.coo_array:
    try:
        n_rows, n_columns, n_values, layout, kind, _ = scipy_io.mminfo(io.BytesIO(utf8))
        if kind == "complex" or min(n_rows, n_columns) < 1:
            raise make_file_error(
                "the matrix must hold real numbers, in at least one row and column"
            )
        if layout == "array":
            limits.check_shape(n_rows, n_columns, "file")
        else:
            limits.check("max_rows", max(n_rows, n_columns), "file", "rows or columns")
            limits.check("max_edges", n_values, "file", "stored values")
        # SciPy allocates `n_values` entries before it reads any.
        if n_values > 2 * len(utf8):
            raise ValueError("it is too short for its stated size")
        return scipy_io.mmread(io.BytesIO(bytes(utf8) + b"\n"), spmatrix=False)
    except (ValueError, OverflowError, RuntimeError) as error:
        raise make_file_error(f"the Matrix Market file is damaged: {quote(str(error))}") from None


def build_csr_dataset(matrix: sparse.sparray) -> tuple[DatasetHeader, Arrays]:
    """Return the header and CSR arrays of `matrix`. Explicit zeros stay, as edges of value 0."""
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    values = matrix.data if matrix.data.dtype == np.float32 else matrix.data.astype(np.float64)
    locations = {
        kind: f"row {np.searchsorted(matrix.indptr, i, 'right') - 1}, column {matrix.indices[i]}"
        for kind, i in find_non_finite(values).items()
    }
    n_rows, n_columns = map(int, matrix.shape)
    header = DatasetHeader(
        "sparse",
        n_rows,
        n_columns,
        non_finite=NonFiniteLocations(**locations),
        n_values=len(values),
    )
    return header, {"row_starts": matrix.indptr, "columns": matrix.indices, "values": values}
