"""Validates the combinations of groups, `hierarchy` and `grow` with the other fields."""

from typing import Any

from exemplar_jobs.formats.stored_structs import InputSchema
from exemplar_jobs.schemas import Input
from exemplar_jobs.schemas.problems import make_field_error


def _get_group_location(request: Input) -> str | None:
    names = [name for name in ("groups", "group_column") if getattr(request, name) is not None]
    return f"input.{names[0]}" if names else None


def check_groups_and_hierarchy(request: Input, params: dict[str, Any], schema: InputSchema) -> None:
    if location := _get_group_location(request):
        if schema.has_candidates:
            raise make_field_error(
                location, t"groups are independent, so they cannot share {'candidates':field}"
            )
        if "hierarchy" in params:
            raise make_field_error(
                location, t"cannot be combined with {'hierarchy':field}, which merges all groups"
            )
    if "hierarchy" in params and schema.has_candidates and schema.kind != "points":
        message = "needs to compare rows with rows, and this input has only rows with candidates"
        raise make_field_error("parameters.hierarchy", message)


def check_prediction(
    request: Input, params: dict[str, Any], schema: InputSchema, fitted: InputSchema
) -> None:
    if schema.has_groups != fitted.has_groups:
        if location := _get_group_location(request):
            raise make_field_error(
                location, "the model has no groups, so new items cannot have any"
            )
        raise make_field_error(
            "input", t"the model has groups; set {'groups':field} or {'group_column':field}"
        )
    if "grow" not in params:
        return
    if fitted.kind not in ("points", "strings"):
        message = f"needs to compare new items with each other, which {fitted.kind} input cannot"
        raise make_field_error("parameters.grow", message)
    if fitted.has_candidates:
        raise make_field_error(
            "parameters.grow", "the model's exemplars are candidates; new rows are not"
        )
    if fitted.has_threshold is False and "max_distance" not in params:
        raise make_field_error(
            "parameters.grow", t"requires {'max_distance':field}: the model has no threshold"
        )
