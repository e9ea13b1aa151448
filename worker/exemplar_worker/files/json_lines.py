"""Reads JSON Lines: an object, or a list of numbers, on each line."""

import re
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from exemplar_jobs.schemas import Limits
from exemplar_jobs.schemas.problems import make_file_error
from exemplar_worker.files.grid import Grid, RowLines
from exemplar_worker.files.text import LineIterator

# A comment line, or the fence of a Markdown code block.
COMMENT = r"\s*+(?:#|//|```|~~~)[^\r\n]*+"
NUMBER = r"(?:[-0-9][-+.0-9eE]*|-?Infinity|NaN)"
START = re.compile(rf'(?:{COMMENT})*+\s*(\{{\s*"|\[ *{NUMBER}([, ]+{NUMBER})+ *\][\r\n])'.encode())
ARRAY_START = re.compile(rf"(?:{COMMENT})*+\s*\[\s*[\[{{]".encode())
COMMENT_LINE = re.compile(COMMENT)
# Python writes these literals, which JSON lacks. Strings are matched so that they stay intact.
STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]|\\.)*+"?|NaN|Infinity')
NON_FINITE_AS_JSON = {"NaN": "null", "Infinity": "1e999"}
ONE_VALUE_ERROR = "this file is one JSON value; save a record on each line, as JSON Lines"
START_BYTES = 64 * 1024
LIST_COLUMN = "vector"
# Values are kept as raw JSON, so that a long id keeps its digits.
RECORD_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw])


def is_json_lines(utf8: memoryview) -> bool:
    return START.match(utf8[:START_BYTES]) is not None


def reject_json_array(utf8: memoryview) -> None:
    if ARRAY_START.match(utf8[:START_BYTES]):
        raise make_file_error(ONE_VALUE_ERROR)


def read_json_lines(utf8: memoryview, limits: Limits) -> Grid:
    columns: dict[str, list[str]] = defaultdict(list)
    first_characters: dict[str, set[str]] = defaultdict(set)
    line_numbers: list[int] = []
    for line_number, line in enumerate(LineIterator(utf8), 1):
        if not line.strip() or COMMENT_LINE.match(line):
            continue
        for name, value in _parse_record(line, line_number).items():
            cells = columns[name]
            cells += [""] * (len(line_numbers) - len(cells))
            if value != "null":
                first_characters[name].add(value[0])
                cells.append(_decode_string(value, line_number) if value[0] == '"' else value)
        line_numbers.append(line_number)
        limits.check_shape(len(line_numbers), len(columns), "file", row_limit="max_edges")
    nested = frozenset(
        name for name, characters in first_characters.items() if characters & {"[", "{"}
    )
    if len(line_numbers) == 1 and nested:
        raise make_file_error(ONE_VALUE_ERROR)
    padded = (cells + [""] * (len(line_numbers) - len(cells)) for cells in columns.values())
    return Grid(
        [pa.chunked_array([pa.array(cells, pa.string())]) for cells in padded],
        list(columns),
        RowLines(line_numbers[0], np.array(line_numbers)),
        declared_text=nested | {name for name in columns if first_characters[name] == {'"'}},
        nested=nested,
        is_typed=True,
    )


def _parse_record(line: str, line_number: int) -> dict[str, str]:
    """Return the raw JSON of each field in `line`, by name."""
    if line.lstrip().startswith("["):
        return {LIST_COLUMN: line.strip()}
    try:
        try:
            record = RECORD_DECODER.decode(line)
        except msgspec.DecodeError:
            line = STRING_OR_NON_FINITE.sub(lambda m: NON_FINITE_AS_JSON.get(m[0], m[0]), line)
            record = RECORD_DECODER.decode(line)
    except ValueError, RecursionError, OverflowError, msgspec.DecodeError:
        raise make_file_error(
            f"line {line_number} is not a whole JSON object; JSON Lines has one record on each line"
        ) from None
    return {name: bytes(value).decode() for name, value in record.items()}


def _decode_string(value: str, line_number: int) -> Any:
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        raise make_file_error(
            f"line {line_number} has a string that is not valid Unicode"
        ) from None
