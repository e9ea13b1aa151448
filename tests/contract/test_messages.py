"""Field references in errors and warnings, as HTTP, the command and the estimator render them."""

import ast
import inspect
import json
import re
from functools import cache

import msgspec
import numpy as np
import pandas as pd
import pytest
import typer

from exemplar import AffinityPropagation
from exemplar.messages import format_parameter
from exemplar_core.interface import messages as core_messages
from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS, WarningMessage
from exemplar_jobs.runtime.settings import Settings
from exemplar_jobs.schemas import (
    Candidates,
    Edges,
    FieldError,
    Input,
    Notice,
    Parameters,
    PredictParameters,
    UploadOptions,
)
from exemplar_jobs.schemas.messages import render_message, serialize_message, split_message
from exemplar_jobs.schemas.problems import make_field_error
from exemplar_jobs.validation import rules
from exemplar_service.cli import app
from exemplar_service.cluster.errors import format_message, format_problem
from tests.support.offline import Upload, capture_problem
from tests.support.shared import ROOT

FIELDS = {
    "variant",
    *(name for model in (Input, Parameters, PredictParameters) for name in model.model_fields),
    *UploadOptions.model_fields,
    *(f"candidates.{name}" for name in Candidates.model_fields),
    *(f"edges.{name}" for name in Edges.model_fields),
}
# The command sends no prediction and no inline edges.
API_ONLY_FIELDS = {"grow", "edges.n"}
FLAGS = {
    flag
    for option in typer.main.get_command(app).commands["cluster"].params
    for flag in (*option.opts, *option.secondary_opts)
}
ARGUMENTS = {
    *AffinityPropagation().get_params(),
    *inspect.signature(AffinityPropagation.fit).parameters,
}


@cache
def parse_sources():
    paths = [*ROOT.glob("service/**/*.py"), *ROOT.glob("worker/**/*.py")]
    return {path.relative_to(ROOT): ast.parse(path.read_text()) for path in paths}


def find_references():
    """Yield (field, value) for each reference in the source whose field is a literal."""
    for tree in parse_sources().values():
        for node in ast.walk(tree):
            if isinstance(node, ast.Interpolation) and ast.unparse(node).endswith(":field}"):
                field, value = getattr(node.value, "elts", (node.value, ast.Constant(None)))
                if isinstance(field, ast.Constant):
                    is_literal = isinstance(value, ast.Constant | ast.Dict)
                    yield field.value, ast.literal_eval(value) if is_literal else 1


def test_every_reference_names_a_real_field_and_renders_in_each_front_end():
    references = list(find_references())
    assert {("max_iter", None), ("scale", "standard")} <= {(f, v or None) for f, v in references}
    # The tables from which the other references take their field at run time.
    names = [
        *rules.VARIANTS_BY_PARAMETER,
        *rules.COLUMN_FIELD_BY_ARRAY,
        *PAIR_CONSTRAINTS,
        *sum(rules.RANGES, ()),
    ]
    for field, value in [*references, *((name, None) for name in names)]:
        assert field in FIELDS | Settings.model_fields.keys()
        message = t"{field:field}" if value is None else t"{field, value:field}"
        error = json.loads(FieldError.from_message("input", message).model_dump_json())
        assert error["message"].startswith(f"`{field}")
        assert error["parts"][0]["field"] == field
        if field not in API_ONLY_FIELDS:
            option = format_message(error).split()[0]
            assert option in FLAGS or option == f"EXEMPLAR_{field.upper()}", field
        if argument := format_parameter(field, value):
            assert re.search(r"\w+", argument)[0] in ARGUMENTS, field
        else:
            assert field not in ARGUMENTS


def find_message_texts(tree):
    """Yield the literal pieces of each string with several words, other than docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in set(ast.walk(tree)) - docstrings:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
            yield node.value


def test_no_shared_message_names_a_field_in_plain_text():
    names = [f"`{name}`" if "_" not in name else rf"\b{name}\b" for name in FIELDS]
    pattern = re.compile("|".join([*names, r"\b(input|parameters)\.[a-z]"]))
    # A front end may use its own names, and no front end renders an approximation's description.
    texts = [
        (str(path), text)
        for path, tree in parse_sources().items()
        if path.parts[1] not in ("exemplar_service", "exemplar") and path.name != "monitor.py"
        for text in find_message_texts(tree)
    ]
    assert len(texts) > 500
    assert [(path, text) for path, text in texts if pattern.search(text)] == []


def test_a_column_named_like_a_field_is_not_rewritten():
    name = "input.weights `seed` is missing"
    frame = pd.DataFrame({name: [0, 1, np.nan], "max_distance": [1, 2, 3]})
    with pytest.raises(ValueError, match='set missing="mean" or missing="drop"') as raised:
        AffinityPropagation(columns=list(frame)).fit(frame)
    assert repr(name) in str(raised.value)
    upload = Upload(frame.to_csv(index=False))
    text = format_problem(capture_problem(upload.load_job, columns=list(frame)).model_dump())
    assert repr(name) in text
    assert text.endswith("set --missing mean or --missing drop")


@pytest.mark.parametrize(
    ("message", "http", "command", "estimator"),
    [
        (t"{'max_distance':field}", "`max_distance`", "--max-distance", "`max_distance`"),
        (t"{'seed':field}", "`seed`", "--seed", "`random_state`"),
        (t"{'weights':field}", "`weights`", "--weight-column", "`sample_weight`"),
        (t"{'scale', 'auto':field}", "`scale=auto`", "--scale auto", 'scale="auto"'),
        (t"{'max_load', np.float32(2):field}", "`max_load=2`", "--max-load 2", "max_load=2"),
        (t"{'certify', True:field}", "`certify=true`", "--certify", "certify=True"),
        (t"{'header', False:field}", "`header=false`", "--no-header", "`header=false`"),
        (t"{'distance':field}", "`distance`", "--read-as distance", 'metric="precomputed"'),
        (t"a{t' {"directed":field} b':optional}.", "a `directed` b.", "a --directed b.", "a."),
        (t"{np.int64(1000):,} {np.inf} {'seed'!r}", *["1,000 inf 'seed'"] * 3),
    ],
)
def test_each_front_end_renders_its_own_names(message, http, command, estimator):
    stored = msgspec.json.encode(WarningMessage.from_message("code", message))
    served = json.loads(Notice.model_validate_json(stored).model_dump_json())
    assert served == json.loads(stored)
    assert served["message"] == "".join(part["text"] for part in served["parts"]) == http
    assert format_message(served) == command
    assert render_message(served["parts"], format_parameter) == estimator


def test_numbers_are_served_as_values():
    assert split_message(t"{np.int64(1200):,} rows") == [
        {"text": "1,200", "value": 1200},
        {"text": " rows"},
    ]


def test_the_core_formats_a_message_as_the_api_does():
    fields = core_messages.list_fields(["min_load", "capacities", "must_link"])
    message = t"{1234:,} {'x'!r} {fields}{t' {"scale", "auto":field}':optional}"
    expected = "1,234 'x' `min_load`, `candidates.capacities` and `must_link` `scale=auto`"
    assert core_messages.format_message(message) == serialize_message(message)[0] == expected


@pytest.mark.parametrize(
    ("location", "prefix"),
    [
        ("parameters.preference[3]", "--preference: "),
        ("input.candidates.id_column", "--candidate-id-column: "),
        ("input.must_link_dataset", "--must-link: "),
        ("query.n_clusters", "--cut: "),
        ("query.sheet", "--sheet: "),
        ("input.dataset", ""),
        ("path.job_id", "path.job_id: "),
    ],
)
def test_the_command_renders_a_location_as_its_option(location, prefix):
    assert format_problem(make_field_error(location, "bad").problem.model_dump()) == f"{prefix}bad"


def test_a_message_stored_without_parts_is_served_unchanged():
    stored = b'{"code":"not_converged","message":"Raise it."}'
    assert msgspec.json.encode(msgspec.json.decode(stored, type=WarningMessage)) == stored
    assert Notice.model_validate_json(stored).model_dump_json().encode() == stored
    assert format_message(json.loads(stored)) == "Raise it."
