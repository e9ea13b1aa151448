"""A hash of everything that a kernel compiles from: its bytecode and all that it refers to.

Numba's own cache key covers one file, so it misses an edit to a callee or a constant elsewhere.
"""

import hashlib
import inspect
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

# Every kernel depends on these without naming them: the vector operators and the compiler.
_IMPLICIT_SOURCES = [
    Path(__file__).with_name(f"{name}.py")
    for name in ("simd", "jit", "compiler", "lowering", "structs", "type_inference")
]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@cache
def _hash_file(path: Path) -> str:
    return _hash_text(path.read_text())


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


@cache
def _hash_function(function: FunctionType) -> str:
    """Line numbers, docstrings and the names of local variables do not count."""
    parts: list[Any] = [function.__module__, function.__qualname__, function.__defaults__]
    parts += [cell.cell_contents for cell in function.__closure__ or ()]
    for code in _walk_code(function.__code__):
        constants = code.co_consts[bool(code.co_flags & inspect.CO_HAS_DOCSTRING) :]
        parts += [code.co_code, code.co_names]
        parts += [constant for constant in constants if not isinstance(constant, CodeType)]
        for value in map(function.__globals__.get, code.co_names):
            if isinstance(value, ModuleType) and value.__name__.startswith("exemplar_core"):
                parts += map(vars(value).get, code.co_names)
            parts.append(value)
    return _hash_text(_describe_value(parts))


def _describe_value(value: Any) -> str:
    """Text that differs wherever the compiled code could, and is equal in every process."""
    if isinstance(value, Dispatcher):
        return f"{_hash_function(value.py_func)}{sorted(value.targetoptions.items())}"
    if isinstance(value, _Intrinsic):
        return f"{value.__name__}{_hash_file(Path(inspect.getfile(value._defn)))}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_describe_value, value))})"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{value.tobytes()!r}"
    if isinstance(value, type) and issubclass(value, tuple):
        fields = [vars(value).get("_fields"), *vars(value).get("_field_defaults", {}).items()]
        return f"{value!r}{_describe_value(fields)}"
    if isinstance(value, ModuleType | FunctionType):
        return value.__name__
    return repr(value)


def fingerprint_kernel(function: FunctionType) -> str:
    """The cache key of the kernel whose Python function this is."""
    sources = [_hash_file(path) for path in _IMPLICIT_SOURCES]
    return _hash_text(f"{_hash_function(function)}{sources}{bool(numba.config.BOUNDSCHECK)}")


def describe_types(numba_type: Any) -> str:
    """Argument types as text. Numba's own names leave out a named tuple's module and fields."""
    if isinstance(numba_type, tuple):
        return f"({', '.join(map(describe_types, numba_type))})"
    if isinstance(numba_type, numba.types.BaseTuple):
        named_tuple = getattr(numba_type, "instance_class", None)
        return _describe_value(named_tuple) + describe_types(tuple(numba_type.types))
    return str(numba_type)
