"""Shortcuts through Numba's type inference, which infer the same types."""

import copy
import operator
from functools import cache
from typing import Any

from numba import extending, types
from numba.core import cgutils, ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.extending import _Intrinsic
from numba.cpython.builtins import do_minmax


def _define_extremum(comparison: Any) -> Any:
    def define(typing_context: Any, *operands: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            unpacked = cgutils.unpack_tuple(builder, values[0])
            return do_minmax(context, builder, list(signature.args[0]), unpacked, comparison)

        operands = tuple(map(types.unliteral, operands))
        return typing_context.unify_types(*operands)(types.StarArgTuple(operands)), lower

    return extending.intrinsic(define)


_EXTREMA = {"min": _define_extremum(operator.lt), "max": _define_extremum(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class ReplaceExtrema(FunctionPass):  # type: ignore[misc]
    """Numba's `min` and `max` compile a function for each signature. These take scalars only."""

    _name = "exemplar_extrema"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for source in (assignment.value for assignment in block.find_insts(ir.Assign)):
                if isinstance(source, ir.Global) and (source.value is min or source.value is max):
                    source.value = _EXTREMA[source.value.__name__]
        return True


def _is_memoizable(function: Any) -> bool:
    """False for an `@overload`, whose resolution also selects code for the caller's flags."""
    if isinstance(function, types.Function):
        key = function.typing_key
        return isinstance(key, _Intrinsic) or key is len or key is range
    is_operator = getattr(function, "__module__", None) == "_operator"
    return is_operator or isinstance(function, str | types.Dispatcher | types.NumberClass)


@cache
def memoize_context(typing_context: Any) -> Any:
    """A copy of `typing_context` that resolves each call and each attribute once."""
    resolve = typing_context.resolve_function_type
    resolve_once = cache(lambda function, arguments: resolve(function, arguments, {}))

    def resolve_function(function: Any, arguments: Any, keywords: Any) -> Any:
        if _is_memoizable(function) and not keywords:
            return resolve_once(function, tuple(arguments))
        return resolve(function, arguments, keywords)

    memoized = copy.copy(typing_context)
    memoized.resolve_function_type = resolve_function
    memoized.resolve_getattr = cache(typing_context.resolve_getattr)
    return memoized
