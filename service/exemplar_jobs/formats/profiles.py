"""Formats a cluster's profile as text, for exported and printed tables."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value + 0:.3g}"


def _format_pair(value: float, overall: float) -> tuple[str, str]:
    """Format both with enough digits to differ, as two years or two latitudes need."""
    short = format_number(value), format_number(overall)
    return short if short[0] != short[1] else (f"{value:.7g}", f"{overall:.7g}")


def _format_percent(fraction: float) -> str:
    return "<1%" if fraction < 0.005 else f"{fraction:.0%}"


def describe_trait(trait: Mapping[str, Any]) -> str:
    """`trait` has the fields of the contract's `Trait`."""
    column, value, overall = trait["column"], trait["value"], trait["overall"]
    if trait.get("word") is not None:
        return (
            f"\u201c{trait['word']}\u201d {_format_percent(value)} (all {_format_percent(overall)})"
        )
    if trait.get("category") is not None:
        return (
            f"{column} {trait['category']} "
            f"{_format_percent(value)} (all {_format_percent(overall)})"
        )
    if trait.get("is_date"):
        days = (np.datetime64(math.floor(day), "D") for day in (value, overall))
        return "{} {} (all {})".format(column, *days)
    return "{} {} (all {})".format(column, *_format_pair(value, overall))


def describe_profile(traits: Iterable[Mapping[str, Any]] | None) -> str:
    return "; ".join(map(describe_trait, traits or ()))
