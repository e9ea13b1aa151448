"""Exemplar as a scikit-learn estimator, in the caller's own process. See docs/estimator.md."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError(
        "Exemplar's estimator needs scikit-learn. Install it, or install Exemplar with its extra "
        "`sklearn`, as in exemplar[sklearn].",
        name="sklearn",
    )

from exemplar.estimator import AffinityPropagation

__all__ = ["AffinityPropagation"]
