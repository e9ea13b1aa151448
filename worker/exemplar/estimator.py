"""The estimator: scikit-learn's conventions around the service's validation and core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted, validate_data

from exemplar import scoring
from exemplar.hosting import get_memory_budget, isolate_runtime
from exemplar.messages import emit_warnings
from exemplar.parameters import build_method
from exemplar.requests import Request, build_request, load_for_fit
from exemplar_core import Clustering, Items, Options, Points, Progress, Series
from exemplar_core.fit import cluster_items, complete_result
from exemplar_core.runtime import memory
from exemplar_jobs.formats.stored_structs import MATRIX_KINDS, InputSchema
from exemplar_jobs.schemas.messages import Message
from exemplar_jobs.validation.input_schema import Method
from exemplar_worker.inputs.loaded_input import LoadedInput
from exemplar_worker.results.model import StoredModel
from exemplar_worker.tasks import Context, predict
from exemplar_worker.tasks.cluster import NO_SCORES


@dataclass
class _Fit:
    """The fitted state used by `predict` and the lazily computed attributes."""

    form: InputSchema
    items: Items
    options: Options
    clustering: Clustering
    model: StoredModel

    @cached_property
    def full_clustering(self) -> Clustering:
        with isolate_runtime(), memory.limit_memory(get_memory_budget()):
            return complete_result(self.items, self.options, self.clustering)

    @cached_property
    def similarities(self) -> Any:
        with isolate_runtime(), memory.limit_memory(get_memory_budget()):
            return scoring.compute_similarities(self.clustering.model, self.items.data)


def _create_progress_printer() -> Progress:
    seen = set()

    def print_stage(stage: str, *_: int | None) -> None:
        if stage not in seen:
            seen.add(stage)
            print(f"[AffinityPropagation] {stage.replace('_', ' ')}")

    return print_stage


def _get_exemplar_rows(rows: Any, job: LoadedInput, items: Items, exemplars: NDArray[Any]) -> Any:
    if sparse.issparse(rows):
        return rows.tocsr()[exemplars]
    if job.table is not None:
        return _safe_indexing(rows if hasattr(rows, "columns") else np.asarray(rows), exemplars)
    if isinstance(items.data, Points | Series):
        return items.data.values[exemplars]
    return np.array(job.get_texts(exemplars), object)


class AffinityPropagation(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Affinity Propagation, with the answer that Exemplar's service gives.

    The first eight parameters are scikit-learn's. The others are the service's, by the same names;
    docs/reference.md describes them, and docs/estimator.md the attributes. None leaves a choice to
    Exemplar.

    Parameters
    ----------
    damping, max_iter, convergence_iter : float, int, int
        By default 0.9, 1,000 and about 20; with `textbook`, 0.9, 1,000 and 100.
    copy : bool
        X is never written to. With False, the fit may refer to it in place of a copy.
    preference : float or array of shape (n_samples,)
        Higher gives more clusters. By default the median similarity between rows that differ.
    affinity : {"euclidean", "precomputed"}
        With "precomputed", X holds similarities. Otherwise `metric` compares its rows.
    verbose : bool
        Print each stage of the fit.
    random_state : int or RandomState
        The seed. None is 0, so that fits repeat.
    variant : str
        The method. "auto" finds the natural groups and their number.
    metric : str
        By default "sqeuclidean" for numbers, "gower" with categories and "levenshtein" for
        strings. With "precomputed", X holds distances.
    n_clusters : int
        Exactly this many clusters. It overrides `preference` and `preference_quantile`.
    """

    def __init__(
        self,
        *,
        damping: float | None = None,
        max_iter: int | None = None,
        convergence_iter: int | None = None,
        copy: bool = True,
        preference: ArrayLike | None = None,
        affinity: str = "euclidean",
        verbose: bool | int = False,
        random_state: int | np.random.RandomState | None = None,
        variant: str = "ap",
        metric: str | None = None,
        scale: str = "none",
        missing: str = "error",
        columns: Sequence[str] | None = None,
        category_columns: Sequence[str] | None = None,
        column_weights: Mapping[str, float] | ArrayLike | None = None,
        preference_quantile: float | None = None,
        n_clusters: int | None = None,
        min_clusters: int | None = None,
        max_clusters: int | None = None,
        min_similarity: float | None = None,
        max_distance: float | None = None,
        outlier_distance: float | None = None,
        objective: str | None = None,
        min_load: float | None = None,
        max_load: float | None = None,
        textbook: bool = False,
        effort: float | None = None,
        certify: bool = False,
        hierarchy: bool = False,
        silhouette_metric: str | None = None,
        n_neighbors: int | None = None,
        radius: float | None = None,
        n_partitions: int | None = None,
        n_landmarks: int | None = None,
        rounds: int | None = None,
        population: int | None = None,
        generations: int | None = None,
        crossover_rate: float | None = None,
        mutation_rate: float | None = None,
        margin: float | None = None,
    ) -> None:
        self.damping = damping
        self.max_iter = max_iter
        self.convergence_iter = convergence_iter
        self.copy = copy
        self.preference = preference
        self.affinity = affinity
        self.verbose = verbose
        self.random_state = random_state
        self.variant = variant
        self.metric = metric
        self.scale = scale
        self.missing = missing
        self.columns = columns
        self.category_columns = category_columns
        self.column_weights = column_weights
        self.preference_quantile = preference_quantile
        self.n_clusters = n_clusters
        self.min_clusters = min_clusters
        self.max_clusters = max_clusters
        self.min_similarity = min_similarity
        self.max_distance = max_distance
        self.outlier_distance = outlier_distance
        self.objective = objective
        self.min_load = min_load
        self.max_load = max_load
        self.textbook = textbook
        self.effort = effort
        self.certify = certify
        self.hierarchy = hierarchy
        self.silhouette_metric = silhouette_metric
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.n_partitions = n_partitions
        self.n_landmarks = n_landmarks
        self.rounds = rounds
        self.population = population
        self.generations = generations
        self.crossover_rate = crossover_rate
        self.mutation_rate = mutation_rate
        self.margin = margin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        input_tags = tags.input_tags
        input_tags.sparse, input_tags.pairwise = True, "precomputed" in (self.affinity, self.metric)
        input_tags.positive_only = self.metric == "precomputed"
        allows_missing = input_tags.pairwise or self.metric in ("gower", "dtw")
        input_tags.allow_nan = allows_missing or self.missing != "error"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        demands: ArrayLike | None = None,
        exemplar_roles: Sequence[str] | None = None,
        must_link: ArrayLike | None = None,
        cannot_link: ArrayLike | None = None,
    ) -> Self:
        """Cluster an array, a sparse matrix, a data frame or a list of strings. `y` is ignored.

        `sample_weight`, `demands` and `exemplar_roles` have a value for each row, and `must_link`
        and `cannot_link` hold pairs of row numbers.
        """
        # The set of fitted attributes depends on the input, so delete those of a previous fit.
        for name in [name for name in vars(self) if name.endswith("_") or name == "_fit"]:
            delattr(self, name)
        row_arguments = {
            "sample_weight": sample_weight,
            "demands": demands,
            "exemplar_roles": exemplar_roles,
            "must_link": must_link,
            "cannot_link": cannot_link,
        }
        with isolate_runtime():
            method = build_method(self)
            job = load_for_fit(self, X, method, row_arguments)
            if type(X) is np.ndarray and X.ndim == 2:
                self.n_features_in_ = X.shape[1]  # scikit-learn's search for names is slow
            else:
                validate_data(self, X, skip_check_array=True)
            parameters: dict[str, Any] = method.parameters | {"variant": method.variant}
            parameters["preference"] = job.arrays.get("preference", parameters.get("preference"))
            items, options = job.to_items(), Options(**parameters)
            progress = _create_progress_printer() if self.verbose else None
            result = cluster_items(items, options, progress, get_memory_budget(), is_brief=True)
        self._fit = _Fit(
            schema := job.spec.schema,
            items,
            options,
            result,
            StoredModel.from_clustering(job, result),
        )
        self.labels_ = result.labels.astype(np.int64)
        self.cluster_centers_indices_ = result.exemplars.astype(np.int64)
        if schema.kind not in MATRIX_KINDS:
            self.cluster_centers_ = _get_exemplar_rows(X, job, items, result.exemplars)
        self.n_iter_, self.converged_ = result.iterations, result.converged
        self.n_clusters_ = len(result.exemplars)
        self.similarities_ = result.similarities.copy()
        self.parameters_ = result.parameters | ({"metric": schema.metric} if schema.metric else {})
        self.approximations_ = dict(result.approximations)
        if result.search is not None:
            self.search_ = [trial._asdict() for trial in result.search]
        if result.hierarchy is not None:
            self.linkage_, self.linkage_exemplars_ = result.hierarchy
        if self.verbose:
            print(
                f"{'Converged' if result.converged else 'Stopped'} after {self.n_iter_} iterations."
            )
        notices = [(note.code, note.parts or note.message) for note in job.spec.warnings]
        emit_warnings([*notices, *result.warnings])
        return self

    @property
    def scores_(self) -> dict[str, float | int | None]:
        """The service's `scores`. The silhouettes and their like are computed on first use."""
        check_is_fitted(self)
        return NO_SCORES | self._fit.full_clustering.scores

    @property
    def clusters_(self) -> dict[str, NDArray[Any]]:
        """A table of the clusters, by column: their sizes, loads, silhouettes and so on."""
        check_is_fitted(self)
        return self._fit.full_clustering.clusters._asdict()

    @property
    def affinity_matrix_(self) -> Any:
        """Every pair's similarity. The fit does without it, so it is computed on first use."""
        check_is_fitted(self)
        return self._fit.similarities

    def _predict_rows(
        self, rows: Any
    ) -> tuple[Request, NDArray[np.int64], list[tuple[str, Message]]]:
        """Return the request built from `rows`, the predicted labels and the warnings."""
        check_is_fitted(self)
        fit = self._fit
        with isolate_runtime(), memory.limit_memory(get_memory_budget()):
            if len(getattr(rows, "shape", ())) == 2 or hasattr(self, "feature_names_in_"):
                has_fixed_width = fit.form.metric != "dtw"
                validate_data(
                    self, rows, reset=False, skip_check_array=True, ensure_2d=has_fixed_width
                )
            request, _ = build_request(self, rows, Method(fit.options.variant, {}, fit.form))
            payloads = request.to_payloads() | {"fitted": b"".join(fit.model.to_payload())}
            outputs = predict.run(Context(b"", payloads, lambda *_: None, get_memory_budget()))
        result = msgspec.json.decode(b"".join(outputs["result"]))
        notices = [
            (note["code"], note.get("parts", note["message"])) for note in result["warnings"]
        ]
        # `fit` has already warned about ignored columns.
        notices = [notice for notice in notices if notice[0] != "columns_ignored"]
        return request, np.array(result["labels"], np.int64), notices

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Each new row's cluster, or -1 beyond the fit's threshold.

        After a precomputed fit, X has a row for each new item and a column for each fitted one.
        """
        _, labels, notices = self._predict_rows(X)
        emit_warnings(notices)
        return labels

    def score(self, X: Any, y: Any = None) -> float:
        """The mean silhouette of the rows in the clusters that `predict` gives them, from -1 to 1.

        Unlike a sum of distances, it does not always favour more clusters.
        """
        request, labels, _ = self._predict_rows(X)
        with isolate_runtime(), memory.limit_memory(get_memory_budget()):
            data = request.load(self._fit.model.vocabularies).to_data()
            return scoring.compute_silhouette(self._fit.clustering, data, labels)
