"""Reads durations such as 2:01:55, `1 days 02:01:55`, `2h 1m` or PT2H1M55S as seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_worker.files.cells import CellError, find_first_true, match_cells

SECONDS_PER_FIELD = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
FRACTION = "(?:[.,][0-9]+)?"
# Python and pandas sign only the days, so `-1 days +23:00:00` is minus one hour.
THREE_FIELDS = (
    r"(?:(?P<days>-?[0-9]{1,9}) days?,? \+?|(?P<sign>[-+]))?"
    f"(?P<hours>[0-9]{{1,9}}):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9]{FRACTION})"
)
TWO_FIELDS = f"(?P<sign>[-+])?(?P<minutes>[0-9]{{1,3}}):(?P<seconds>[0-5][0-9]{FRACTION})"
ISO_FIELDS = (
    "(?P<sign>-)?P(?:(?P<days>[0-9]{1,9})D)?(?:T(?:(?P<hours>[0-9]{1,9})H)?"
    f"(?:(?P<minutes>[0-9]{{1,9}})M)?(?:(?P<seconds>[0-9]{{1,9}}{FRACTION})S)?)?"
)
UNIT_FIELDS = (
    "(?:(?P<days>[0-9]{1,9}) ?d ?)?(?:(?P<hours>[0-9]{1,9}) ?h(?:rs?)? ?)?"
    f"(?:(?P<minutes>[0-9]{{1,9}}) ?m(?:in)? ?)?(?:(?P<seconds>[0-9]{{1,9}}{FRACTION}) ?s(?:ec)?)?"
)
FORMATS = THREE_FIELDS, TWO_FIELDS, ISO_FIELDS, UNIT_FIELDS
# A single number with a letter, such as 5m or P1D, may be a length or a code.
TWO_NUMBERS_OR_ISO_TIME = "[0-9][^0-9.,]+[0-9]|PT[0-9]"


def is_duration_column(sample: pa.ChunkedArray) -> bool:
    is_match = np.any([match_cells(sample, pattern).to_numpy() for pattern in FORMATS], axis=0)
    is_unambiguous = pc.match_substring_regex(sample, TWO_NUMBERS_OR_ISO_TIME).to_numpy()
    return bool(
        2 * is_match.sum() > len(sample) and 4 * is_unambiguous[is_match].sum() > len(sample)
    )


def is_time_axis(cells: pa.ChunkedArray) -> bool:
    """Whether the first 100 `cells` increase in equal steps, like the elapsed times of a log."""
    try:
        steps = np.diff(read_durations(cells[:100]))
    except CellError:
        return False
    return len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0])


def read_durations(cells: pa.ChunkedArray) -> NDArray[np.float64]:
    """Return seconds, with NaN for null cells. Two fields, as in 24:35, are minutes:seconds."""
    seconds = np.full(len(cells), np.nan)
    is_pending = pc.is_valid(cells).to_numpy()
    has_digit = pc.fill_null(pc.match_substring_regex(cells, "[0-9]"), False).to_numpy()
    for pattern in FORMATS:
        if not is_pending.any():
            break
        fields = pc.extract_regex(cells, f"^(?:{pattern})$")
        is_match = pc.is_valid(fields).to_numpy() & has_digit
        if pattern == TWO_FIELDS and is_match.any() and np.isfinite(seconds).any():
            reason = (
                "may be hours:minutes or minutes:seconds; write each duration with three fields"
            )
            raise CellError(int(is_match.argmax()), reason)
        seconds[is_match] = _sum_fields(fields.filter(is_match))
        is_pending = is_pending & ~is_match
    if (row := find_first_true(pa.array(is_pending))) >= 0:
        raise CellError(row, "is not a duration like the others")
    return seconds


def _sum_fields(fields: pa.ChunkedArray) -> NDArray[np.float64]:
    seconds = np.zeros(len(fields))
    for name in filter(SECONDS_PER_FIELD.__contains__, fields.type.names):
        digits = pc.replace_substring(pc.struct_field(fields, name), ",", ".")
        numbers = pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64())
        seconds += SECONDS_PER_FIELD[name] * numbers.to_numpy()
    if "sign" in fields.type.names:
        seconds[pc.equal(pc.struct_field(fields, "sign"), "-").to_numpy()] *= -1
    return seconds
