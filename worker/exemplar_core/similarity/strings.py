"""Short texts under an edit distance."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import JaroWinkler, Levenshtein

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime import threads
from exemplar_core.similarity.graph import GraphSpace
from exemplar_core.similarity.pairwise import DISTANCE_TOLERANCE, PairwiseSpace
from exemplar_core.similarity.string_pairs import (
    DifferenceBounds,
    Signatures,
    compute_edit_bounds,
    compute_jaro_winkler_bounds,
)


class StringMetric(NamedTuple):
    scorer: Any  # a RapidFuzz scorer
    is_integer: bool  # otherwise distances are in [0, 1]
    compute_bounds: DifferenceBounds


STRING_METRICS = {
    "levenshtein": StringMetric(Levenshtein.distance, True, compute_edit_bounds),
    "jaro_winkler": StringMetric(JaroWinkler.distance, False, compute_jaro_winkler_bounds),
}
_BAND_ROWS, _BATCH_COLUMNS = 1024, 4096
# RapidFuzz's `cdist` compares about this many pairs in the time `cpdist` takes for one.
_PAIR_COST_RATIO = 32


def normalize_nfc(texts: Iterable[str]) -> list[str]:
    """Normalize to NFC, so that composed and decomposed accents compare equal."""
    return [unicodedata.normalize("NFC", text) for text in texts]


@dataclass(eq=False)
class StringSpace(PairwiseSpace):
    values: list[str]
    metric: str
    max_distance: float = np.inf

    def __post_init__(self) -> None:
        self.n, self._metric_spec, self.pair_work = (
            len(self.values),
            STRING_METRICS[self.metric],
            400,
        )

    def take_rows(self, rows: Ints) -> Self:
        return replace(self, values=self._get_texts(rows))

    def _get_texts(self, rows: Ints) -> list[str]:
        return [self.values[row] for row in rows.tolist()]

    def compute_distances(self, rows: Ints, columns: Ints) -> Floats:
        workers = threads.get_thread_count() if len(rows) * len(columns) > 50_000 else 1
        text_lists = self._get_texts(rows), self._get_texts(columns)
        return process.cdist(
            *text_lists, scorer=self._metric_spec.scorer, dtype=np.float64, workers=workers
        )

    def compute_pair_distances(self, rows: Ints, columns: Ints) -> Floats:
        text_lists = self._get_texts(rows), self._get_texts(columns)
        return process.cpdist(*text_lists, scorer=self._metric_spec.scorer, dtype=np.float64)

    def find_first_identical(self) -> Ints:
        seen: dict[str, int] = {}
        return np.array([seen.setdefault(text, row) for row, text in enumerate(self.values)])

    def build_graph(self) -> GraphSpace:
        order = np.argsort([len(text) for text in self.values], kind="stable")
        batches = self.take_rows(order)._generate_near_pairs()
        return GraphSpace.from_batches(
            (
                (order[rows], order[columns], similarities)
                for rows, columns, similarities in batches
            ),
            self.n,
        )

    def _generate_near_pairs(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield a superset of the near pairs, with similarities. The texts must be sorted by
        length.

        Each band of rows is split into rectangles that are compared in parallel.
        """
        signatures, texts = Signatures.from_texts(self.values), np.array(self.values, object)
        results: list[tuple[Ints, Ints, Floats]] = []

        def compare_rectangle(first: int, other: int) -> None:
            rows, columns = slice(first, first + _BAND_ROWS), slice(other, other + _BATCH_COLUMNS)
            results.append(self._find_pairs_in_rectangle(rows, columns, signatures, texts))

        for first in range(0, self.n, _BAND_ROWS):
            threads.map_parallel(
                partial(compare_rectangle, first), range(first, self.n, _BATCH_COLUMNS)
            )
            yield from results
            results.clear()

    def _find_pairs_in_rectangle(
        self, rows: slice, columns: slice, signatures: Signatures, texts: Any
    ) -> tuple[Ints, Ints, Floats]:
        """Compare one rectangle, for row < column. The cutoff lets RapidFuzz stop early."""
        metric_spec, max_distance = (
            self._metric_spec,
            min(self.max_distance + DISTANCE_TOLERANCE, 2**30),
        )
        cutoff = int(max_distance) if metric_spec.is_integer else min(max_distance + 1e-6, 1)
        dtype = np.int32 if metric_spec.is_integer else np.float64
        options: dict[str, Any] = {
            "scorer": metric_spec.scorer,
            "dtype": dtype,
            "score_cutoff": cutoff,
        }
        max_pairs = len(texts[rows]) * len(texts[columns]) // _PAIR_COST_RATIO
        pairs = signatures.find_candidate_pairs(
            rows, columns, metric_spec.compute_bounds, max_distance, max_pairs
        )
        if pairs is not None:
            row_indices, column_indices = pairs.copy()
            distances = process.cpdist(
                texts[row_indices].tolist(), texts[column_indices].tolist(), **options
            )
            return row_indices, column_indices, self._to_similarities(distances)
        distances = process.cdist(self.values[rows], self.values[columns], **options)
        near = np.flatnonzero(distances <= (cutoff if metric_spec.is_integer else max_distance))
        row_indices, column_indices = np.divmod(near, distances.shape[1])
        row_indices, column_indices = row_indices + rows.start, column_indices + columns.start
        is_upper_triangle = row_indices < column_indices
        return (
            row_indices[is_upper_triangle],
            column_indices[is_upper_triangle],
            self._to_similarities(distances.ravel()[near[is_upper_triangle]]),
        )
