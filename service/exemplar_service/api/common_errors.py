"""Errors that several routes share."""

from typing import Literal

from redis import OutOfMemoryError, RedisError

from exemplar_jobs.redis_store.connection import PayloadGoneError
from exemplar_jobs.redis_store.diagnosis import classify_redis_error
from exemplar_jobs.redis_store.records import JobRecord
from exemplar_jobs.schemas import JobStatus, Problem, ProblemError


def require_record[T](record: T | None, record_type: Literal["job", "dataset", "batch"]) -> T:
    """Return `record`, or raise a 404 that does not reveal whether another owner has it."""
    if not record:
        detail = f"There is no such {record_type}. It may have expired or been deleted."
        raise ProblemError(404, f"{record_type}_not_found", detail)
    return record


def require_success(job: JobRecord) -> None:
    if (status := job.status.decode()) != JobStatus.SUCCEEDED:
        detail = f"This needs a job that has succeeded, and the job's status is {status}."
        raise ProblemError(409, "job_not_succeeded", detail)


def make_store_error(error: RedisError | PayloadGoneError) -> ProblemError:
    if isinstance(error, PayloadGoneError):
        detail = "Data that this request needs was deleted during the request."
        return ProblemError(404, "data_not_found", detail)
    if isinstance(error, OutOfMemoryError):
        return ProblemError(429, "store_full", "Redis has reached its own limit, maxmemory.")
    if str(error).startswith("FORMAT"):
        detail = "The store was written by a later release of Exemplar. Upgrade this one."
        return ProblemError(503, "store_too_new", detail)
    return ProblemError(503, *classify_redis_error(error))


def make_internal_error() -> ProblemError:
    return ProblemError(500, "internal_error", "The request failed with an internal error.")


def decode_problem(problem_json: bytes) -> ProblemError:
    """Return the error for `problem_json`, which another process serialized."""
    problem = Problem.model_validate_json(problem_json)
    return ProblemError(problem.status, problem.code, problem.detail, problem.errors)
