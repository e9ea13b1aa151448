"""Input types. The core never writes to these arrays, so they may be read-only."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from exemplar_core.interface.arrays import Bools, Floats, Ints

Scale = Literal["auto", "none", "standard", "minmax", "maxabs"]
Missing = Literal["error", "mean", "drop"]


@dataclass(frozen=True)
class Points:
    """n x d numbers, NaN where missing. Columns marked `categorical` hold codes from 0.

    `metric` is a name in `similarity.metrics.METRICS`. For `predict` only `values` is read, and an
    unseen category takes any unused code.
    """

    values: Floats
    metric: str = "sqeuclidean"
    scale: Scale = "none"
    missing: Missing = "error"
    categorical: Bools | None = None
    column_names: Sequence[str] | None = None
    column_weights: Floats | None = None
    """All weights are positive."""


@dataclass(frozen=True)
class Series:
    """One series per row. NaN values are skipped."""

    values: Floats
    metric: str = "dtw"


@dataclass(frozen=True)
class Matrix:
    """values[i, k] compares row i with candidate k; NaN forbids the pair. float32 is not copied.

    The shape is n x n; for `predict`, one row per new item against the n originals.
    """

    values: Floats
    is_distance: bool = False


@dataclass(frozen=True)
class Edges:
    """Edges among `n` rows, by row index. The target is a candidate exemplar for the source.

    For `predict`, sources index the n new items and targets the original rows.
    """

    source: Ints
    target: Ints
    similarity: Floats
    n: int
    directed: bool = False
    is_distance: bool = False
    """Whether the similarities are negated distances, so that the self-similarity is 0."""


@dataclass(frozen=True)
class Strings:
    """Texts. Under the metric `ngram` they may be the first column of records, and each column
    may have a positive weight."""

    values: Sequence[str]
    metric: str = "levenshtein"
    further_columns: Sequence[Sequence[str]] = ()
    column_weights: Floats | None = None

    @property
    def columns(self) -> list[Sequence[str]]:
        return [self.values, *self.further_columns]


type Data = Points | Series | Matrix | Edges | Strings


class Role(IntEnum):
    ALLOWED = 0
    NEVER = 1
    ALWAYS = 2


@dataclass(frozen=True)
class Candidates:
    """`n` candidate exemplars separate from the rows: `points` with the rows' columns, a matrix's
    columns, or the edges' targets. The other arrays have one value per candidate.
    """

    n: int
    points: Floats | None = None
    opening_costs: Floats | None = None
    capacities: Floats | None = None
    roles: Ints | None = None


@dataclass(frozen=True)
class Groups:
    """Each row's group, as an index into `names`."""

    codes: Ints
    names: Sequence[int | str]


@dataclass(frozen=True)
class Items:
    """The data, and per row: a weight, a `Role`, and a true label as a code (-1 if unknown).

    A row's demand counts towards its cluster's load, and defaults to its weight. Its capacity is
    its maximum load as an exemplar, inf if unlimited. Pairs are row indices, shaped (m, 2).
    """

    data: Data
    weights: Floats | None = None
    roles: Ints | None = None
    true_labels: Ints | None = None
    candidates: Candidates | None = None
    demands: Floats | None = None
    capacities: Floats | None = None
    must_link: Ints | None = None
    cannot_link: Ints | None = None
    groups: Groups | None = None
