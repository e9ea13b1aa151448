"""Validates `input.candidates`, with the same checks as for the rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from exemplar_jobs.formats.stored_structs import (
    InputSchema,
    JobSpec,
)
from exemplar_jobs.schemas import Candidates, Input, ProblemError
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.validation.input_schema import check_degrees

COLUMN_FIELD_BY_ARRAY = {
    "ids": "id_column",
    "opening_costs": "opening_cost_column",
    "capacities": "capacity_column",
    "roles": "role_column",
}
TABLE_FIELDS = ("columns", *COLUMN_FIELD_BY_ARRAY.values())
_CANDIDATE_LOCATION = re.compile(rf"^input\.(?={'|'.join(Candidates.model_fields)})")


@contextmanager
def relocate_candidate_errors() -> Iterator[None]:
    """Rewrite the locations of a raised problem from `input.*` to `input.candidates.*`."""
    try:
        yield
    except ProblemError as error:
        error.problem.detail = _CANDIDATE_LOCATION.sub("input.candidates.", error.problem.detail)
        for field_error in error.problem.errors or ():
            field_error.location = _CANDIDATE_LOCATION.sub(
                "input.candidates.", field_error.location
            )
        raise


def check_fields(request: Input, candidates: Candidates) -> None:
    """Run the checks that do not depend on the input's kind."""
    for name in ("exemplar_roles", "role_column"):
        if getattr(request, name) is not None:
            raise make_field_error(
                f"input.{name}",
                t"with {'candidates':field}, no row is an exemplar; use {'candidates.roles':field}",
            )
    if candidates.points is not None and candidates.dataset is not None:
        message = t"give either {'candidates.points':field} or {'candidates.dataset':field}"
        raise make_field_error("input.candidates", t"{message}, not both")
    for name in TABLE_FIELDS if candidates.dataset is None else ():
        if getattr(candidates, name) is not None:
            raise make_field_error(f"input.candidates.{name}", "applies to a table of candidates")
    for array_field, column_field in COLUMN_FIELD_BY_ARRAY.items():
        if (
            getattr(candidates, array_field) is not None
            and getattr(candidates, column_field) is not None
        ):
            message = t"give either this or {f'candidates.{array_field}':field}, not both"
            raise make_field_error(f"input.candidates.{column_field}", message)


def check_input_kind(candidates: Candidates, rows: InputSchema) -> None:
    if rows.kind == "strings":
        raise make_field_error(
            "input.candidates", "applies to points, matrices and edges, not to strings"
        )
    if rows.kind == "points":
        if candidates.points is None and candidates.dataset is None:
            raise make_field_error(
                "input.candidates",
                t"the rows are read as points, so the candidates need points or a table of their "
                t"own; for a file that holds a matrix or an edge list, set {'read_as':field}",
            )
        return
    for name in ("points", "columns"):
        if getattr(candidates, name) is not None:
            source = "the edges' targets" if rows.kind == "edges" else "the matrix's columns"
            message = f"applies beside points; here {source} are the candidates"
            raise make_field_error(f"input.candidates.{name}", message)


def derive_candidate_schema(
    rows: InputSchema, n_candidates: int | None, n_columns: int = 0
) -> InputSchema:
    """Return the candidates' schema. It has no columns if `rows` is a matrix or edges."""
    if rows.kind != "points":
        return InputSchema("points", n_candidates)
    if n_columns != rows.n_columns:
        message = f"each candidate needs {rows.n_columns:,} values, one per column of the rows"
        raise make_field_error("input.candidates", f"{message}; these have {n_columns:,}")
    return replace(rows, n_rows=n_candidates, missing="error", has_candidates=False)


def build_array_spec(rows: InputSchema, shape: tuple[int, ...]) -> JobSpec:
    if rows.category_names:
        message = "the rows have category columns, so upload the candidates as a table"
        raise make_field_error("input.candidates", message)
    return JobSpec(derive_candidate_schema(rows, *shape))


def check_points(schema: InputSchema, values: NDArray[Any], location: str) -> None:
    """Reject missing values. `missing` is for rows only: no candidate is dropped or imputed."""
    is_blank = np.isnan(values)
    if len(
        incomplete := np.flatnonzero(is_blank.all(1) if schema.accepts_blanks else is_blank.any(1))
    ):
        message = f"candidate {incomplete[0]}, column {is_blank[incomplete[0]].argmax()} is missing"
        raise make_field_error(location, message)
    if schema.metric == "haversine":
        check_degrees(values, location)
