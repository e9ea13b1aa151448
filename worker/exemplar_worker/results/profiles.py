"""Cluster profiles: the columns, categories or words in which a cluster differs most from the
whole input, measured in standard deviations."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from exemplar_jobs.tables.column_names import get_vector_name
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.results.explanations import MAX_DISPLAYED_VALUES, find_name_column

MAX_TRAITS = 3
# Smaller effects, in standard deviations, are not reported.
MIN_EFFECT = 0.05
# Floor on a fraction's standard deviation, or rare words would outrank frequent ones.
MIN_DEVIATION = 0.25
# A category or word must cover this fraction of a cluster's weight to be reported.
MIN_FRACTION = 0.2
DEVIATION_SAMPLE_SIZE = 20_000
MAX_DENSE_CELLS = 10_000
WORD_SEPARATOR = r"[^\pL\pN\pM']+"

Trait = dict[str, Any]


class Contrasts(NamedTuple):
    """Parallel arrays, with an entry for each pair of a cluster and a feature."""

    clusters: NDArray[Any]
    features: NDArray[Any]
    values: NDArray[Any]
    overall: NDArray[Any]
    effects: NDArray[Any]
    """In standard deviations, and negative for a mean below the whole input's."""


class Profiler:
    """Compares each of `clusters` (ascending indices) with the whole input."""

    def __init__(self, job: LoadedInput, labels: NDArray[Any], clusters: NDArray[Any]) -> None:
        self._job, n, count = job, len(labels), len(clusters)
        indices = np.full(max(labels.max(), clusters.max(initial=-1)) + 2, count, np.int32)
        indices[clusters] = np.arange(count)
        weights = (
            job.arrays["weights"] / job.arrays["weights"].max()
            if "weights" in job.arrays
            else np.ones(n)
        )
        # Index `count` collects the rows of all other clusters.
        self._cluster_indices, self._row_weights = indices[labels], weights
        self._weights = np.bincount(self._cluster_indices, weights, count + 1)

    @cached_property
    def _membership(self) -> Any:
        """The weighted [cluster, row] matrix. Dense if small, where SciPy's overhead dominates."""
        shape = len(self._weights), len(self._cluster_indices)
        if shape[0] * shape[1] <= MAX_DENSE_CELLS:
            return (np.arange(shape[0])[:, None] == self._cluster_indices) * self._row_weights
        starts = np.arange(shape[1] + 1, dtype=np.int32)
        return sparse.csc_array((self._row_weights, self._cluster_indices, starts), shape)

    @property
    def numeric_columns(self) -> list[int]:
        """Indices of the numeric feature columns, excluding vector components."""
        schema = self._job.spec.schema
        if schema.kind != "points" or (
            not schema.column_names and schema.n_columns > MAX_DISPLAYED_VALUES
        ):
            return []
        names, categories = self.column_names, self._job.vocabularies
        return [
            i for i, name in enumerate(names) if i not in categories and not get_vector_name(name)
        ]

    @property
    def column_names(self) -> Sequence[str]:
        schema = self._job.spec.schema
        return schema.column_names or [str(column) for column in range(schema.n_columns)]

    def contrast_means(self, columns: Sequence[int]) -> Contrasts:
        """Contrast each cluster's weighted means with the overall ones. NaN without a value."""
        values = self._job.arrays["values"]
        values = values if len(columns) == values.shape[1] else values[:, columns]
        sample = values[:: 1 + len(values) // DEVIATION_SAMPLE_SIZE].astype(np.float64)
        with np.errstate(all="ignore"):
            sums, weights = self._membership @ values, self._weights[:, None]
            if np.isnan(sums).any():
                is_known = ~np.isnan(values)
                sums = self._membership @ np.where(is_known, values, 0)
                weights = self._membership @ is_known
            means, overall = sums[:-1] / weights[:-1], sums.sum(axis=0) / weights.sum(axis=0)
            squares = (sample - overall) ** 2
            deviations = np.sqrt(np.fmax(squares, 0).sum(axis=0) / (squares >= 0).sum(axis=0))
            has_variance = deviations > 1e-12 * np.abs(overall)
            effects = np.where(has_variance, (means - overall) / deviations, 0)
        clusters, features = np.divmod(np.arange(means.size), len(columns))
        return Contrasts(clusters, features, means.ravel(), overall[features], effects.ravel())

    def _contrast_fractions(
        self, rows: NDArray[Any], codes: NDArray[Any], n_codes: int
    ) -> Contrasts:
        """Contrast the codes that are more frequent in a cluster than overall."""
        shape = self._membership.shape[1], n_codes
        indicators = sparse.csr_array((np.ones(len(rows), bool), (rows, codes)), shape)
        sums = (sparse.csr_array(self._membership) @ indicators).tocoo()
        overall_by_code = np.bincount(sums.col, sums.data, n_codes) / self._weights.sum()
        fractions, overall = (
            sums.data / np.maximum(self._weights[sums.row], 1e-300),
            overall_by_code[sums.col],
        )
        kept = (
            (sums.row < len(self._weights) - 1)
            & (fractions > overall)
            & (fractions >= MIN_FRACTION)
        )
        fractions, overall = np.minimum(fractions[kept], 1), overall[kept]
        deviations = np.sqrt(np.maximum(overall * (1 - overall), MIN_DEVIATION**2))
        effects = (fractions - overall) / deviations
        return Contrasts(sums.row[kept], sums.col[kept], fractions, overall, effects)

    def _get_text_columns(self) -> list[tuple[str, Any]]:
        job, names = self._job, self._job.spec.schema.column_names or ["text"]
        if job.strings:
            return list(zip(names, [job.strings, *job.extra_strings], strict=True))
        column = None if self.numeric_columns or job.vocabularies else find_name_column(job)
        return [] if column is None else [(column.metadata.name, column.to_text())]

    def _iterate_contrasts(self) -> Iterator[tuple[Contrasts, list[Trait], int]]:
        """Yield (contrasts, a trait template per feature, maximum traits per cluster)."""
        names = self.column_names
        details = self._job.table.header.column_details if self._job.table else []
        dates = {column.name for column in details if column.holds == "times"}
        if columns := self.numeric_columns:
            yield (
                self.contrast_means(columns),
                [{"column": names[i], "is_date": names[i] in dates} for i in columns],
                MAX_TRAITS,
            )
        for column, words in self._job.vocabularies.items():
            codes = self._job.arrays["values"][:, column]
            rows = np.flatnonzero(codes >= 0)
            contrasts = self._contrast_fractions(rows, codes[rows].astype(np.int64), len(words))
            yield contrasts, [{"column": names[column], "category": word} for word in words], 1
        for name, texts in self._get_text_columns():
            rows, codes, words = _tokenize_words(texts)
            contrasts = _select_strongest(
                self._contrast_fractions(rows, codes, len(words)), MAX_TRAITS
            )
            used, features = np.unique(contrasts.features, return_inverse=True)
            traits = [{"column": name, "word": word} for word in words.take(used).to_pylist()]
            yield contrasts._replace(features=features), traits, MAX_TRAITS

    def compute_profiles(self) -> list[list[Trait]] | None:
        """Return each cluster's traits, or None if the input has no describable feature."""
        parts, features = [], list[Trait]()
        for contrasts, traits, max_count in self._iterate_contrasts():
            parts.append(
                _select_strongest(
                    contrasts._replace(features=contrasts.features + len(features)), max_count
                )
            )
            features += traits
        if not parts:
            return None
        best = parts[0]
        if len(parts) > 1:
            best = _select_strongest(
                Contrasts(*map(np.concatenate, zip(*parts, strict=True))), MAX_TRAITS
            )
        profiles: list[list[Trait]] = [[] for _ in self._weights[1:]]
        for cluster, feature, value, overall in zip(*(a.tolist() for a in best[:4]), strict=True):
            trait = {
                "column": "",
                "category": None,
                "word": None,
                "is_date": False,
                "value": value,
                "overall": overall,
            }
            profiles[cluster].append(trait | features[feature])
        return profiles


def _select_strongest(contrasts: Contrasts, max_count: int) -> Contrasts:
    """Keep up to `max_count` contrasts per cluster, by descending absolute effect."""
    magnitudes = np.abs(contrasts.effects)
    order = np.flatnonzero((magnitudes >= MIN_EFFECT) & np.isfinite(contrasts.values))
    order = order[
        np.lexsort((contrasts.features[order], -magnitudes[order], contrasts.clusters[order]))
    ]
    clusters = contrasts.clusters[order]
    order = order[np.arange(len(order)) - np.searchsorted(clusters, clusters) < max_count]
    return Contrasts(*(column[order] for column in contrasts))


def _tokenize_words(texts: Any) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """Return each token's row and code, and the lowercase vocabulary."""
    import pyarrow as pa  # it loads slowly, and only text needs it
    import pyarrow.compute as pc

    cells = pa.array(texts, pa.string()) if isinstance(texts, list) else texts.combine_chunks()
    lists = pc.split_pattern_regex(pc.utf8_lower(cells), WORD_SEPARATOR)
    is_word = pc.greater(pc.utf8_length(lists.values), 1)
    encoded = lists.values.filter(is_word).dictionary_encode()
    rows = pc.list_parent_indices(lists).filter(is_word)
    return rows.to_numpy(), encoded.indices.to_numpy(), encoded.dictionary
