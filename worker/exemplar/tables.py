"""Converts a data frame to a dataset. A separate module, since Arrow loads slowly."""

from typing import Any

import pyarrow as pa
from pyarrow import parquet

from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_jobs.schemas.datasets import NO_MISSING_VALUES
from exemplar_worker.files.reading import StoredDataset, read_file


def _convert_to_arrow(column: Any) -> pa.ChunkedArray:
    cells = pa.chunked_array([pa.array(column, from_pandas=True)])
    # Cast to strings, so that a categorical column of numbers stays categorical.
    return cells.cast(pa.string()) if pa.types.is_dictionary(cells.type) else cells


def read_table(table: Any, names: list[str], limits: Limits) -> tuple[StoredDataset, bool]:
    """Return the dataset for an array or frame (ignoring its index), and whether it is numeric."""
    if len(set(names)) < len(names):
        raise ValueError("X: each column needs a name of its own")
    columns = [table[name] for name in table.columns] if hasattr(table, "columns") else table.T
    cells = []
    for name, column in zip(names, columns, strict=True):
        try:
            cells.append(_convert_to_arrow(column))
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(f"X: column {name!r} must hold values of one type: {error}") from None
    file = pa.BufferOutputStream()
    parquet.write_table(pa.table(cells, names), file, compression="none", use_dictionary=False)
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    is_numeric = all(any(predicate(column.type) for predicate in predicates) for column in cells)
    # A data frame marks its missing values itself.
    options = UploadOptions(missing_values=[NO_MISSING_VALUES])
    return read_file(memoryview(file.getvalue()).cast("B"), options, limits), is_numeric
