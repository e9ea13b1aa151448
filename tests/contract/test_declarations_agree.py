"""The contract, the core and the command each declare a job's options. They must agree."""

import dataclasses
import re
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

import pytest
import typer

import exemplar_core as core
from exemplar_core.similarity.metrics import METRICS
from exemplar_core.similarity.strings import STRING_METRICS
from exemplar_jobs.formats.stored_structs import ROLE_CODES
from exemplar_jobs.redis_store.records import InternalKind
from exemplar_jobs.schemas import (
    Candidates,
    Input,
    JobKind,
    JobRequest,
    Parameters,
    PlotKind,
    UploadOptions,
    inputs,
    parameters,
)
from exemplar_jobs.validation import rules
from exemplar_service.api.parsing.parsed_requests import MAX_SMALL_EFFORT, ParsedRequest
from exemplar_service.cli import app
from exemplar_service.cluster.errors import OPTION_FOR_FIELD
from exemplar_worker.tasks import import_task

OPTIONS = {option.name: option for option in typer.main.get_command(app).commands["cluster"].params}
# The command reads these from a file or from one of its columns.
INLINE_FIELDS = {*rules.SOURCES, "true_labels", "weights", "demands", "exemplar_roles", "groups"}
INLINE_FIELDS |= {
    f"candidates.{name}" for name in ("points", "opening_costs", "capacities", "roles")
}
CLI_ONLY_OPTIONS = {
    "file",
    "output",
    "output_columns",
    "clusters_output",
    "model_output",
    "cut",
    "rectangular",
    "plot",
    "plot_kind",
    "json",
    "url",
    "api_key",
}


def get_choices(annotation):
    """Return the literal values and the scalar types that `annotation` allows."""
    annotation = getattr(annotation, "__value__", annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return set(arguments)
    if origin is Annotated:
        return get_choices(arguments[0])
    if origin in (Union, UnionType):
        return set().union(*map(get_choices, arguments))
    return {annotation} & {bool, int, float}


def test_core_options_match_parameter_types_and_defaults():
    fields = {**Parameters.model_fields, "variant": JobRequest.model_fields["variant"]}
    types = get_type_hints(core.Options)
    assert {
        name: (get_choices(field.annotation), field.default) for name, field in fields.items()
    } == {
        field.name: (get_choices(types[field.name]), field.default)
        for field in dataclasses.fields(core.Options)
    }


def test_core_declares_the_same_metrics_scales_and_roles():
    assert get_choices(inputs.Metric) == {*METRICS, core.Series.metric, *inputs.STRING_METRICS}
    assert set(inputs.STRING_METRICS) == {*STRING_METRICS, "ngram"}
    points = get_type_hints(core.Points)
    assert get_choices(inputs.Scale) == get_choices(points["scale"])
    assert get_choices(inputs.Missing) == get_choices(points["missing"])
    assert {role.name.lower(): role.value for role in core.Role} == ROLE_CODES
    assert get_choices(inputs.Role) == set(ROLE_CODES)


def test_cli_options_match_request_fields():
    fields = {*Input.model_fields, *Parameters.model_fields, *UploadOptions.model_fields}
    fields |= {f"candidates.{name}" for name in Candidates.model_fields} | {"variant"}
    options = {OPTION_FOR_FIELD[name] for name in fields - INLINE_FIELDS}
    assert set(OPTIONS) - CLI_ONLY_OPTIONS == options | {"timeout_seconds"}


def test_cli_option_types_match_parameter_types():
    types = get_type_hints(typer.main.get_command(app).commands["cluster"].callback)
    for name, field in Parameters.model_fields.items():
        # The command takes a list of preferences as text.
        scalar_types = get_choices(field.annotation) & {bool, int, float}
        assert name == "preference" or get_choices(types[name]) == scalar_types, name


@pytest.mark.parametrize(
    ("option", "names"),
    [
        ("variant", get_choices(parameters.Variant)),
        ("silhouette_metric", get_choices(parameters.SilhouetteMetric)),
        ("objective", get_choices(parameters.Objective)),
        ("metric", get_choices(inputs.Metric)),
        ("scale", get_choices(inputs.Scale)),
        ("missing", get_choices(inputs.Missing)),
        ("read_as", get_choices(inputs.ReadAs)),
        ("plot_kind", set(PlotKind)),
    ],
)
def test_cli_help_lists_every_choice(option, names):
    assert names
    assert names <= set(re.findall(r"\w+", OPTIONS[option].help))


def test_validation_tables_name_only_existing_parameters_and_variants():
    assert {*rules.VARIANTS_BY_PARAMETER, *rules.REASONS, *MAX_SMALL_EFFORT} <= set(
        Parameters.model_fields
    )
    assert set().union(*rules.VARIANTS_BY_PARAMETER.values()) == get_choices(core.Variant)


def test_every_job_kind_has_a_task_and_every_public_kind_a_parser():
    assert all(callable(import_task(kind)) for kind in (*JobKind, *InternalKind))
    assert {subclass.kind for subclass in ParsedRequest.__subclasses__()} == set(JobKind)
