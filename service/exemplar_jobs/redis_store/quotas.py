"""Global limits, and the errors for exceeding them. `lua/quotas.lua` enforces them."""

import msgspec

from exemplar_jobs.schemas import Limits, ProblemError

LIMIT_BY_REJECTION = {
    b"queue_full": "max_queued_jobs",
    b"too_many_jobs": "max_queued_jobs",
    b"store_full": "max_stored_bytes",
    b"too_many_bytes": "max_stored_bytes",
    b"redis_full": "max_redis_bytes",
    b"too_many_redis_bytes": "max_redis_bytes",
}


class Quota(msgspec.Struct):
    """The global limits, and the `percent` of their unused part that one owner may use."""

    jobs: int
    bytes: int
    redis_bytes: int
    percent: int

    @classmethod
    def from_limits(cls, limits: Limits) -> Quota:
        sizes = limits.max_queued_jobs, limits.max_stored_bytes, limits.max_redis_bytes
        return cls(*sizes, limits.max_share_percent)


def check_fits_empty_store(byte_count: int, limits: Limits) -> None:
    """Raise a 413 if `byte_count` exceeds one owner's quota even in an empty store."""
    if byte_count * 100 > limits.max_stored_bytes * limits.max_share_percent:
        raise make_quota_error(b"too_many_bytes", limits)


def make_quota_error(outcome: bytes, limits: Limits) -> ProblemError:
    """Return the error for rejection `outcome`: 429 if it is transient, 413 if permanent."""
    name = LIMIT_BY_REJECTION[outcome]
    limit = f"the limit {name} is {getattr(limits, name):,}"
    if limits.max_share_percent < 100:
        limit += f", and one key may take {limits.max_share_percent}% of what the others leave"
    match outcome:
        case b"queue_full":
            return ProblemError(429, "queue_full", f"The queue has no room for this; {limit}.")
        case b"store_full" | b"redis_full":
            detail = f"The store has no room for this; {limit}. Delete jobs or datasets."
            return ProblemError(429, "store_full", detail)
        case b"too_many_jobs":
            detail = f"This would not fit even in an empty queue; {limit}. Send smaller batches."
        case _:
            detail = f"This would not fit even in an empty store; {limit}."
    return ProblemError(413, "limit_exceeded", detail)
