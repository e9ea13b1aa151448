"""The on-disk cache of compiled kernels. It leaves Numba's global settings unchanged."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from pickle import STOP
from types import FunctionType
from typing import Any

import numba
import platformdirs
from filelock import FileLock
from numba.core import caching

from exemplar_core.runtime.fingerprint import describe_types, fingerprint_kernel

# NUMBA_BOUNDSCHECK=1 makes Numba check every index, and `simd.py` every vector load and store.
CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)
# A block that never reached the disk reads as zeros. Valid files have runs of a few hundred.
_ZERO_BLOCK = bytes(4096)
# After this long, the process that holds a kernel's lock is presumed to be suspended.
_LOCK_TIMEOUT_SECONDS = 120

before_compiling: list[Callable[[], None]] = []
"""Each is called whenever a kernel is not in the cache."""
after_compiling: list[Callable[[], None]] = []
"""Each is called once that kernel is compiled, by any process, or has failed to compile."""

_ROOT = os.environ.get("EXEMPLAR_CACHE_DIR") or platformdirs.user_cache_dir("exemplar")
DIRECTORY = Path(_ROOT).absolute() / "kernels"
# Filled when an image is built, and only read afterwards. A volume over `DIRECTORY` cannot hide it.
PREBUILT_DIRECTORY = Path(sys.prefix) / "share" / "exemplar" / "kernels"
_kernel_functions: list[FunctionType] = []


def _get_kernel_directory(function: FunctionType) -> Path:
    """Named by content alone, so every checkout and image with the same kernel shares it."""
    return DIRECTORY / fingerprint_kernel(function)


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    def __init__(self, function: FunctionType, file: str) -> None:
        super().__init__(function, file)
        self._directory = _get_kernel_directory(function)

    def get_cache_path(self) -> str:
        return str(self._directory)

    def get_source_stamp(self) -> None:
        """The directory's name already covers the source."""

    def get_disambiguator(self) -> str:
        return f"numba{numba.__version__}"

    @classmethod
    def from_function(cls, function: Any, file: str) -> _Locator:
        """The base method would reject a read-only directory."""
        return cls(function, file)


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _FunctionCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def __init__(self, function: FunctionType, directory: Path) -> None:
        super().__init__(function)
        self._cache_file._cache_path = str(directory)
        self._cache_file._index_path = str(directory / self._cache_file._index_name)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return describe_types(signature), codegen.magic_tuple()


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """One kernel's files. Where they cannot be written, each process compiles it anew."""

    compilation: ExitStack
    """Set by the dispatcher, which closes it when the kernel has been loaded or compiled."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        _kernel_functions.append(function)

    @cached_property
    def _caches(self) -> list[_FunctionCache]:
        """The writable cache, then the prebuilt one. Created at the first call, when all that the
        kernel refers to is defined."""
        directory = _get_kernel_directory(self._function)
        directories = directory, PREBUILT_DIRECTORY / directory.name
        return [_FunctionCache(self._function, directory) for directory in directories]

    def _load_compiled(self, signature: Any, context: Any) -> Any:
        for cache in self._caches:
            with suppress(OSError):
                if (compiled := cache.load_overload(signature, context)) is not None:
                    return compiled
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        """None tells Numba to compile. Other processes then wait for the result on a lock."""
        if (compiled := self._load_compiled(signature, context)) is not None:
            return compiled
        for callback in before_compiling:
            callback()
        for callback in after_compiling:
            self.compilation.callback(callback)
        with suppress(OSError):
            lock_path = _get_kernel_directory(self._function) / "compilation.lock"
            self.compilation.enter_context(FileLock(lock_path, _LOCK_TIMEOUT_SECONDS))
        return self._load_compiled(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            self._caches[0].save_overload(signature, compiled)


def list_cache_files() -> list[Path]:
    """The cache files of the kernels that have been imported."""
    directories = set(map(_get_kernel_directory, _kernel_functions))
    return [path for directory in directories for path in directory.glob("*.nb[ci]")]


def list_corrupt_files() -> list[Path]:
    """List the truncated or zero-filled cache files. Numba does not fsync its files, so a power
    loss can corrupt them."""
    contents = ((path, path.read_bytes()) for path in list_cache_files())
    return [path for path, data in contents if not data.endswith(STOP) or _ZERO_BLOCK in data]
