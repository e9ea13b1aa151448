"""The command's exit codes and errors, and API messages rendered with its option names."""

from enum import IntEnum
from typing import Any

from exemplar_jobs.formats.stored_structs import PAIR_CONSTRAINTS
from exemplar_jobs.schemas import Input, Parameters, UploadOptions
from exemplar_jobs.schemas.messages import format_value, render_message, split_location
from exemplar_jobs.validation.rules import COLUMN_FIELD_BY_ARRAY, SOURCES


def format_flag(option: str) -> str:
    return "--" + option.replace("_", "-")


FIELDS = {*Input.model_fields, *Parameters.model_fields, *UploadOptions.model_fields, "variant"}
# The option for each field of `input.candidates` that has one.
CANDIDATE_OPTIONS = {
    "dataset": "candidates",
    "columns": "candidate_columns",
    "ids": "candidate_ids",
    "id_column": "candidate_id_column",
    "role_column": "candidate_role_column",
    "opening_cost_column": "opening_cost_column",
    "capacity_column": "capacity_column",
}
OPTION_FOR_FIELD = {
    **{name: name for name in FIELDS},
    **{f"candidates.{name}": option for name, option in CANDIDATE_OPTIONS.items()},
    **{f"{rule}_dataset": rule for rule in PAIR_CONSTRAINTS},
}
# The nearest equivalent of each field that has no option of its own.
EQUIVALENT_OPTIONS = {
    **{
        name: format_flag(column) for name, column in COLUMN_FIELD_BY_ARRAY.items() if name != "ids"
    },
    **{name: f"--read-as {name}" for name in SOURCES if name != "dataset"},
    "candidates.points": "--candidates",
    "candidates.opening_costs": "--opening-cost-column",
    "candidates.capacities": "--capacity-column",
    "candidates.roles": "--candidate-role-column",
    "edges.directed": "--directed",
    "job_memory_bytes": "EXEMPLAR_JOB_MEMORY_BYTES",
}
NEGATED_FLAGS = {"header": "--no-header", "day_first": "--month-first"}
# The locations that are no field of a job. Those of the whole input need no name.
LOCATION_OPTIONS = {
    **dict.fromkeys(("file", "input", "input.dataset", "parameters"), ""),
    "query.n_clusters": "--cut",
    "query.columns": "--output-columns",
    "query.kind": "--plot-kind",
}


class ExitCode(IntEnum):
    DONE = 0
    JOB_FAILED = 1
    BAD_INPUT = 2
    NO_SERVICE = 3
    INTERRUPTED = 130


class CommandError(Exception):
    def __init__(self, exit_code: ExitCode, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def format_option(field: str, value: Any = None) -> str | None:
    """Return the option that sets `field` to `value`, or None if the command has none."""
    if field in EQUIVALENT_OPTIONS:
        return EQUIVALENT_OPTIONS[field]
    if field not in OPTION_FOR_FIELD:
        return None
    if (field, value) == ("candidates", {}):
        return "--rectangular"
    if value is False:
        return NEGATED_FLAGS[field]
    flag = format_flag(OPTION_FOR_FIELD[field])
    return flag if value is None or value is True else f"{flag} {format_value(value)}"


def format_message(entry: dict[str, Any]) -> str:
    """Render a warning or a field error of the API with the command's option names."""
    return render_message(entry.get("parts") or entry["message"], format_option)


def format_problem(problem: dict[str, Any]) -> str:
    """Render each of the problem's `errors` on a line, or else its `detail`."""
    lines = []
    for error in problem.get("errors") or ():
        location, message = error["location"], format_message(error)
        option = LOCATION_OPTIONS.get(location, format_option(split_location(location)[0]))
        lines.append(message if option == "" else f"{option or location}: {message}")
    return "\n".join(lines) or problem["detail"]


def escape_unprintable(text: object) -> str:
    """Escape non-printable characters, so that file content cannot control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
