"""Converts the estimator's parameters to the request schemas, which validate them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from exemplar_jobs.schemas import Input, Parameters
from exemplar_jobs.schemas.parameters import MAX_COUNT
from exemplar_jobs.validation.input_schema import Method
from exemplar_jobs.validation.rules import VARIANTS

_DEFAULTS, _EMPTY_INPUT = vars(Parameters()), Input()
# `random_state` replaces `seed`.
_PARAMETERS = {name: default for name, default in _DEFAULTS.items() if name != "seed"}
INPUT_FIELDS = dict.fromkeys(
    ("metric", "scale", "missing", "columns", "category_columns", "column_weights")
)


def _convert_to_builtin(value: Any) -> Any:
    """Convert NumPy and pandas values, as in parameter grids, to built-in types recursively."""
    if type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {name: _convert_to_builtin(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_builtin, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _get_explicit_parameters(estimator: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    values = vars(estimator)
    return {
        name: _convert_to_builtin(values[name])
        for name in defaults
        if values[name] is not defaults[name]
    }


def build_method(estimator: Any) -> Method:
    explicit, seed = _get_explicit_parameters(estimator, _PARAMETERS), estimator.random_state
    if "n_clusters" in explicit:
        explicit.pop("preference", None)
        explicit.pop("preference_quantile", None)
    if isinstance(preference := explicit.get("preference"), list) and len(preference) == 1:
        explicit["preference"] = preference[0]
    if seed is not None:
        is_generator = isinstance(seed, np.random.RandomState)
        explicit["seed"] = _convert_to_builtin(seed.randint(MAX_COUNT) if is_generator else seed)
    if (variant := estimator.variant) not in VARIANTS:
        raise ValueError(f"variant: should be one of {', '.join(VARIANTS)}, not {variant!r}")
    validated = vars(Parameters(**explicit)) if explicit else {}
    return Method(variant, {n: validated[n] for n in explicit if validated[n] != _DEFAULTS[n]})


def get_matrix_kind(estimator: Any) -> str | None:
    """Return "distance" or "similarity" if X is a precomputed matrix, else None."""
    if estimator.affinity not in ("euclidean", "precomputed"):
        raise ValueError(
            f"affinity: should be 'euclidean' or 'precomputed', not {estimator.affinity!r}; "
            "`metric` takes other distances"
        )
    if estimator.metric == "precomputed":
        return "distance"
    return "similarity" if estimator.affinity == "precomputed" else None


def build_input(estimator: Any, names: list[str]) -> Input:
    """Build the request's `Input`. A sequence of `column_weights` is matched to `names`."""
    explicit = _get_explicit_parameters(estimator, INPUT_FIELDS)
    if estimator.metric == "precomputed":
        del explicit["metric"]
    if isinstance(weights := explicit.get("column_weights"), list):
        if len(weights) != len(names):
            message = f"has {len(weights):,} values, but X has {len(names):,} columns"
            raise ValueError(f"column_weights: {message}")
        explicit["column_weights"] = dict(zip(names, weights, strict=True))
    # Passing these defaults explicitly would stop the variant `auto` from detecting text tables.
    for name, default in ("scale", "none"), ("missing", "error"):
        if explicit.get(name) == default:
            del explicit[name]
    return Input(**explicit) if explicit else _EMPTY_INPUT
