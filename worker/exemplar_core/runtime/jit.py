"""Decorators that define how kernels and their internal functions are compiled."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from exemplar_core.runtime.compiler import Pipeline
from exemplar_core.runtime.kernel_cache import KernelCache

# Casts for kernels. An internal function is recompiled for each integer width passed to it.
index: Callable[[Any], int] = cast("Any", np.int64)
to_float32: Callable[[Any], float] = cast("Any", np.float32)


class _KernelDispatcher(CPUDispatcher):  # type: ignore[misc]
    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as self._cache.compilation:
            return super().compile(signature)


class _InternalDispatcher(CPUDispatcher):  # type: ignore[misc]
    """A function that has no machine code of its own, so Python cannot call it."""

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Otherwise each constant argument would compile the function again.
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), keywords)


def _create_dispatcher(dispatcher_class: Any, function: Any, **options: bool | str) -> Any:
    # No fastmath: it assumes away infinities, and lets the order of sums vary.
    options |= {"nopython": True, "nogil": True, "error_model": "numpy"}
    return dispatcher_class(function, targetoptions=options, pipeline_class=Pipeline)


def _create_kernel(function: Any, **options: bool) -> Any:
    dispatcher = _create_dispatcher(_KernelDispatcher, function, **options)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def _create_internal(function: Any, **options: bool | str) -> Any:
    options = {"no_cpython_wrapper": True, "_nrt": False} | options
    return _create_dispatcher(_InternalDispatcher, function, **options)


# Without Numba's runtime a function cannot allocate, and threads do not contend for the reference
# counts of shared arrays.
def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    return cast("Function", _create_kernel(function, _nrt=False))


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls and that allocates arrays."""
    return cast("Function", _create_kernel(function))


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast("Function", _create_internal(function))


def jit_allocating_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only allocating kernels call and that allocates arrays."""
    return cast("Function", _create_internal(function, _nrt=True))


def jit_inline_ir[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function in Numba's IR. No other internal function may return an array view."""
    return cast("Function", _create_internal(function, inline="always"))


def jit_inline_llvm[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small or hot internal function, and force LLVM to inline it."""
    return cast("Function", _create_internal(function, forceinline=True))
