"""Selecting and applying one round's moves: adding, dropping and swapping exemplars."""

from typing import NamedTuple

import numpy as np

from exemplar_core.interface.arrays import Bools, Floats, Ints
from exemplar_core.runtime.jit import index, jit_inline_llvm, jit_internal
from exemplar_core.solver.local_search.exemplar_set import (
    ANY_COUNT,
    NO_INDEX,
    ExemplarSet,
    close_exemplar,
    open_exemplar,
)
from exemplar_core.solver.local_search.gains import Gains, compute_gains
from exemplar_core.solver.panels import count_panels, get_panel_width
from exemplar_core.solver.problem import ProblemArrays

_MANY_EXEMPLARS, _SAVINGS_SAMPLE = 2048, 8


class RemovalCandidates(NamedTuple):
    """The exemplars that a round may close, by descending saving, and their initial savings."""

    exemplars: Ints
    savings: Floats


class Search(NamedTuple):
    arrays: ProblemArrays
    chosen: ExemplarSet
    gains: Gains
    target: int  # the number of exemplars, or ANY_COUNT
    was_truncated: Bools  # [whether a descent reached its round limit]
    stale_count: Ints  # [the number of `panels` whose gains the threads are computing]
    panels: Ints  # this and the following fields are scratch
    keys: Floats
    is_marked: Bools
    closable: Ints


@jit_inline_llvm
def _find_best_move(
    search: Search, panel: int, removal: int, is_recentering: bool
) -> tuple[float, int, int]:
    """Return (gain, column to open, exemplar to close or -1). `removal` is cheapest to close."""
    chosen, gains, width = search.chosen, search.gains, get_panel_width(search.arrays)
    is_growing = chosen.size[0] < search.target
    best, opened, closed = -np.inf, NO_INDEX, NO_INDEX
    for column in range(panel * width, (panel + 1) * width):
        gain, partner = gains.add_gain[column], NO_INDEX
        if search.target != ANY_COUNT and not is_growing:
            gain, partner = (
                gain + chosen.saving[removal] if removal != NO_INDEX else -np.inf,
                removal,
            )
        if not is_growing and gains.swap_gain[column] > gain:
            gain, partner = gains.swap_gain[column], gains.partner[column]
        if is_recentering:
            partner = chosen.nearest[column]
            gain = gains.swap_gain[column] if gains.partner[column] == partner else -np.inf
        if gain > best and chosen.position[column] == NO_INDEX:
            best, opened, closed = gain, column, partner
    return best, opened, closed


@jit_internal
def list_closable(search: Search) -> int:
    """Fill `closable` with the exemplars that a round may close outside a local swap, and return
    their count. With many exemplars, sorting them all would dominate the round."""
    chosen, threshold, size = search.chosen, -np.inf, search.chosen.size[0]
    if size > _MANY_EXEMPLARS and search.target == ANY_COUNT:
        threshold = 0.0
    elif size > _MANY_EXEMPLARS and size < search.target:
        return 0
    elif size > _MANY_EXEMPLARS and size == search.target:
        # About size / sample size exemplars exceed the sample's maximum.
        for exemplar in chosen.exemplars[: size : size // _SAVINGS_SAMPLE]:
            if not chosen.is_forced[exemplar]:
                threshold = max(threshold, chosen.saving[exemplar])
    count = 0
    for exemplar in chosen.exemplars[:size]:
        search.closable[count] = exemplar
        count += chosen.saving[exemplar] >= threshold
    return count


@jit_internal
def drop_exemplars(search: Search, removals: RemovalCandidates, tolerance: float) -> int:
    """Close exemplars with a positive saving, or half the excess over `target`. Return how many."""
    arrays, chosen, (by_saving, savings) = search.arrays, search.chosen, removals
    max_drops = (
        len(by_saving) if search.target == ANY_COUNT else (chosen.size[0] - search.target + 1) // 2
    )
    dropped = 0
    for cursor in range(len(by_saving)):
        exemplar = by_saving[cursor]
        if dropped >= max_drops or chosen.size[0] == 1:
            break
        # One whose saving has just fallen may no longer be among the cheapest.
        threshold = tolerance if search.target == ANY_COUNT else savings[cursor] - tolerance
        if search.target == ANY_COUNT and arrays.weights[exemplar] == 0 == chosen.cost[exemplar]:
            threshold = 0.0  # an unused exemplar closes even at zero gain
        if not chosen.is_forced[exemplar] and chosen.saving[exemplar] >= threshold:
            close_exemplar(arrays, chosen, index(exemplar))
            dropped += 1
    return dropped


@jit_inline_llvm
def _find_next_removal(
    chosen: ExemplarSet, removals: RemovalCandidates, cursor: int
) -> tuple[int, int]:
    """Return (index, exemplar) of the first open, unforced entry of `removals` from `cursor`.

    Entries whose saving fell below the next one's are skipped, as they would block the rest.
    """
    exemplars, savings = removals
    while cursor < len(exemplars):
        removal = exemplars[cursor]
        is_outranked = cursor + 1 < len(exemplars) and chosen.saving[removal] < savings[cursor + 1]
        if (
            chosen.position[removal] != NO_INDEX
            and not chosen.is_forced[removal]
            and not is_outranked
        ):
            return cursor, index(removal)
        cursor += 1
    return cursor, NO_INDEX


@jit_internal
def list_moves(
    search: Search, removals: RemovalCandidates, tolerance: float, is_recentering: bool
) -> int:
    """Fill `panels` with those that have an improving move, and `keys` with the negated gains."""
    _, removal = _find_next_removal(search.chosen, removals, 0)
    threshold, count = -np.inf if search.chosen.size[0] < search.target else tolerance, 0
    for panel in range(count_panels(search.arrays)):
        gain, _, _ = _find_best_move(search, panel, removal, is_recentering)
        if gain > threshold:
            search.panels[count], search.keys[count] = panel, -gain
            count += 1
    return count


@jit_internal
def apply_moves(
    search: Search, order: Ints, removals: RemovalCandidates, tolerance: float, is_recentering: bool
) -> int:
    """Apply each listed panel's best move, in `order`, if it still improves. Return the count."""
    arrays, chosen, gains, is_new = search.arrays, search.chosen, search.gains, search.is_marked
    was_growing, cursor, move_count = chosen.size[0] < search.target, 0, 0
    for position in order:
        panel = search.panels[position]
        cursor, removal = _find_next_removal(chosen, removals, cursor)
        gain, column, _ = _find_best_move(search, panel, removal, is_recentering)
        if column == NO_INDEX or (was_growing and chosen.size[0] == search.target):
            continue
        if arrays.is_sparse and not was_growing and gain <= tolerance:
            continue  # a better move has already closed the exemplar that it needed
        if move_count and chosen.nearest[column] != NO_INDEX and is_new[chosen.nearest[column]]:
            continue  # a better move just changed this cluster; retry next round
        compute_gains(arrays, chosen, gains, panel, 0)
        gain, column, partner = _find_best_move(search, panel, removal, is_recentering)
        # Below `target`, a candidate that has lost half its gain is deferred to the next round.
        threshold = (
            -search.keys[position] - abs(search.keys[position]) / 2 if was_growing else tolerance
        )
        if column != NO_INDEX and (
            gain > threshold or (was_growing and (gain == threshold or not move_count))
        ):
            open_exemplar(arrays, chosen, column)
            if partner != NO_INDEX:
                close_exemplar(arrays, chosen, partner)
            is_new[column] = True
            move_count += 1
    is_new[:] = False
    return move_count
