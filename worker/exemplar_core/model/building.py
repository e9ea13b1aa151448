"""The state that a fit stores, so that new rows are assigned in the same way as its own.

The *anchors* are the fitted rows that new rows are compared with: the exemplars or, for path and
neighbor rules, the rows that paths pass through. A grouped or grown model consists of *parts*, each
of which is a model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exemplar_core.constraints.formulation import list_constraints
from exemplar_core.interface.arrays import Floats, Ints
from exemplar_core.interface.errors import ClusteringError
from exemplar_core.interface.inputs import Data, Edges, Matrix, Points, Series, Strings
from exemplar_core.interface.results import Model
from exemplar_core.jobs.job import Job, Solution
from exemplar_core.preprocessing.encoding import ONE_HOT_COLUMNS, Encoding
from exemplar_core.runtime.memory import require_bytes
from exemplar_core.similarity.ngrams import NgramSpace, Vocabulary, normalize_records
from exemplar_core.similarity.points import PointSpace
from exemplar_core.similarity.series import SeriesSpace
from exemplar_core.similarity.space import Space
from exemplar_core.similarity.strings import StringSpace, normalize_nfc

FORMAT_VERSION = 2
ENCODING_ARRAYS = "fill", "origin", "decimals", "divisor", "categories", "knees", "weights"
NO_GROUP = -1


class Part(NamedTuple):
    model: Model
    labels: Ints  # its clusters' labels in the combined model
    group: int = NO_GROUP


def store_anchors(space: Space, anchors: Ints) -> Model:
    """Return the settings and arrays that store the rows `anchors` of `space`."""
    if isinstance(space, StringSpace):
        return Model({"texts": space.take_rows(anchors).values}, {})
    if isinstance(space, NgramSpace):
        records = [space.records[index] for index in space.record_indices[anchors].tolist()]
        settings = {"records": records, "keeps_numbers": space.keeps_numbers}
        return Model(settings, space.vocabulary._asdict())
    if isinstance(space, SeriesSpace):
        return Model({}, {"series": space.get_nan_padded(anchors)})
    assert isinstance(space, PointSpace)
    return Model({}, {"coordinates": space.values[anchors]})


def build_model(data: Data, job: Job, solution: Solution) -> Model:
    anchors = solution.exemplars if solution.rule == "nearest" else np.arange(len(job.kept))
    anchors = anchors if solution.anchors is None else solution.anchors
    first, threshold = job.first_candidate or 0, job.options.similarity_threshold
    if (distance := job.options.outlier_distance) is not None:
        threshold = -distance if threshold is None else max(threshold, -distance)
    settings: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "n": job.n_input - first,
        "rule": solution.rule,
        "min_similarity": threshold,
        **solution.parameters,
    }
    if constraints := list_constraints(job):
        settings["rules_not_applied"] = constraints
    arrays = {
        "exemplars": job.kept[solution.exemplars] - first,
        "anchors": job.kept[anchors] - first,
        **solution.arrays,
    }
    if isinstance(data, Matrix | Edges):
        return Model(settings, arrays)
    if isinstance(data, Points):
        settings["missing"] = data.missing
        arrays |= {name: getattr(job.encoding, name) for name in ENCODING_ARRAYS}
    if job.features is not None and job.features.dtype == np.float32:
        stored = Model(
            {}, {"features": job.features[anchors]}
        )  # half the size of their coordinates
    else:
        stored = store_anchors(job.pairwise or job.unthresholded, anchors)
    return Model(settings | {"metric": data.metric} | stored.settings, arrays | stored.arrays)


def _load_encoding(model: Model) -> Encoding:
    width = len(model.arrays["fill"])
    arrays = {"knees": np.zeros(width), "weights": np.ones(width)} | model.arrays  # for version 1
    fields: dict[str, Any] = {name: arrays[name] for name in ENCODING_ARRAYS}
    return Encoding(model.settings["metric"], model.settings["missing"], **fields)


def _load_coordinates(model: Model, encoding: Encoding) -> Floats:
    if "features" in model.arrays:
        return encoding.compute_coordinates(model.arrays["features"])
    # Version 1 held Gower's coordinates without their weights.
    lacks_weights = encoding.metric_spec.accepts_mixed_columns and model.settings["version"] == 1
    stored = model.arrays["coordinates"]
    return encoding.compute_coordinates(stored) if lacks_weights else stored


def get_categories(model: Model, column: int) -> set[float]:
    """Return the category codes that the anchors or imputation use in `column` (Gower's metric)."""
    encoding = _load_encoding(model)
    return {
        *_load_coordinates(model, encoding)[:, 2 * column].tolist(),
        *encoding.fill[column : column + (encoding.missing == "mean")].tolist(),
    }


def check_width(actual: int, expected: int, unit: str) -> None:
    if actual != expected:
        message = f"Each new row needs {expected} {unit}, as in the fit, and these have {actual}."
        raise ClusteringError("invalid_input", message)


def _pad_rows(rows: Floats, width: int) -> Floats:
    return np.pad(rows, [(0, 0), (0, width - rows.shape[1])], constant_values=np.nan)


def build_joint_space(model: Model, data: Points | Series | Strings) -> tuple[Ints, Space]:
    """Return the kept new rows' indices, and a space of those rows followed by the anchors."""
    settings, arrays, all_rows = model.settings, model.arrays, np.arange(len(data.values))
    if isinstance(data, Series):
        width = max(data.values.shape[1], arrays["series"].shape[1])
        blocks = [_pad_rows(rows, width) for rows in (data.values, arrays["series"])]
        return all_rows, SeriesSpace.from_rows(np.concatenate(blocks))
    if isinstance(data, Strings) and "records" in settings:
        vocabulary = Vocabulary(*(arrays[name] for name in Vocabulary._fields))
        check_width(len(data.columns), len(vocabulary.column_weights), "columns of text")
        keeps_numbers = bool(settings.get("keeps_numbers"))
        records = [*normalize_records(data, keeps_numbers), *map(tuple, settings["records"])]
        return all_rows, NgramSpace.from_records(records, vocabulary, keeps_numbers)
    if isinstance(data, Strings):
        return all_rows, StringSpace(
            normalize_nfc([*data.values, *settings["texts"]]), settings["metric"]
        )
    encoding = _load_encoding(model)
    check_width(data.values.shape[1], len(encoding.fill), "columns")
    kept = encoding.select_rows(data)
    new_rows = encoding.compute_coordinates(encoding.compute_features(data.values[kept]))
    blocks = [new_rows, _load_coordinates(model, encoding)]
    return kept, PointSpace(np.concatenate(blocks), encoding.metric)


def build_nearest_model(model: Model, space: Space, anchors: Ints, exemplars: Ints) -> Model:
    """Return a model with `model`'s metric and encoding that assigns to the nearest of `anchors`.

    `anchors` index `space`, and `exemplars` are their row numbers in the model.
    """
    stored, arrays = store_anchors(space, anchors), {"exemplars": exemplars, "anchors": exemplars}
    if isinstance(space, PointSpace):
        encoding = _load_encoding(model)
        arrays |= {name: getattr(encoding, name) for name in ENCODING_ARRAYS}
    settings = model.settings | stored.settings | {"version": FORMAT_VERSION, "rule": "nearest"}
    return Model(settings, arrays | stored.arrays)


def add_new_categories(model: Model, points: Points) -> Model:
    """Return `model` with a one-hot column for each new category, to keep those distinct."""
    encoding = _load_encoding(model)
    if encoding.metric_spec.accepts_mixed_columns or not (known := encoding.categories).any():
        return model
    codes = np.where(known > 0, np.fmax.reduce(points.values, initial=-1), -1).astype(np.int64)
    if not (added := np.maximum(codes + 1 - known, 0)).any():
        return model
    if encoding.metric == "correlation":
        message = "A new category would change every correlation. Fit all the rows again."
        raise ClusteringError("invalid_input", message)
    stored = model.arrays["coordinates"]
    require_bytes(len(stored) * int(added.sum()) * 32, ONE_HOT_COLUMNS)
    indices = np.repeat(np.maximum(known, 1).cumsum(), added)
    widened = {"categories": known + added, "coordinates": np.insert(stored, indices, 0, axis=1)}
    return Model(model.settings, model.arrays | widened)


def renumber_rows(model: Model, rows: Ints, n: int) -> Model:
    """Renumber the exemplars and anchors of a model fitted on the subset `rows` of `n` rows."""
    renumbered = {name: rows[model.arrays[name]] for name in ("exemplars", "anchors")}
    return Model(model.settings | {"n": n}, model.arrays | renumbered)


def combine_parts(parts: Sequence[Part], exemplars: Ints, n: int) -> Model:
    """Combine `parts` into one model, prefixing each array's name with its part's index."""
    arrays = {"exemplars": exemplars}
    for index, (model, labels, _) in enumerate(parts):
        part_arrays = model.arrays | {"whole_labels": labels}
        arrays |= {f"{index}.{name}": array for name, array in part_arrays.items()}
    part_settings = [model.settings | {"group": group} for model, _, group in parts]
    return Model({"version": FORMAT_VERSION, "n": n, "parts": part_settings}, arrays)


def split_parts(model: Model) -> list[Part]:
    if "parts" not in model.settings:
        return [Part(model, np.arange(len(model.arrays["exemplars"])))]
    arrays: list[dict[str, NDArray[Any]]] = [{} for _ in model.settings["parts"]]
    for key, array in model.arrays.items():
        if index := key.rpartition(".")[0]:
            arrays[int(index)][key.rpartition(".")[2]] = array
    return [
        Part(Model(settings, part_arrays), part_arrays["whole_labels"], settings["group"])
        for settings, part_arrays in zip(model.settings["parts"], arrays, strict=True)
    ]
