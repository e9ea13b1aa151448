"""Validates the combinations of candidates, load limits, pair constraints and outliers."""

from typing import Any

from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS, InputSchema
from exemplar_jobs.schemas import Input
from exemplar_jobs.schemas.problems import make_field_error

PLANNING_PARAMETERS = ("outlier_distance", "objective", "min_load", "max_load")
RECTANGLE_ADVICE = t". If its columns are the possible exemplars, set {'candidates', {}:field}"
PAIR_FIELDS = (*PAIR_CONSTRAINTS, *(f"{constraint}_dataset" for constraint in PAIR_CONSTRAINTS))


def check_request(variant: str, request: Input, params: dict[str, Any]) -> None:
    """Run the checks that do not depend on the input's kind."""
    fields = [name for name in ("candidates", *PAIR_FIELDS) if getattr(request, name) is not None]
    locations = [f"input.{name}" for name in fields]
    locations += [f"parameters.{name}" for name in PLANNING_PARAMETERS if name in params]
    if locations and variant != "ap":
        raise make_field_error(
            locations[0], t"requires {'variant', 'ap':field}; the variant is {variant}"
        )
    if locations and "textbook" in params:
        raise make_field_error(
            locations[0], t"is not part of the published method that {'textbook':field} runs"
        )
    for constraint in PAIR_CONSTRAINTS:
        if {constraint, f"{constraint}_dataset"} <= set(fields):
            raise make_field_error(
                f"input.{constraint}_dataset", t"give either this or {constraint:field}, not both"
            )
    if params.get("objective") == "coverage":
        _check_coverage(params)
    if (candidates := request.candidates) is None:
        return
    if isinstance(params.get("preference"), list):
        raise make_field_error(
            "parameters.preference",
            t"with {'candidates':field}, no row is an exemplar; give one number, or "
            t"{'candidates.opening_costs':field}",
        )
    has_costs = candidates.opening_costs is not None or candidates.opening_cost_column is not None
    if has_costs and "preference_quantile" in params:
        message = t"give either this or {'candidates.opening_costs':field}, not both"
        raise make_field_error("parameters.preference_quantile", message)


def _check_coverage(params: dict[str, Any]) -> None:
    if "n_clusters" not in params:
        message = t"coverage needs {'n_clusters':field}; a threshold alone covers all rows"
        raise make_field_error("parameters.objective", message)
    if not params.keys() & {"max_distance", "min_similarity"}:
        message = t"coverage needs {'max_distance':field} or {'min_similarity':field}"
        raise make_field_error("parameters.objective", message)
    if "outlier_distance" in params:
        message = t"cannot be combined with {'objective', 'coverage':field}"
        raise make_field_error("parameters.outlier_distance", message)


def has_coupling_constraints(request: Input, params: dict[str, Any]) -> bool:
    """Whether a load or pair constraint makes a row's cluster depend on those of other rows."""
    constraints = [params.get("min_load"), params.get("max_load")]
    constraints += [getattr(request, name) for name in PAIR_FIELDS]
    if request.candidates is not None:
        constraints += [request.candidates.capacities, request.candidates.capacity_column]
    return any(value is not None for value in constraints)


def check_input_compatibility(params: dict[str, Any], schema: InputSchema) -> None:
    if "outlier_distance" in params and schema.is_similarity:
        message = (
            t"does not suit {schema.description}; convert the values, and use {'distance':field}"
        )
        raise make_field_error("parameters.outlier_distance", message)
