"""Exact conversions of Arrow's temporal types, whose own conversions overflow silently."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from exemplar_jobs.schemas.problems import make_file_error

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86_400
MAX_INT64 = 2**63 - 1
# 0001-01-02 and 9999-12-31: in every time zone, the days between fit Python's `datetime`.
MIN_DAY, MAX_DAY = -719_161, 2_932_896
LIST_FACTORIES = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}


def map_leaves(convert: Callable[..., pa.Array], *arrays: pa.Array) -> pa.Array:
    """Calls `convert` on the corresponding leaf arrays of `arrays`, which have equal nesting."""
    first, data_type = arrays[0], arrays[0].type
    if isinstance(data_type, pa.BaseExtensionType):
        return map_leaves(convert, *(array.storage for array in arrays))
    if not pa.types.is_nested(data_type):
        return convert(*arrays)
    if pa.types.is_struct(data_type):
        children = [
            map_leaves(convert, *(array.field(index) for array in arrays))
            for index in range(data_type.num_fields)
        ]
        fields = [f.with_type(child.type) for f, child in zip(data_type, children, strict=True)]
        mask = first.is_null() if first.null_count else None
        return pa.StructArray.from_arrays(children, fields=fields, mask=mask)
    child = map_leaves(convert, *(array.values for array in arrays))
    field = data_type.field(0).with_type(child.type)
    if pa.types.is_map(data_type):
        new_type = pa.map_(*child.type)
    elif pa.types.is_fixed_size_list(data_type):
        new_type = pa.list_(field, data_type.list_size)
    else:
        new_type = LIST_FACTORIES[type(data_type)](field)
    buffers = first.buffers()[: data_type.num_buffers]
    return pa.Array.from_buffers(new_type, len(first), buffers, -1, first.offset, [child])


def restore_int96(nanoseconds: pa.Array, milliseconds: pa.Array) -> pa.Array:
    """Combines two reads of an INT96 leaf: `nanoseconds` modulo 2**64, and `milliseconds`.

    The result has the finest unit that holds every value, or is text if no unit does.
    """
    if nanoseconds.type == milliseconds.type:
        return nanoseconds
    is_null = nanoseconds.is_null().to_numpy(zero_copy_only=False)
    wrapped, coarse = _get_ticks(nanoseconds), _get_ticks(milliseconds)
    if (wrapped // 10**6 == coarse).all():
        return nanoseconds
    if (np.abs(coarse) >= MAX_INT64 // 10**3).any():
        raise make_file_error("an INT96 timestamp is more than 292,000 years from 1970")
    # The multiplication wraps as the read did, so the remainder is exact.
    remainder = wrapped - coarse * 10**6
    microseconds = pa.array(coarse * 10**3 + remainder // 10**3, pa.timestamp("us"), mask=is_null)
    if not (remainder % 10**3).any():
        return microseconds
    last_digits = pc.utf8_lpad(pa.array(remainder % 10**3).cast(pa.string()), 3, "0")
    return pc.binary_join_element_wise(format_times(microseconds), last_digits, "")


def is_instant(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date32(data_type))


def format_times(values: pa.Array) -> pa.Array:
    """Format timestamps or dates as text, in UTC where Arrow's own result would be wrong."""
    is_extreme = _find_extreme_times(values)
    if not is_extreme.any():
        return values.cast(pa.string())
    unit, suffix = getattr(values.type, "unit", "D"), "Z" if _get_zone(values) else ""
    iso_texts = np.datetime_as_string(_get_ticks(values)[is_extreme].view(f"M8[{unit}]"))
    # NumPy reserves the lowest int64 for NaT, as pandas does.
    texts = [None if text == "NaT" else text.replace("T", " ") + suffix for text in iso_texts]
    ordinary = pc.if_else(is_extreme, None, values).cast(pa.string())
    return pc.replace_with_mask(ordinary, pa.array(is_extreme), pa.array(texts, pa.string()))


def make_python_compatible(values: pa.Array) -> pa.Array:
    """Convert a leaf array to text if Python's types cannot represent its times exactly."""
    has_nanoseconds = getattr(values.type, "unit", None) == "ns"
    if is_instant(values.type):
        needs_text = has_nanoseconds or _find_extreme_times(values).any()
        return format_times(values) if needs_text else values
    if has_nanoseconds or (pa.types.is_duration(values.type) and _find_extreme_times(values).any()):
        return values.cast(pa.string())
    return values


def _find_extreme_times(values: pa.Array) -> NDArray[np.bool_]:
    """True near the limits of `datetime` or int64, and where a UTC offset has seconds."""
    ticks, unit = _get_ticks(values), getattr(values.type, "unit", None)
    ticks_per_day = SECONDS_PER_DAY * TICKS_PER_SECOND[unit] if unit else 1
    days, day_limit = ticks // ticks_per_day, MAX_INT64 // ticks_per_day - 1
    is_extreme = (days < max(MIN_DAY, -day_limit)) | (days >= min(MAX_DAY, day_limit))
    if unit and _get_zone(values):
        local_ticks = _get_ticks(pc.local_timestamp(pc.if_else(is_extreme, None, values)))
        is_extreme |= (local_ticks - ticks) % (60 * TICKS_PER_SECOND[unit]) != 0
    return np.asarray(is_extreme)


def _get_zone(values: pa.Array) -> str | None:
    return getattr(values.type, "tz", None)


def _get_ticks(values: pa.Array) -> NDArray[np.int64]:
    """Return the underlying integers, with 0 for null."""
    integers = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return np.asarray(integers.fill_null(0).to_numpy(), np.int64)
