"""The refinement loop of every solver that cannot search all pairs at once."""

from typing import NamedTuple, Protocol

from exemplar_core.interface.monitor import Monitor


class Comparison(NamedTuple):
    """How a round's candidate solution compares with the best so far."""

    is_accepted: bool
    stall: float  # added to the stall count: 1 for a round without progress, inf to stop at once
    resets_stalls: bool = False


class CandidateGenerator[S](Protocol):
    """Produces and judges candidate solutions of type `S`."""

    def generate_candidate(self, best: S, round_index: int) -> S:
        """Search a restricted problem around `best`, and evaluate the result on all rows."""

    def compare_candidate(self, candidate: S, best: S) -> Comparison: ...


def refine_in_rounds[S](
    generator: CandidateGenerator[S], best: S, max_rounds: int, max_stalls: float, monitor: Monitor
) -> S:
    """Improve `best` until the stall count reaches `max_stalls`, or for `max_rounds`."""
    stall_count = 0.0
    for round_index in range(max_rounds):
        candidate = generator.generate_candidate(best, round_index)
        comparison = generator.compare_candidate(candidate, best)
        best = candidate if comparison.is_accepted else best
        stall_count = 0 if comparison.resets_stalls else stall_count + comparison.stall
        if stall_count >= max_stalls:
            return best
    monitor.record_approximation("round_limit")
    return best
