"""Splitting an input into subsets of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from exemplar_core.interface.arrays import Ints
from exemplar_core.interface.inputs import Data, Edges, Matrix, Strings
from exemplar_core.runtime.grouping import group_rows


def _split_edges(edges: Edges, members: Sequence[Ints], is_square: bool) -> Iterator[Edges]:
    row_subsets, local_indices = np.full((2, edges.n), -1)
    for subset, rows in enumerate(members):
        row_subsets[rows], local_indices[rows] = subset, np.arange(len(rows))
    edge_subsets = row_subsets[edges.source]
    if is_square:
        edge_subsets = np.where(edge_subsets == row_subsets[edges.target], edge_subsets, -1)
    edge_order, starts = group_rows(edge_subsets, len(members))
    for rows, selected in zip(members, np.split(edge_order, starts[1:-1]), strict=True):
        source, target = local_indices[edges.source[selected]], edges.target[selected]
        target = local_indices[target] if is_square else target
        yield replace(
            edges, source=source, target=target, similarity=edges.similarity[selected], n=len(rows)
        )


def split_data(data: Data, members: Sequence[Ints], is_square: bool = True) -> Iterator[Data]:
    """Yield the data of each disjoint row set in `members`. Unless `is_square`, a matrix keeps all
    its columns and edges keep their targets, as new rows require."""
    if isinstance(data, Edges):
        yield from _split_edges(data, members, is_square)
        return
    for rows in members:
        if isinstance(data, Strings):
            values, *extra_columns = (
                [texts[row] for row in rows.tolist()] for texts in data.columns
            )
            yield replace(data, values=values, further_columns=extra_columns)
        elif isinstance(data, Matrix) and is_square:
            yield replace(data, values=data.values[np.ix_(rows, rows)])
        else:
            yield replace(data, values=data.values[rows])
