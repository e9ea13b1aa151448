"""Validating an imported model. Kernels have no bounds checks, so every index is checked here."""

from typing import Any

import numpy as np

from exemplar_core.interface.inputs import Data
from exemplar_core.interface.results import Model
from exemplar_core.model.assignment import assign_new_rows
from exemplar_core.model.building import ENCODING_ARRAYS, FORMAT_VERSION, split_parts

_INTEGER_ARRAYS = {
    *("exemplars", "anchors", "whole_labels", "labels", "chain_order", "is_direct"),
    *("decimals", "categories", "grams"),
}
_PER_ANCHOR_ARRAYS = "coordinates", "features", "series", "labels", "similarities", "chain_order"
_2D_ARRAYS = "coordinates", "features", "series"
_RULES = "nearest", "neighbor", "geodesic", "path", "minimax"


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _is_within(values: Any, low: int, stop: int) -> bool:
    return bool(((values >= low) & (values < stop)).all())


def _check_arrays(model: Model) -> None:
    settings, arrays, anchor_count = model.settings, model.arrays, len(model.arrays["anchors"])
    for name, array in arrays.items():
        dtype = np.int64 if name in _INTEGER_ARRAYS else np.float32 if name == "features" else float
        is_int32 = name in _INTEGER_ARRAYS and array.dtype == np.int32
        _require(array.dtype == dtype or is_int32, f"`{name}` has the wrong type")
        _require(array.ndim == 1 + (name in _2D_ARRAYS), f"`{name}` has the wrong shape")
        _require(
            name not in _PER_ANCHOR_ARRAYS or len(array) == anchor_count, f"`{name}` lacks rows"
        )
    for name in "texts", "records":
        _require(
            name not in settings or len(settings[name]) == anchor_count, f"`{name}` lacks rows"
        )
    allows_nan = settings.get("metric") in ("gower", "dtw")
    for name in (*_2D_ARRAYS, *ENCODING_ARRAYS, "rarities", "column_weights"):
        values = arrays.get(name, np.zeros(0))
        is_valid = np.isfinite(values) | (np.isnan(values) & allows_nan)
        _require(is_valid.all(), f"`{name}` is not finite")
    for name in "divisor", "weights", "rarities", "column_weights":
        _require((arrays.get(name, np.ones(1)) > 0).all(), f"`{name}` is not positive")


def _check_lengths(model: Model) -> None:
    """Check that related arrays agree in length: one probe row does not read all their elements."""
    settings, arrays = model.settings, model.arrays
    widths = {len(arrays[name]) for name in ENCODING_ARRAYS if name in arrays}
    _require(len(widths) <= 1, "its arrays disagree on the number of columns")
    if "records" in settings:
        _require(len(arrays["rarities"]) == len(arrays["grams"]) + 1, "`rarities` lacks rows")
        widths = set(map(len, settings["records"]))
        _require(widths == {len(arrays["column_weights"])}, "`records` has the wrong shape")


def _check_part(model: Model, n: int, max_categories: int) -> None:
    settings, arrays = model.settings, model.arrays
    _require(settings["version"] <= FORMAT_VERSION, "it is of a later release")
    _require(settings["rule"] in _RULES and settings["n"] <= n, "`rule` or `n` is invalid")
    _check_arrays(model)
    _check_lengths(model)
    anchors, exemplars = arrays["anchors"], arrays["exemplars"]
    is_ordered = len(exemplars) and (np.diff(anchors) > 0).all() and _is_within(anchors, 0, n)
    _require(
        is_ordered and np.isin(exemplars, anchors).all(), "`exemplars` or `anchors` is invalid"
    )
    _require(
        settings["rule"] != "nearest" or len(anchors) == len(exemplars), "`anchors` has extra rows"
    )
    _require(
        _is_within(arrays.get("labels", anchors[:0]), -1, len(exemplars)),
        "`labels` is out of range",
    )
    categories = arrays.get("categories", anchors[:0])
    _require(_is_within(categories, 0, max_categories + 1), "`categories` is out of range")
    if "chain_order" in arrays:
        is_permutation = (np.sort(arrays["chain_order"]) == np.arange(len(anchors))).all()
        _require(
            is_permutation and len(arrays["chain_steps"]) == len(anchors),
            "`chain_order` or `chain_steps` is invalid",
        )
        # The interval search has no bounds check: it stops at the leading -inf.
        steps = arrays["chain_steps"]
        is_terminated = steps[0] == -np.inf and (steps < np.inf).all()
        _require(is_terminated, "`chain_steps` must start with -inf, and hold no NaN or +inf")
    if "neighbourhood" in arrays:
        _require((arrays["neighbourhood"][1:] > 0).all(), "`neighbourhood` is not positive")


def check_model(model: Model, probe: Data, max_categories: int) -> None:
    """Raise `ValueError` if `model` is invalid. `probe` is one new row in the fitted format."""
    try:
        n, exemplars, parts = model.settings["n"], model.arrays["exemplars"], split_parts(model)
        _require(
            exemplars.dtype.kind == "i" and exemplars.ndim == 1,
            "`exemplars` is not an integer vector",
        )
        labels = np.sort(np.concatenate([part.labels for part in parts]))
        _require(
            np.array_equal(labels, np.arange(len(exemplars))), "`whole_labels` is no permutation"
        )
        for part in parts:
            _check_part(part.model, n, max_categories)
            is_consistent = np.array_equal(exemplars[part.labels], part.model.arrays["exemplars"])
            _require(
                is_consistent and isinstance(part.group, int), "`parts` disagrees with `exemplars`"
            )
            assign_new_rows(part.model, probe)
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError) as error:
        raise ValueError("some of its entries are missing, or of the wrong kind") from error
