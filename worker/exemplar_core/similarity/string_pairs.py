"""Candidate pairs of near texts, filtered by length and two 64-bit signatures.

Numbering the repeats of each character turns a text into a set, and near texts have a small
symmetric difference. A signature flips one hashed bit per member, so the Hamming distance of two
signatures is a lower bound on that difference. The second signature does the same for bigrams, with
padding at each end (Ukkonen 1992).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, kernel
from exemplar_core.runtime.simd import count_bits, count_trailing_zeros

# Maps two lengths and a distance to upper bounds on the character and bigram differences of two
# texts within that distance. Negative if the lengths alone exclude the pair.
DifferenceBounds = Callable[[Ints, Ints, float], tuple[Floats, Floats]]

_SIGNATURE_BITS = 64
_PADDING = 0x110000  # past the last code point
# Repeats are counted by hash. A collision merges two letters, which only makes texts more alike.
_COUNTER_COUNT = 4096
# Winkler's bonus for a common prefix of four characters leaves this fraction of Jaro's distance.
_MIN_JARO_FRACTION = 0.6


def compute_edit_bounds(length: Ints, other_length: Ints, distance: float) -> tuple[Floats, Floats]:
    """An edit removes at most one character and two bigrams from each text."""
    edits, gap = np.floor(distance), np.abs(length - other_length)
    return np.where(gap <= edits, 2 * edits - gap, -1), 4 * edits - gap


def compute_jaro_winkler_bounds(
    length: Ints, other_length: Ints, distance: float
) -> tuple[Floats, Floats]:
    """With m matches, Jaro's similarity is at most (m / length + m / other_length + 1) / 3."""
    jaro = 1 - distance / _MIN_JARO_FRACTION
    matches = np.ceil(
        (3 * jaro - 1) * length * other_length / np.maximum(length + other_length, 1) - 1e-6
    )
    letters = np.where(
        matches <= np.minimum(length, other_length), length + other_length - 2 * matches, -1
    )
    return letters, np.full(letters.shape, np.inf)


@jit_inline_llvm
def _hash_integer(number: int) -> int:
    mixed = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return index(mixed >> np.uint64(40))


@jit_inline_llvm
def _get_counter_index(text: Ints, position: int, is_bigram: int) -> int:
    letter = index(text[position]) if position < len(text) else _PADDING
    previous = index(text[position - 1]) if position else _PADDING
    return _hash_integer(is_bigram * (previous << 21) + letter) % _COUNTER_COUNT


@kernel
def _fill_signatures(letters: Ints, ends: Ints, repeats: Ints, signatures: Ints) -> None:
    """Fill signatures[(characters, bigrams), text]. `repeats` is 0 on entry and on exit."""
    for row in range(len(ends)):
        text = letters[ends[row - 1] if row else 0 : ends[row]]
        for is_bigram in range(2):
            signature = 0
            for position in range(len(text) + is_bigram):
                counter = _get_counter_index(text, position, is_bigram)
                repeats[counter] += 1
                signature ^= 1 << (
                    _hash_integer(repeats[counter] * _COUNTER_COUNT + counter) % _SIGNATURE_BITS
                )
            for position in range(len(text) + is_bigram):
                repeats[_get_counter_index(text, position, is_bigram)] = 0
            signatures[is_bigram, row] = signature


@kernel
def _list_candidate_pairs(
    signatures: Ints, rows: Ints, columns: Ints, max_differences: Ints, pairs: Ints
) -> int:
    """List the pairs with row < column whose signatures differ in at most `max_differences` bits.

    Return their count, or -1 if they do not fit in `pairs`. `rows` and `columns` are the boundaries
    of runs of equal length, and `max_differences` is [signature, row run, column run].
    """
    count, letters, bigrams = 0, signatures[0], signatures[1]
    for run in range(len(rows) - 1):
        for other_run in range(len(columns) - 1):
            max_letter_bits, max_bigram_bits = (
                max_differences[0, run, other_run],
                max_differences[1, run, other_run],
            )
            for row in range(rows[run], rows[run + 1] if max_letter_bits >= 0 else 0):
                row_letters, row_bigrams, end = letters[row], bigrams[row], columns[other_run + 1]
                for first in range(max(columns[other_run], row + 1), end, _SIGNATURE_BITS):
                    column_letters, column_bigrams, candidate_mask = (
                        letters[first:],
                        bigrams[first:],
                        0,
                    )
                    for position in range(min(_SIGNATURE_BITS, end - first)):
                        is_candidate = (
                            count_bits(row_letters ^ column_letters[position]) <= max_letter_bits
                        )
                        is_candidate &= (
                            count_bits(row_bigrams ^ column_bigrams[position]) <= max_bigram_bits
                        )
                        candidate_mask |= index(is_candidate) << position
                    while candidate_mask:
                        if count == pairs.shape[1]:
                            return -1
                        pairs[0, count], pairs[1, count] = (
                            row,
                            first + count_trailing_zeros(candidate_mask),
                        )
                        candidate_mask &= candidate_mask - 1
                        count += 1
    return count


class Signatures(NamedTuple):
    """Signatures of texts sorted by length."""

    lengths: Ints
    bits: Ints
    run_starts: Ints  # indices at which the length increases

    @classmethod
    def from_texts(cls, texts: list[str]) -> Signatures:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        letters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        bits = np.empty((2, len(texts)), np.int64)
        _fill_signatures(letters, np.cumsum(lengths), np.zeros(_COUNTER_COUNT, np.int64), bits)
        return cls(lengths, bits, 1 + np.flatnonzero(np.diff(lengths)))

    def _get_run_boundaries(self, texts: slice) -> Ints:
        stop = min(texts.stop, len(self.lengths))
        first, last = self.run_starts.searchsorted([texts.start + 1, stop])
        return np.concatenate([[texts.start], self.run_starts[first:last], [stop]])

    def find_candidate_pairs(
        self,
        rows: slice,
        columns: slice,
        compute_bounds: DifferenceBounds,
        distance: float,
        max_pairs: int,
    ) -> Ints | None:
        """Return pairs (2, m), row < column, that may be within `distance`. None if too many."""
        runs, other_runs = self._get_run_boundaries(rows), self._get_run_boundaries(columns)
        lengths = self.lengths[runs[:-1], None], self.lengths[other_runs[:-1]]
        max_differences = np.clip(compute_bounds(*lengths, distance), -1, _SIGNATURE_BITS).astype(
            np.int64
        )
        pairs = np.empty((2, max_pairs), np.int32)
        count = _list_candidate_pairs(self.bits, runs, other_runs, max_differences, pairs)
        return pairs[:, :count] if count >= 0 else None
