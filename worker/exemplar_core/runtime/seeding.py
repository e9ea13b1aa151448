"""The job's `seed`, held in a context variable so that every random generator derives from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_seed = ContextVar("seed", default=0)


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    token = _seed.set(seed)
    try:
        yield
    finally:
        _seed.reset(token)


def create_generator(stream: int = 0) -> np.random.Generator:
    """A new generator. Within a job, equal values of `stream` give equal sequences."""
    return np.random.default_rng(_seed.get() + stream)
