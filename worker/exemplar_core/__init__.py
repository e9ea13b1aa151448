"""Affinity Propagation numerics. Independent of HTTP, Redis and pydantic.

The names below are plain types, which import quickly. The modules `fit`, `predict` and `warmup` run
the computations, and import Numba.
"""

from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import (
    Candidates,
    Data,
    Edges,
    Groups,
    Items,
    Matrix,
    Points,
    Role,
    Series,
    Strings,
)
from exemplar_core.interface.options import Options, Progress, Variant
from exemplar_core.interface.results import Clustering, Growth, Hierarchy, Model, Prediction

__all__ = [
    "Candidates",
    "Clustering",
    "ClusteringError",
    "Data",
    "Edges",
    "Groups",
    "Growth",
    "Hierarchy",
    "Items",
    "Matrix",
    "Model",
    "Options",
    "Points",
    "Prediction",
    "Progress",
    "Role",
    "Series",
    "Strings",
    "Variant",
]
