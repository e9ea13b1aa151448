import pytest

from exemplar_core.runtime import threads


@pytest.fixture
def use_threads(monkeypatch):
    """Yield a setter for the thread count, and parallelize even the smallest work."""
    original_size = threads.get_thread_count()
    monkeypatch.setattr(threads, "_MIN_PARALLEL_WORK", -1)
    yield threads.set_thread_count
    threads.set_thread_count(original_size)
