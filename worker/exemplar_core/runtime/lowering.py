"""Lowering from Numba's IR to LLVM's, with shortcuts for the operations that kernels use most.

Each shortcut has the semantics of Numba's general path, and generates less code to optimize.
"""

import operator
from typing import Any

from numba import types
from numba.core import ir, lowering

from exemplar_core.runtime.kernel_cache import CHECKS_BOUNDS
from exemplar_core.runtime.structs import StructType, compute_offsets, load_array_member

# LLVM inlines any function that has one caller, and its passes are superlinear in the result.
_MAX_INLINED_STATEMENTS = 500


class Lowering(lowering.Lower):  # type: ignore[misc]
    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        statement_count = sum(len(block.body) for block in self.blocks.values())
        if statement_count > _MAX_INLINED_STATEMENTS and not descriptor.inline:
            self.function.attributes.add("noinline")
        packer = self.context.get_arg_packer(descriptor.argtypes)
        arguments = packer._unflattener.unflatten(self.call_conv.get_arguments(self.function))
        for numba_type, argument in zip(descriptor.argtypes, arguments, strict=True):
            if isinstance(numba_type, StructType) and not descriptor.inline:
                # With these attributes, LLVM may hoist the loads of fields out of loops.
                argument.attributes.update(["noalias", "readonly"])
                argument.attributes.dereferenceable = compute_offsets(self.context, numba_type)[-1]
                argument.attributes.align = 8

    def lower_inst(self, statement: Any) -> None:
        is_static = isinstance(statement, ir.StaticSetItem)
        if is_static and isinstance(self.typeof(statement.target.name), types.Array):
            signature = self.fndesc.calltypes[statement]
            self.lower_setitem(statement.target, statement.index_var, statement.value, signature)
        else:
            super().lower_inst(statement)

    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        is_direct = all(isinstance(one, types.Number) for one in signature.args)
        # Numba has a separate implementation for a constant exponent.
        if not is_direct or operation in (operator.pow, operator.ipow):
            return super().lower_binop(result_type, expression, operation)
        left = self._load_variable(expression.lhs, signature.args[0])
        right = self._load_variable(expression.rhs, signature.args[1])
        result = self.context.get_function(operation, signature)(self.builder, (left, right))
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        is_static = expression.op == "static_getitem" and expression.index_var is not None
        if is_static and isinstance(self.typeof(expression.value.name), types.Array):
            operands = expression.value, expression.index_var, self.fndesc.calltypes[expression]
            return self.lower_getitem(result_type, expression, *operands)
        return super().lower_expr(result_type, expression)

    def lower_getitem(
        self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if (address := self._get_element_address(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        dtype = self.typeof(array.name).dtype
        element = self.context.unpack_value(self.builder, dtype, address)
        return self.context.cast(self.builder, element, dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._get_element_address(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        dtype, value_type = self.typeof(array.name).dtype, signature.args[2]
        element = self.context.cast(
            self.builder, self._load_variable(value, value_type), value_type, dtype
        )
        return self.context.pack_value(self.builder, dtype, element, address)

    def _load_variable(self, variable: Any, target_type: Any) -> Any:
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), target_type)

    def _get_element_address(self, array: Any, index: Any) -> Any:
        """The address of `array[index]` for a contiguous 1-D array and an integer, else None."""
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        is_flat = isinstance(array_type, types.Array) and array_type.ndim == 1
        is_element = is_flat and array_type.layout == "C" and isinstance(index_type, types.Integer)
        if CHECKS_BOUNDS or not is_element:
            return None
        builder, value = self.builder, self.loadvar(array.name)
        model = self.context.data_model_manager[array_type]
        offset = self._load_variable(index, types.intp)
        if index_type.signed:
            length = load_array_member(builder, value, model.get_field_position("shape"), 0)
            is_negative = builder.icmp_signed("<", offset, offset.type(0))
            offset = builder.select(is_negative, builder.add(offset, length), offset)
        data = load_array_member(builder, value, model.get_field_position("data"))
        return builder.gep(data, [offset])
