"""Renders errors and warnings as Python's own, with the estimator's parameter names."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from sklearn.exceptions import ConvergenceWarning

from exemplar.parameters import INPUT_FIELDS
from exemplar_core import ClusteringError
from exemplar_jobs.schemas import Parameters, ProblemError
from exemplar_jobs.schemas.messages import Message, format_value, render_message, split_location
from exemplar_jobs.schemas.problems import truncate_text
from exemplar_jobs.validation.rules import SOURCES

FIT_ARGUMENTS = ("demands", "exemplar_roles", "must_link", "cannot_link")
PARAMETER_FOR_FIELD = {
    **{name: name for name in ("variant", *Parameters.model_fields, *INPUT_FIELDS, *FIT_ARGUMENTS)},
    "seed": "random_state",
    "weights": "sample_weight",
}
# The arguments that say what X holds, where a request has a source field or `read_as`.
ARGUMENT_FOR_SOURCE = {
    "distance": 'metric="precomputed"',
    "similarity": 'affinity="precomputed"',
    "strings": 'metric="ngram"',
}


def format_parameter(field: str, value: Any = None) -> str | None:
    """Return the argument that sets `field` to `value`, or None if the estimator has none."""
    if field not in PARAMETER_FOR_FIELD:
        return ARGUMENT_FOR_SOURCE.get(value if field == "read_as" else field)
    name = PARAMETER_FOR_FIELD[field]
    if value is None:
        return f"`{name}`"
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={_format_literal(value)}"


def _format_literal(value: Any) -> str:
    return str(value) if isinstance(value, bool) else format_value(value)


def _format_error(location: str, message: Message) -> str:
    field, subscripts = split_location(location)
    name = "X" if field in ("input", "file", *SOURCES) else PARAMETER_FOR_FIELD.get(field, field)
    return f"{name}{subscripts}: {_render_message(message)}"


def _render_message(message: Message) -> str:
    return render_message(message, format_parameter)


def _get_exception_type(code: str) -> type[Exception]:
    return MemoryError if code == "memory_budget_exceeded" else ValueError


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise the errors of validation and of the core as ValueError, TypeError or MemoryError."""
    try:
        yield
    except ValidationError as error:
        # A union reports one error per member. The deepest location is the most specific.
        details = max(error.errors(), key=lambda details: len(details["loc"]))
        exception_type = TypeError if details["type"].endswith("_type") else ValueError
        message = (
            f"{details['msg'].removeprefix('Input ')}, not {truncate_text(repr(details['input']))}"
        )
        raise exception_type(_format_error(str(details["loc"][0]), message)) from None
    except ClusteringError as error:
        raise _get_exception_type(error.code)(_render_message(error.message)) from None
    except ProblemError as error:
        problem = error.problem
        lines = [_format_error(e.location, e.parts or e.message) for e in problem.errors or ()]
        raise _get_exception_type(problem.code)("\n".join(lines) or problem.detail) from None


def emit_warnings(notices: Iterable[tuple[str, Message]]) -> None:
    """Warn of each (code, message), attributed to the caller of the estimator's method."""
    for code, message in notices:
        category = ConvergenceWarning if code == "not_converged" else UserWarning
        warnings.warn(_render_message(message), category, stacklevel=3)
