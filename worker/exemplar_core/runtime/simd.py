"""SIMD vectors for Numba, whose loop vectorizer cannot keep a running top two.

A `Vector` is a fixed number of floats or booleans. Arithmetic and comparisons are lane-wise, and a
scalar operand is broadcast. LLVM maps them to the CPU's registers. Functions that take `like`
return a vector of its width, so one kernel can serve several widths.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from exemplar_core.runtime.jit import jit_inline_llvm
from exemplar_core.runtime.kernel_cache import CHECKS_BOUNDS

LANES = 16
type Vector = Any
type Emitter = Callable[..., Any]

intrinsic: Callable[[Emitter], Emitter] = extending.intrinsic
_INDEX = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"Vector({element}, {width})")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: VectorType) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


extending.register_model(VectorType)(_VectorModel)


def shuffle_lanes(builder: Any, left: Any, right: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(indices))(indices))


def broadcast_scalar(builder: Any, scalar: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INDEX(0))
    return shuffle_lanes(builder, single, single, [0] * width)


def join_lanes(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = list(range(2 * parts[0].type.count))
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle_lanes(builder, left, right, both) for left, right in pairs]
    return parts[0]


def get_address(context: Any, builder: Any, array_type: Any, values: Any, count: int) -> Any:
    """Return the address of `count` elements of the array values[0] at flat offset values[1]."""
    array, offset = context.make_array(array_type)(context, builder, values[0]), values[1]
    if CHECKS_BOUNDS:
        for end in offset, builder.add(offset, offset.type(count - 1)):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.gep(array.data, [offset])


def _call_llvm(builder: Any, name: str, result: Any, arguments: list[Any], **flags: Any) -> Any:
    vector = arguments[-1].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments, **flags)


def _find_vector_type(*operands: Any) -> Any:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _broadcast_operands(
    context: Any, builder: Any, operand_types: Any, values: Any, lanes: Any
) -> list[Any]:
    return [
        value
        if isinstance(operand_type, VectorType)
        else broadcast_scalar(
            builder, context.cast(builder, value, operand_type, lanes.element), lanes.width
        )
        for operand_type, value in zip(operand_types, values, strict=True)
    ]


def _define_operator(function: Any, emit: Emitter, is_comparison: bool = False) -> None:
    """Register the binary `function` for vector operands."""

    def typer(left: Any, right: Any) -> Any:
        lanes = _find_vector_type(left, right)
        return VectorType(types.boolean, lanes.width) if lanes and is_comparison else lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _find_vector_type(*signature.args)
        return emit(builder, *_broadcast_operands(context, builder, signature.args, values, lanes))

    extending.type_callable(function)(lambda _: typer)
    for pair in (
        (VectorType, VectorType),
        (VectorType, types.Number),
        (types.Number, VectorType),
    ):
        extending.lower_builtin(function, *pair)(lower)


def _make_comparison(symbol: str) -> Emitter:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


def _make_extremum(symbol: str) -> Emitter:
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(symbol, x, y), x, y)


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define_operator(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
    _define_operator(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _instruction))
for _name, _symbol in ("gt", ">"), ("ge", ">="), ("lt", "<"), ("le", "<="), ("eq", "=="):
    _define_operator(getattr(operator, _name), _make_comparison(_symbol), is_comparison=True)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.or_, ir.IRBuilder.or_)


def _define_elementwise(emit: Emitter) -> Emitter:
    def define(_: Any, left: Any, right: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(
                builder, *_broadcast_operands(context, builder, signature.args, values, left)
            )

        return left(left, right), lower

    return intrinsic(define)


# Both return their second operand where the first is NaN.
lane_max, lane_min = (
    _define_elementwise(_make_extremum(">")),
    _define_elementwise(_make_extremum("<")),
)


def _define_unary(name: str) -> Emitter:
    def define(_: Any, value: Any) -> Any:
        return value(value), lambda _, builder, __, x: _call_llvm(builder, name, x[0].type, list(x))

    return intrinsic(define)


absolute, lane_sqrt = _define_unary("fabs"), _define_unary("sqrt")


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    lanes = _find_vector_type(left, right, addend)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = _broadcast_operands(context, builder, signature.args, values, lanes)
        return _call_llvm(builder, "fmuladd", vectors[0].type, vectors)

    return lanes(left, right, addend), lower


@intrinsic
def select(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    lanes = _find_vector_type(if_true, if_false)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = _broadcast_operands(context, builder, signature.args[1:], values[1:], lanes)
        return builder.select(values[0], *choices)

    return lanes(mask, if_true, if_false), lower


def _define_zeros(element: Any, width: int) -> Emitter:
    lanes = VectorType(element, width)
    return intrinsic(
        lambda _: (lanes(), lambda context, *_: context.get_value_type(lanes)([0.0] * width))
    )


zeros, double_zeros = _define_zeros(types.float32, LANES), _define_zeros(types.float64, LANES)
zero, double_zero = _define_zeros(types.float32, 1), _define_zeros(types.float64, 1)
# Enough lanes to keep the adders busy, and few enough to stay in registers.
half_tile_zeros, quarter_tile_double_zeros = (
    _define_zeros(types.float32, 128),
    _define_zeros(types.float64, 64),
)


@intrinsic
def get_width(_: Any, like: Any) -> Any:
    return types.int64(like), lambda *_: ir.IntType(64)(like.width)


@intrinsic
def is_double(_: Any, like: Any) -> Any:
    return types.boolean(like), lambda *_: ir.IntType(1)(like.element == types.float64)


@intrinsic
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """Load consecutive elements from a flat `offset`. Beyond 16 lanes, the 16 repeat."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = min(like.width, LANES)
        vector = ir.VectorType(context.get_value_type(array.dtype), width)
        address = get_address(context, builder, array, values, width)
        loaded = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
        return shuffle_lanes(builder, loaded, loaded, [lane % width for lane in range(like.width)])

    return VectorType(array.dtype, like.width)(array, types.int64, like), lower


@intrinsic
def load_broadcast(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """Load consecutive elements from a flat `offset`, and broadcast each to 16 lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = min(like.width, LANES)
        address = get_address(context, builder, array, values, like.width // width)
        parts = [
            broadcast_scalar(builder, builder.load(builder.gep(address, [_INDEX(part)])), width)
            for part in range(like.width // width)
        ]
        return join_lanes(builder, parts)

    return VectorType(array.dtype, like.width)(array, types.int64, like), lower


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    if array.dtype != value.element:
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = get_address(context, builder, array, values, value.width)
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, value), lower


def _define_conversion(element: Any, instruction: str) -> Emitter:
    def define(_: Any, value: Any) -> Any:
        result = VectorType(element, value.width)
        return result(value), lambda context, builder, _, x: getattr(builder, instruction)(
            x[0], context.get_value_type(result)
        )

    return intrinsic(define)


widen, narrow = (
    _define_conversion(types.float64, "fpext"),
    _define_conversion(types.float32, "fptrunc"),
)


@intrinsic
def cast_like(_: Any, value: Any, array: Any) -> Any:
    """Convert a float vector to the dtype of `array`, so one kernel serves both precisions."""
    result = VectorType(array.dtype, value.width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if array.dtype == value.element:
            return values[0]
        convert = builder.fpext if array.dtype == types.float64 else builder.fptrunc
        return convert(values[0], context.get_value_type(result))

    return result(value, array), lower


def _define_reduction(combine: Emitter) -> Emitter:
    """Define a pairwise reduction, whose order is the same on every CPU."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            low, high = list(range(half)), list(range(half, 2 * half))
            halves = (
                shuffle_lanes(builder, value, value, low),
                shuffle_lanes(builder, value, value, high),
            )
            value = combine(builder, *halves)
        return builder.extract_element(value, _INDEX(0))

    return intrinsic(lambda _, value: (value.element(value), lower))


reduce_sum = _define_reduction(ir.IRBuilder.fadd)
reduce_max, reduce_min = (
    _define_reduction(_make_extremum(">")),
    _define_reduction(_make_extremum("<")),
)


@intrinsic
def pack_mask(_: Any, mask: Any) -> Any:
    """Pack a mask of up to 16 lanes into an integer, with lane 0 as the lowest bit."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), lower


@intrinsic
def extract_lane(_: Any, value: Any, lane: Any) -> Any:
    return value.element(value, types.int64), lambda _, builder, __, x: builder.extract_element(*x)


@intrinsic
def count_trailing_zeros(_: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, x: builder.cttz(x[0], ir.IntType(1)(1))


@intrinsic
def count_bits(_: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, x: builder.ctpop(x[0])


@intrinsic
def lane_indices(_: Any) -> Any:
    lanes = VectorType(types.float32, LANES)
    numbers = [float(lane) for lane in range(LANES)]
    return lanes(), lambda context, *_: context.get_value_type(lanes)(numbers)


@intrinsic
def _compare_equal(_: Any, array: Any, offset: Any, number: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = broadcast_scalar(
            builder, context.cast(builder, values[2], number, array.dtype), LANES
        )
        address = get_address(context, builder, array, values, LANES)
        loaded = builder.load(builder.bitcast(address, target.type.as_pointer()), align=4)
        return builder.icmp_signed("==", loaded, target)

    return VectorType(types.boolean, LANES)(array, types.int64, number), lower


@jit_inline_llvm
def find_index(array: Any, start: int, number: int) -> int:
    """Return the first index of `number` from `start`. It must occur 16 or more from the end."""
    while not pack_mask(_compare_equal(array, start, number)):
        start += LANES
    return int(start + count_trailing_zeros(pack_mask(_compare_equal(array, start, number))))


@jit_inline_llvm
def load(array: Any, offset: int) -> Vector:
    """Load 16 consecutive elements from a flat `offset`."""
    return load_like(array, offset, zeros())
