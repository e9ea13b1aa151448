"""Quality of `variant: auto` on uploaded files with no other option, as the command sends them."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score, pair_confusion_matrix
from sklearn.preprocessing import scale

from benchmarks.apart import load_febrl_records, run_string_grouper
from benchmarks.harness import format_duration, print_heading, print_row, run_file_job, time_call
from benchmarks.real_inputs import MissingSourceError, skip_if_missing
from tests.support.shared import SHARED

_THRESHOLDS = np.arange(10, 91, 2) / 100


def _load_labeled(name):
    if not (path := SHARED / "data" / f"{name}.csv").exists():
        raise MissingSourceError("its file is read from ../shared/data.")
    table = pd.read_csv(path)
    return table, table.pop("class").to_numpy()


def _time_exemplar(client, table, *request, **parameters):
    return time_call(
        partial(run_file_job, client, table.to_csv(index=False).encode(), *request, **parameters)
    )


def _compute_f1(classes, labels):
    (_, false_positives), (false_negatives, true_positives) = pair_confusion_matrix(classes, labels)
    return 2 * true_positives / (2 * true_positives + false_positives + false_negatives)


def _benchmark_tables(client):
    penguins, species = _load_labeled("misc/penguins")
    measurements = penguins.filter(regex="_(mm|g)$").dropna()
    series = _load_labeled("papers/synthetic-control")
    print_heading("Table", "Clusters", "Adjusted Rand", "Time", "HDBSCAN on standardised numbers")
    for title, (table, classes), request, parameters in (
        ("Wine", _load_labeled("papers/wine"), (None, "auto"), {}),
        ("Penguins' measurements", (measurements, species[measurements.index]), (None, "auto"), {}),
        ("Penguins, with island, sex, year and blanks", (penguins, species), (None, "auto"), {}),
        ("Control charts, `ap` told 6", series, (), {"n_clusters": 6}),
        ("The same with `dtw`", series, ({"metric": "dtw"},), {"n_clusters": 6}),
    ):
        seconds, result = _time_exemplar(client, table, *request, **parameters)
        peer = "" if table.isna().any(axis=None) or parameters else _score_hdbscan(table, classes)
        score = adjusted_rand_score(classes, result["labels"])
        print_row(title, result["n_clusters"], f"{score:.2f}", format_duration(seconds), peer)


def _score_hdbscan(table, classes):
    return f"{adjusted_rand_score(classes, HDBSCAN(copy=True).fit_predict(scale(table))):.2f}"


def _load_person_records():
    people = pd.DataFrame(load_febrl_records()).astype(str)
    name = people.given_name + " " + people.surname
    address = people.street_number + " " + people.address_1 + ", " + people.suburb
    return pd.DataFrame({"name": name, "address": address}), people.rec_id.str.split("-").str[1]


def _benchmark_texts(client, title, table, classes):
    seconds, result = _time_exemplar(client, table, None, "auto")
    auto_cell = (
        f"{_compute_f1(classes, result['labels']):.2f} at {result['parameters']['max_distance']}"
    )
    tuned = [
        _time_exemplar(client, table, {"metric": "ngram"}, max_distance=threshold)[1]["labels"]
        for threshold in _THRESHOLDS
    ]
    joined = table.agg(" ".join, axis=1)
    (_, default_labels), *others = run_string_grouper(joined, [0.8, *1 - _THRESHOLDS])
    cells = []
    for runs in tuned, [labels for _, labels in others]:
        scores = np.array([_compute_f1(classes, labels) for labels in runs])
        cells.append(
            f"{scores.max():.2f} at {_THRESHOLDS[scores.argmax()]}; {(scores >= 0.9).sum()}"
        )
    print_row(
        title,
        auto_cell,
        format_duration(seconds),
        cells[0],
        f"{_compute_f1(classes, default_labels):.2f}",
        cells[1],
    )


def run_suite(service):
    with skip_if_missing("the tables"):
        _benchmark_tables(service.client)
    best_heading = f"Best of {len(_THRESHOLDS)} distances; how many reach 0.9"
    print_heading("Pairwise F1", "`auto`", "Time", best_heading, "string_grouper", "Its best")
    for title, source in (
        ("2,379 company names", partial(_load_labeled, "text/company-names")),
        ("5,000 records of a name and an address", _load_person_records),
    ):
        with skip_if_missing(title):
            _benchmark_texts(service.client, title, *source())
