"""The kernel pipeline gives the results of Numba's default one."""

from typing import NamedTuple

import numba
import numpy as np
import pytest

from exemplar_core.runtime import jit
from exemplar_core.runtime.kernel_cache import KernelCache


class Inner(NamedTuple):
    flags: np.ndarray
    counts: np.ndarray


class Outer(NamedTuple):
    is_enabled: bool
    values: np.ndarray
    inner: Inner
    offset: np.int32
    pair: tuple
    table: np.ndarray


def update_fields(outer, index):
    flags, counts = outer.inner
    counts[index] = outer.values[index] * 3 + outer.offset
    flags[index] = counts[0]
    outer.table[1, index] = outer.pair[0][index] + outer[4][1]
    outer.values[-1] = max(outer.values[0], outer.values[1], 1)
    return min(outer.values[1], index), outer.is_enabled and flags[index]


def create_fields():
    inner = Inner(np.zeros(3, bool), np.array([2, 0, 0], np.int32))
    values = np.array([0.5, np.nan, -2.5], np.float32)
    return Outer(True, values, inner, np.int32(7), (np.arange(6.0)[::2], 0.25), np.zeros((2, 3)))


@pytest.mark.parametrize("decorator", [jit.kernel, jit.allocating_kernel])
def test_fields_indexes_and_extrema_match_numba(decorator, monkeypatch):
    monkeypatch.setattr(KernelCache, "_load_compiled", lambda *_: None)
    kernel, reference = decorator(update_fields), numba.njit(update_fields)
    for index in 0, -1, np.int32(-3), np.uint8(2):
        actual, expected = create_fields(), create_fields()
        np.testing.assert_equal(kernel(actual, index), reference(expected, index))
        np.testing.assert_equal(actual, expected)
