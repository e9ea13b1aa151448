"""Disjoint sets (union-find), stored as an array of parents."""

from exemplar_core.interface.arrays import Ints
from exemplar_core.runtime.jit import jit_inline_llvm


@jit_inline_llvm
def find_root(parent: Ints, member: int) -> int:
    """Return the root of `member`, with path halving."""
    while parent[member] != member:
        parent[member] = parent[parent[member]]
        member = parent[member]
    return member
