"""Retry delays and throttling for webhooks."""

import random
from typing import NamedTuple

INITIAL_DELAY_SECONDS = 1
MAX_DELAY_SECONDS = 6 * 3600
# Random spread, so that webhooks that failed together are not retried together.
JITTER = 0.2
# Without Retry-After, one webhook that keeps failing must not block its endpoint for hours.
MAX_DEFAULT_THROTTLE_SECONDS = 60


class Failure(NamedTuple):
    """A failed attempt. `reason` is shown to the client."""

    reason: str
    is_final: bool = False
    retry_after_seconds: float = 0
    disables_url: bool = False
    is_overload: bool = False


def compute_retry_delay(failure: Failure, attempt: int, max_attempts: int) -> float | None:
    """Return the delay in seconds after 1-based `attempt`, or None if there is no retry."""
    if failure.is_final or attempt >= max_attempts:
        return None
    backoff = min(INITIAL_DELAY_SECONDS << (attempt - 1), MAX_DELAY_SECONDS)
    retry_after = min(failure.retry_after_seconds, MAX_DELAY_SECONDS)
    return max(backoff * random.uniform(1, 1 + JITTER), retry_after)


def compute_throttle_seconds(failure: Failure, attempt: int) -> float | None:
    """Return how long to suspend all of the owner's webhooks to the endpoint, if at all."""
    if not failure.is_overload:
        return None
    if failure.retry_after_seconds > 0:
        return min(failure.retry_after_seconds, MAX_DELAY_SECONDS)
    return min(INITIAL_DELAY_SECONDS << (attempt - 1), MAX_DEFAULT_THROTTLE_SECONDS)
