"""Detects a file's format from its content, and dispatches to the reader of that format."""

import io

import numpy as np

from exemplar_jobs.formats import Bytes
from exemplar_jobs.formats.npy import ArrayScanner, get_table_shape, is_npy, read_layout
from exemplar_jobs.formats.packing import pack
from exemplar_jobs.formats.stored_structs import DatasetHeader
from exemplar_jobs.schemas import Limits, UploadOptions
from exemplar_jobs.schemas.problems import make_file_error, quote_values
from exemplar_worker.files.column_types import infer_column_types
from exemplar_worker.files.containers import GZIP_MAGIC, ZIP_MAGIC, decompress_gzip, extract_zip
from exemplar_worker.files.delimited import read_delimited
from exemplar_worker.files.grid import Grid
from exemplar_worker.files.json_lines import is_json_lines, read_json_lines, reject_json_array
from exemplar_worker.files.phylip import read_phylip
from exemplar_worker.files.sparse import (
    build_csr_dataset,
    is_matrix_market,
    is_sparse,
    read_matrix_market,
    read_sparse,
)
from exemplar_worker.files.text import convert_to_utf8
from exemplar_worker.files.typed_formats import PARQUET_MAGIC, read_parquet, read_structured
from exemplar_worker.files.workbook import is_workbook, read_workbook

# Magic bytes of common unsupported formats, which would otherwise be parsed as delimited text.
UNSUPPORTED_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old .xls or an encrypted workbook; save it as plain .xlsx or CSV",
    b"\x80\x04": "a pickle, which is never opened; save the data as Parquet, CSV or .npy",
    b"\x80\x05": "a pickle, which is never opened; save the data as Parquet, CSV or .npy",
    b"%PDF-": "a PDF; save the data as CSV or .xlsx",
    b"BZh9": "compressed with bzip2; use gzip",
    b"\xfd7zXZ": "compressed with xz; use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; use gzip",
    b"<!DOCTYPE": "a web page; download the data file itself",
    b"<?xml": "XML; save the data as CSV or .xlsx",
    b"--" + b"-" * 20: "a multipart form; send the file's own bytes, as curl --data-binary does",
    GZIP_MAGIC: "compressed twice; unpack it once",
}

# A dataset's header, and the parts of its payload.
type StoredDataset = tuple[DatasetHeader, list[memoryview]]


def read_file(upload: Bytes, options: UploadOptions, limits: Limits) -> StoredDataset:
    file = decompress_gzip(upload, limits) if upload[:2] == GZIP_MAGIC else upload
    if bytes(file[:4]) not in ZIP_MAGIC:
        return _read_uncompressed(file, options, limits)
    members = extract_zip(file, limits)
    if is_workbook(members):
        return _build_dataset(read_workbook(file, members, options, limits), options, limits)
    if is_sparse(members):
        header, arrays = read_sparse(file, members, limits)
        return header, pack(header, arrays)
    if len(members) != 1:
        names = quote_values(list(members)) or "none"
        raise make_file_error(f"a zip or npz file must hold one table or array; this has {names}")
    return _read_uncompressed(members.popitem()[1], options, limits)


def _read_uncompressed(file: Bytes, options: UploadOptions, limits: Limits) -> StoredDataset:
    if not len(file):
        raise make_file_error("the file is empty")
    if is_npy(file):
        scanner = ArrayScanner(limits)
        scanner.feed_chunk(file)
        if header := scanner.finish():
            return header, [memoryview(file)]
        layout = read_layout(file)
        get_table_shape(layout, limits)
        return _build_dataset(read_structured(layout.view_array(file), limits), options, limits)
    start = bytes(file[:32])
    if start.startswith(PARQUET_MAGIC + b"\x15") or start[:4] == file[-4:] == PARQUET_MAGIC:
        return _build_dataset(read_parquet(file, limits), options, limits)
    for magic, description in UNSUPPORTED_FORMATS.items():
        if start.startswith(magic) and options.delimiter is None:
            raise make_file_error(f"this file is {description}")
    return _read_text(file, options, limits)


def _read_text(file: Bytes, options: UploadOptions, limits: Limits) -> StoredDataset:
    utf8, warnings = convert_to_utf8(file, options.encoding)
    if is_matrix_market(utf8):
        matrix = read_matrix_market(utf8, limits)
        if isinstance(matrix, np.ndarray):
            np.save(array := io.BytesIO(), matrix)
            return _read_uncompressed(array.getvalue(), options, limits)
        header, arrays = build_csr_dataset(matrix)
        return header, pack(header, arrays)
    grid = None
    # Any option for delimited text disables the detection of other text formats.
    layout_options = options.delimiter, options.header, options.header_rows, options.skip_rows
    if all(option is None for option in layout_options):
        reject_json_array(utf8)
        grid = read_json_lines(utf8, limits) if is_json_lines(utf8) else read_phylip(utf8, limits)
    grid = grid or read_delimited(utf8, options, limits)
    grid.warnings += warnings
    return _build_dataset(grid, options, limits)


def _build_dataset(grid: Grid, options: UploadOptions, limits: Limits) -> StoredDataset:
    table = infer_column_types(grid, options, limits)
    return table.header, table.to_payload()
