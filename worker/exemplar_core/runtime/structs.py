"""Named tuples that kernels receive by reference.

Numba passes a tuple by value, as seven words for each array in it. With dozens of arrays, most of
the generated code would copy them. A `StructType` value is one pointer to a read-only copy on the
stack of the kernel's Python wrapper. A tuple that a kernel builds remains an ordinary value.
"""

import hashlib
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic

from exemplar_core.runtime.fingerprint import describe_types

_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)
_offsets: dict[StructType, list[int]] = {}


class StructType(types.NamedTuple):  # type: ignore[misc]
    """Supports attribute access, constant indexes and unpacking."""

    def __init__(self, tuple_type: Any) -> None:
        super().__init__(list(map(convert_to_struct, tuple_type)), tuple_type.instance_class)
        # Symbol names contain this, and the inherited name lists every nested field.
        digest = hashlib.sha256(describe_types(tuple_type).encode()).hexdigest()
        self.name = f"{self.instance_class.__name__}_{digest[:8]}"


def convert_to_struct(numba_type: Any) -> Any:
    """The type that a kernel's body sees for an argument of `numba_type`."""
    is_convertible = type(numba_type) in (types.NamedTuple, types.NamedUniTuple)
    return StructType(numba_type) if is_convertible else numba_type


class _StructModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    """Nested structs are stored inline, so the outer pointer's attributes cover them."""

    def __init__(self, manager: Any, struct: StructType) -> None:
        super().__init__(manager, struct, _BYTE.as_pointer())


def compute_offsets(context: Any, struct: StructType) -> list[int]:
    """The byte offset of each field, then the total size. Fields are aligned to 8 bytes."""
    if struct not in _offsets:
        offsets = [0]
        for field in struct:
            if isinstance(field, StructType):
                size = compute_offsets(context, field)[-1]
            else:
                size = context.get_abi_sizeof(context.get_value_type(field))
            offsets.append(offsets[-1] + (size + 7) // 8 * 8)
        _offsets[struct] = offsets
    return _offsets[struct]


def _get_field_address(context: Any, builder: Any, struct: Any, pointer: Any, index: int) -> Any:
    address = builder.gep(pointer, [_INT64(compute_offsets(context, struct)[index])], inbounds=True)
    if isinstance(struct[index], StructType):
        return address
    return builder.bitcast(address, context.get_value_type(struct[index]).as_pointer())


def _load_field(context: Any, builder: Any, struct: Any, pointer: Any, index: int) -> Any:
    address = _get_field_address(context, builder, struct, pointer, index)
    if isinstance(struct[index], StructType):
        return address
    value = builder.load(address)
    value.field_address = address
    return value


def load_array_member(builder: Any, array: Any, *indexes: int) -> Any:
    """One word of an array's descriptor. Where `array` is a struct's field this loads just that
    word, so LLVM can drop the load of the whole descriptor in its first pass."""
    if (address := getattr(array, "field_address", None)) is None:
        return builder.extract_value(array, list(indexes))
    return builder.load(cgutils.gep_inbounds(builder, address, 0, *indexes))


def _lower_getattr(context: Any, builder: Any, struct: Any, pointer: Any, name: str) -> Any:
    return _load_field(context, builder, struct, pointer, struct.fields.index(name))


def _lower_getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _load_field(context, builder, signature.args[0], *values)


def _unbox_fields(struct: StructType, source: Any, pointer: Any, unboxer: Any) -> Any:
    """Copy the Python tuple `source` to `pointer`. Returns the error flag."""
    context, builder, is_error = unboxer.context, unboxer.builder, cgutils.false_bit
    for index, field in enumerate(struct):
        item = unboxer.pyapi.tuple_getitem(source, index)
        address = _get_field_address(context, builder, struct, pointer, index)
        if isinstance(field, StructType):
            has_failed = _unbox_fields(field, item, address, unboxer)
        elif isinstance(field, types.Array):
            # Writes to `address` directly, where `unbox` would make a copy and a branch.
            status = unboxer.pyapi.numba_array_adaptor(item, builder.bitcast(address, pointer.type))
            has_failed = cgutils.is_not_null(builder, status)
        else:
            native = unboxer.unbox(field, item)
            builder.store(native.value, address)
            has_failed = native.is_error
        is_error = builder.or_(is_error, has_failed)
    return is_error


def _unbox_struct(struct: StructType, source: Any, unboxer: Any) -> Any:
    word_count = compute_offsets(unboxer.context, struct)[-1] // 8
    storage = cgutils.alloca_once(unboxer.builder, _INT64, size=word_count)
    pointer = unboxer.builder.bitcast(storage, _BYTE.as_pointer())
    # The caller's tuple keeps its arrays alive, so they need no reference counts.
    context = unboxer.context.subtarget(enable_nrt=False)
    unboxer = unboxer._replace(context=context, pyapi=context.get_python_api(unboxer.builder))
    return extending.NativeValue(pointer, _unbox_fields(struct, source, pointer, unboxer))


extending.register_model(StructType)(_StructModel)
extending.unbox(StructType)(_unbox_struct)
extending.lower_builtin("static_getitem", StructType, types.IntegerLiteral)(_lower_getitem)
lower_getattr_generic(StructType)(_lower_getattr)
