"""Dot products of signed bytes, for a tile of 16 rows and 16 columns at a time.

A *word* is an int32 that holds four of a row's bytes, and a tile's sums are laid out
[column, row]. Integer arithmetic is exact, so every CPU gives the same sums.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from exemplar_core.runtime.simd import (
    LANES,
    VectorType,
    broadcast_scalar,
    get_address,
    intrinsic,
    join_lanes,
    shuffle_lanes,
)

WORD_BYTES = 4
# Added to the rows' bytes, since the instruction multiplies unsigned ones by signed ones.
ROW_BIAS = 128
_INT, _SHORT = ir.IntType(32), ir.IntType(16)
_STRIP, _SHORTS = ir.VectorType(_INT, LANES), ir.VectorType(_SHORT, 2 * LANES)
_SUMS = VectorType(types.int32, LANES * LANES)


def _has_vnni(context: Any) -> bool:
    return "+avx512vnni" in context.codegen().magic_tuple()[2].split(",")


def _emit_vnni_products(builder: Any, sums: Any, rows: Any, column: Any) -> Any:
    as_bytes = ir.VectorType(ir.IntType(8), WORD_BYTES * LANES)
    signature = ir.FunctionType(_STRIP, [_STRIP, as_bytes, as_bytes])
    name = "llvm.x86.avx512.vpdpbusd.512"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, [sums, *(builder.bitcast(x, as_bytes) for x in (rows, column))])


def _emit_int16_products(builder: Any, sums: Any, rows: Any, column: Any) -> Any:
    """Emit the same sums from 16-bit products, which LLVM can vectorize for any CPU."""
    rows, column = builder.bitcast(rows, _SHORTS), builder.bitcast(column, _SHORTS)
    eight, wide = _SHORTS([8] * _SHORTS.count), ir.VectorType(_INT, _SHORTS.count)
    for left, right in (rows, column), (builder.shl(rows, eight), builder.shl(column, eight)):
        products = builder.mul(
            builder.sext(builder.lshr(left, eight), wide),
            builder.sext(builder.ashr(right, eight), wide),
        )
        even, odd = (
            shuffle_lanes(builder, products, products, list(range(first, wide.count, 2)))
            for first in (0, 1)
        )
        sums = builder.add(sums, builder.add(even, odd))
    return sums


def _load_operands(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """Return (each column's sums, the 16 rows' words, each column's word broadcast), given `values`
    = (sums, words, row_offset, column_offset)."""
    sums, words, *offsets = values
    row_offset, column_offset = (
        get_address(context, builder, signature.args[1], (words, offset), LANES)
        for offset in offsets
    )
    strips = [
        shuffle_lanes(builder, sums, sums, list(range(first, first + LANES)))
        for first in range(0, _SUMS.width, LANES)
    ]
    columns = [
        broadcast_scalar(builder, builder.load(builder.gep(column_offset, [_INT(lane)])), LANES)
        for lane in range(LANES)
    ]
    return strips, builder.load(builder.bitcast(row_offset, _STRIP.as_pointer()), align=4), columns


@intrinsic
def zero_sums(_: Any) -> Any:
    return _SUMS(), lambda context, *_: context.get_value_type(_SUMS)(None)


@intrinsic
def add_products(_: Any, sums: Any, words: Any, row_offset: Any, column_offset: Any) -> Any:
    """sums + Σ (row's byte + ROW_BIAS) · column's byte, over the 16 words at each flat offset."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        strips, rows, columns = _load_operands(context, builder, signature, values)
        rows = builder.xor(rows, _STRIP([0x80808080] * LANES))
        add = _emit_vnni_products if _has_vnni(context) else _emit_int16_products
        pairs = zip(strips, columns, strict=True)
        return join_lanes(builder, [add(builder, strip, rows, column) for strip, column in pairs])

    return sums(sums, words, types.int64, types.int64), lower


@intrinsic
def has_sum_above_threshold(
    _: Any, sums: Any, terms: Any, row_offset: Any, column_offset: Any
) -> Any:
    """Whether some sum is at least its row's term plus its column's."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        strips, rows, columns = _load_operands(context, builder, signature, values)
        parts = [builder.sub(*pair) for pair in zip(strips, columns, strict=True)]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [builder.select(builder.icmp_signed(">", x, y), x, y) for x, y in pairs]
        mask = builder.bitcast(builder.icmp_signed(">=", parts[0], rows), _SHORT)
        return builder.icmp_unsigned("!=", mask, _SHORT(0))

    return types.boolean(sums, terms, types.int64, types.int64), lower


@intrinsic
def subtract_terms(_: Any, sums: Any, terms: Any, row_offset: Any, column_offset: Any) -> Any:
    """Return sum - row term - column term in float32, which preserves the sign."""
    result = VectorType(types.float32, _SUMS.width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        strips, rows, columns = _load_operands(context, builder, signature, values)
        parts = [
            builder.sub(builder.sub(*pair), rows) for pair in zip(strips, columns, strict=True)
        ]
        return builder.sitofp(join_lanes(builder, parts), context.get_value_type(result))

    return result(sums, terms, types.int64, types.int64), lower
