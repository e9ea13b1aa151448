"""Validates the arrays with one value per row or candidate, such as ids, weights and roles."""

from collections.abc import Callable, Sequence

import numpy as np

from exemplar_jobs.formats.packing import Arrays
from exemplar_jobs.formats.stored_structs import ROLE_CODES, Id
from exemplar_jobs.schemas import ProblemError
from exemplar_jobs.schemas.problems import make_field_error, quote

LOCATIONS = {
    "true_labels": "input.true_labels",
    "groups": "input.groups",
    "weights": "input.weights",
    "exemplar_roles": "input.exemplar_roles",
    "demands": "input.demands",
    "preference": "parameters.preference",
    # Fields of the candidates. The caller rewrites their locations to `input.candidates.*`.
    "opening_costs": "input.opening_costs",
    "capacities": "input.capacities",
    "roles": "input.roles",
}
ROLE_FIELDS = ("exemplar_roles", "roles")
NON_NEGATIVE_FIELDS = {
    "weights": "a weight",
    "demands": "a demand",
    "opening_costs": "an opening cost",
    "capacities": "a capacity",
}

# Takes the field's name, the invalid row's index or None, and the message.
ErrorFactory = Callable[[str, int | None, str], ProblemError]


def make_array_error(field: str, row: int | None, message: str) -> ProblemError:
    return make_field_error(f"input.{field}" if row is None else f"input.{field}[{row}]", message)


def build_id_index(ids: Sequence[Id]) -> dict[Id, int]:
    return dict(zip(ids, range(len(ids)), strict=True))


def check_ids(ids: Sequence[Id], make_error: ErrorFactory = make_array_error) -> None:
    if len(set(ids)) < len(ids):
        first_rows: dict[Id, int] = {}
        for row, name in enumerate(ids):
            if (first := first_rows.setdefault(name, row)) != row:
                raise make_error("ids", row, f"{quote(name)} is already row {first}'s id")


def check_length(length: int, n_rows: int, location: str, noun: str = "rows") -> None:
    if length != n_rows:
        raise make_field_error(
            location, f"has {length:,} values, but the input has {n_rows:,} {noun}"
        )


def check_non_negative(arrays: Arrays, make_error: ErrorFactory) -> None:
    for name, noun in NON_NEGATIVE_FIELDS.items():
        if (values := arrays.get(name)) is not None:
            # An infinite capacity is no limit.
            is_valid = (values >= 0) & (np.isfinite(values) | (name == "capacities"))
            if len(invalid_rows := np.flatnonzero(~is_valid)):
                raise make_error(
                    name, int(invalid_rows[0]), f"{noun} must be a number that is not negative"
                )


def check_row_arrays(
    arrays: Arrays, n_rows: int, make_error: ErrorFactory = make_array_error, noun: str = "rows"
) -> None:
    for name, location in LOCATIONS.items():
        if name in arrays:
            check_length(len(arrays[name]), n_rows, location, noun)
    check_non_negative(arrays, make_error)
    for name in ("demands", "opening_costs"):
        if name in arrays and arrays[name].max() > np.finfo(float).max / n_rows:
            raise make_error(
                name, int(arrays[name].argmax()), "is too large to add up; rescale them"
            )
    if "weights" in arrays and not arrays["weights"].any():
        raise make_error("weights", None, "at least one weight must be above zero")
    for name in ROLE_FIELDS:
        if name in arrays and (arrays[name] == ROLE_CODES["never"]).all():
            raise make_error(name, None, "every role is `never`, so no row can be an exemplar")


def check_order_is_known(arrays: Arrays, ids: str = "`ids`") -> None:
    """Reject per-row arrays for an edge table without `ids`, as its node order is undefined."""
    for name, location in LOCATIONS.items():
        if name in arrays:
            message = f"edge endpoints are unordered; list them in {ids}, in this array's order"
            raise make_field_error(location, message)
