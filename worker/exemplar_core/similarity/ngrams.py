"""Cosine distance between TF-IDF character trigram vectors of texts and records.

Each word is padded with spaces, so "acme" gives " ac", "acm", "cme" and "me ". A word with a digit
is also a term of its own, since "10.0.1.0" and "10.1.0.0" have the same trigrams. A record's vector
concatenates its columns' unit vectors, each times the square root of the column's weight.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.inputs import Strings
from exemplar_core.similarity.graph import GraphSpace, import_scipy_sparse
from exemplar_core.similarity.pairwise import DISTANCE_TOLERANCE, PairwiseSpace
from exemplar_core.similarity.space import Assignment, find_first_occurrences
from exemplar_core.similarity.sparse_pairs import compute_cosines, generate_similar_pairs
from exemplar_core.similarity.text_normalization import normalize_texts

Record = tuple[str, ...]

_LETTER_BITS = 21
# Words of up to three characters are trigrams already.
_LONG_WORD_WITH_DIGIT = re.compile(r" (?=[^ \d]*+\d)[^ ]{4,}")
# A low-entropy column, such as a state, keeps at least this fraction of its weight.
_MIN_ENTROPY_WEIGHT = 0.1


class Vocabulary(NamedTuple):
    """Fitted on distinct records. It omits trigrams that occur in only one of them."""

    grams: Ints  # sorted keys
    rarities: Floats  # inverse document frequencies; the last is for any unlisted trigram
    column_weights: Floats

    def get_idf(self, grams: Ints) -> Floats:
        indices = np.searchsorted(self.grams, grams)
        return self.rarities[np.where(np.append(self.grams, -1)[indices] == grams, indices, -1)]


def normalize_records(strings: Strings, keeps_numbers: bool = True) -> list[Record]:
    return list(
        zip(*(normalize_texts(texts, keeps_numbers) for texts in strings.columns), strict=True)
    )


def _hash_numbers(line: str) -> tuple[Ints, Ints]:
    """Return, for each long word with a digit, the preceding space's offset and a negative key."""
    offsets_and_keys = [
        (match.start(), ~(xxh3_64_intdigest(match[0].encode("utf-8", "surrogatepass")) >> 1))
        for match in _LONG_WORD_WITH_DIGIT.finditer(line)
    ]
    offsets, keys = np.array(offsets_and_keys, np.int64).reshape(-1, 2).T
    return offsets, keys


def _extract_terms(texts: Sequence[str], column: int, keeps_numbers: bool) -> tuple[Ints, Ints]:
    """Return each term's row and key. Keys differ between columns."""
    line = f" {' '.join(texts)} "
    code_points = np.frombuffer(line.encode("utf-32-le", "surrogatepass"), np.uint32)
    keys = code_points[:-2].astype(np.int64)
    for following in code_points[1:-1], code_points[2:]:
        keys <<= _LETTER_BITS
        keys |= following
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), lengths + 1)[:-1]
    is_in_word = code_points[1:-1] != ord(" ")
    offsets, number_keys = _hash_numbers(line if keeps_numbers else "")
    keys = np.append(keys[is_in_word], number_keys)
    keys ^= column * 0x9E3779B97F4A7C15 % 2**63
    return np.append(rows[is_in_word], rows[offsets]), keys


def _count_terms(texts: Sequence[str], column: int, keeps_numbers: bool) -> tuple[Ints, Any]:
    """Return a column's distinct terms, and a sparse (text, term) count matrix."""
    rows, keys = _extract_terms(texts, column, keeps_numbers)
    grams, indices = np.unique(keys, return_inverse=True)
    entries = np.ones(len(rows)), (rows, indices.astype(np.int32))
    return grams, import_scipy_sparse().csr_array(entries, (len(texts), len(grams)))


def _compute_entropy_weights(columns: list[list[str]]) -> Floats:
    """Return each column's entropy as a fraction of the highest."""
    if len(columns) == 1:
        return np.ones(1)
    distributions = [np.fromiter(Counter(texts).values(), float) / len(texts) for texts in columns]
    entropies = np.array([-(fractions * np.log(fractions)).sum() for fractions in distributions])
    return np.asarray(np.maximum(entropies / (entropies.max() or 1), _MIN_ENTROPY_WEIGHT))


def _fit_vocabulary(counts: list[tuple[Ints, Any]], n: int, column_weights: Floats) -> Vocabulary:
    grams = np.concatenate([column_grams for column_grams, _ in counts])
    document_counts = np.concatenate([np.bincount(matrix.indices) for _, matrix in counts])
    shared = np.flatnonzero(document_counts > 1)
    shared = shared[np.argsort(grams[shared])]
    idf = 1 + np.log((1 + n) / (1 + np.append(document_counts[shared], 1)))
    return Vocabulary(grams[shared], idf, column_weights)


def _normalize_rows(matrix: Any, norm: float) -> Any:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    matrix.data *= norm / np.sqrt(np.bincount(rows, matrix.data**2))[rows]
    return matrix


def _build_vectors(counts: list[tuple[Ints, Any]], vocabulary: Vocabulary) -> Any:
    """Build unit rows with columns by ascending frequency. An empty record gets an extra axis."""
    sparse, parts = import_scipy_sparse(), []
    for (grams, matrix), weight in zip(counts, vocabulary.column_weights, strict=True):
        matrix.data *= vocabulary.get_idf(grams)[matrix.indices]
        parts.append(_normalize_rows(matrix, (weight / vocabulary.column_weights.max()) ** 0.5))
    is_blank = np.diff([part.indptr for part in parts]).sum(axis=0) == 0
    vectors = sparse.hstack([*parts, sparse.csr_array(is_blank[:, None], dtype=float)], "csr")
    ranks = np.argsort(np.argsort(np.bincount(vectors.indices), kind="stable")).astype(np.int32)
    vectors = sparse.csr_array(
        (vectors.data, ranks[vectors.indices], vectors.indptr), vectors.shape
    )
    vectors.sort_indices()
    return _normalize_rows(vectors, 1)


def _convert_to_distances(cosines: Floats) -> Floats:
    """Convert in place, flushing the rounding error between identical records to 0."""
    np.subtract(1, cosines, out=cosines)
    cosines[cosines < DISTANCE_TOLERANCE] = 0
    return cosines


@dataclass(eq=False)
class NgramSpace(PairwiseSpace):
    """Row i is `records[record_indices[i]]`, with that row of `vectors`.

    `keeps_numbers` is false only for a model stored without it, where punctuation splits numbers.
    """

    records: list[Record]
    vectors: Any
    vocabulary: Vocabulary
    record_indices: Ints
    keeps_numbers: bool
    max_distance: float = np.inf

    def __post_init__(self) -> None:
        self.n, self.pair_work = len(self.record_indices), 200

    @classmethod
    def from_records(
        cls, records: list[Record], vocabulary: Vocabulary | Floats, keeps_numbers: bool = True
    ) -> Self:
        """`vocabulary` is a fitted one, or positive column weights with which to fit one."""
        record_indices: dict[Record, int] = {}
        indices = np.array(
            [record_indices.setdefault(record, len(record_indices)) for record in records]
        )
        columns = [
            [record[column] for record in record_indices] for column in range(len(records[0]))
        ]
        counts = [
            _count_terms(texts, column, keeps_numbers) for column, texts in enumerate(columns)
        ]
        if not isinstance(vocabulary, Vocabulary):
            vocabulary = _fit_vocabulary(
                counts, len(record_indices), vocabulary * _compute_entropy_weights(columns)
            )
        return cls(
            list(record_indices),
            _build_vectors(counts, vocabulary),
            vocabulary,
            indices,
            keeps_numbers,
        )

    def take_rows(self, rows: Ints) -> Self:
        return replace(self, record_indices=self.record_indices[rows])

    def with_max_distance(self, max_distance: float) -> Self:
        """Distances are at most 1, so a threshold of 1 or more is dropped."""
        return super().with_max_distance(
            max_distance if max_distance < 1 - 4 * DISTANCE_TOLERANCE else np.inf
        )

    def find_first_identical(self) -> Ints:
        return find_first_occurrences(self.record_indices)

    def compute_distances(self, rows: Ints, columns: Ints) -> Floats:
        return _convert_to_distances(
            compute_cosines(self.vectors, self.record_indices[rows], self.record_indices[columns])
        )

    def compute_pair_distances(self, rows: Ints, columns: Ints) -> Floats:
        products = (
            self.vectors[self.record_indices[rows]] * self.vectors[self.record_indices[columns]]
        )
        return _convert_to_distances(products.sum(axis=1))

    def _generate_near_pairs(self, rows: Ints, columns: Ints | None) -> Any:
        min_cosine = 1 - self.max_distance - 2 * DISTANCE_TOLERANCE
        for row_indices, column_indices, cosines in generate_similar_pairs(
            self.vectors, rows, columns, min_cosine
        ):
            yield row_indices, column_indices, self._to_similarities(_convert_to_distances(cosines))

    def build_graph(self) -> GraphSpace:
        return GraphSpace.from_batches(self._generate_near_pairs(self.record_indices, None), self.n)

    def find_nearest_columns(self, rows: Ints, columns: Ints) -> Assignment:
        if self.max_distance == np.inf:
            return super().find_nearest_columns(rows, columns)
        batches = self._generate_near_pairs(self.record_indices[rows], self.record_indices[columns])
        graph = GraphSpace.from_batches(batches, len(rows), len(columns))
        return graph.find_nearest_exemplars(np.arange(len(columns)))
