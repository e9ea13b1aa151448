"""The exact set cover reductions, against integer programming."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from exemplar_core.solver.local_search.incidence import Incidence
from exemplar_core.solver.local_search.reductions import reduce_cover
from tests.core import oracle


def has_dominated_row(sets):
    """Whether any row of a boolean matrix is true wherever some other is."""
    includes = (sets[:, None] >= sets).all(axis=2)
    return includes.sum() > len(sets)


@pytest.mark.parametrize("work_budget", [300, 3000, np.inf])
def test_reductions_preserve_the_minimum_cover_size(work_budget):
    unsolved_count = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        points = rng.random((60, 2 + seed % 4))
        is_edge = cdist(points, points) <= rng.uniform(0.1, 0.2, 60) * points.shape[1]
        by_column, all_rows = sparse.csc_array(is_edge), np.ones(60, bool)
        incidence = Incidence.from_columns(by_column.indptr, by_column.indices, all_rows, all_rows)
        state = reduce_cover(incidence, work_budget, removes_dominated_rows=True)
        residual = is_edge[state.is_live_row][:, state.is_live_column]
        residual_cover_size = oracle.find_min_cover_size(residual) if len(residual) else 0
        assert state.is_chosen.sum() + residual_cover_size == oracle.find_min_cover_size(is_edge)
        # A removed row is covered by a chosen column, or by every column of some live row.
        for row in is_edge[~is_edge[:, state.is_chosen].any(axis=1)]:
            assert (row[state.is_live_column] >= residual).all(axis=1).any()
        if work_budget == np.inf:
            assert not has_dominated_row(residual)
            assert not has_dominated_row(residual.T)
        unsolved_count += len(residual) > 0
    assert unsolved_count >= 2
