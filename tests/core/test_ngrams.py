import math
from collections import Counter

import numpy as np
import pytest

from exemplar_core import Model, Strings
from exemplar_core.growth import grow_model
from exemplar_core.predict import predict_labels
from exemplar_core.similarity import sparse_pairs
from exemplar_core.similarity.text_normalization import normalize_texts
from tests.core.samples import build_space, canonicalize_labels, run_fit


def generate_words(rng, n, letters="abcdefg"):
    return ["".join(rng.choice(list(letters), rng.integers(2, 7))) for _ in range(n)]


def generate_phrases(seed, n):
    rng = np.random.default_rng(seed)
    vocabulary = generate_words(rng, 30)
    return [" ".join(rng.choice(vocabulary, rng.integers(0, 4))) for _ in range(n)]


def compute_naive_distances(columns, weights):
    """Compute the documented n-gram distance, for texts that are already normalized."""
    records = list(zip(*([tuple(sorted(t.split())) for t in c] for c in columns), strict=True))
    distinct, vectors = set(records), [{} for _ in records]

    def count_trigrams(text):
        return Counter(
            f" {word} "[index : index + 3] for word in text for index in range(len(word))
        )

    def compute_entropy(column):
        frequencies = np.array(list(Counter(r[column] for r in distinct).values())) / len(distinct)
        return -(frequencies * np.log(frequencies)).sum()

    for column, weight in enumerate(weights):
        weight *= max(compute_entropy(column) / max(map(compute_entropy, range(len(weights)))), 0.1)
        document_counts = Counter(
            trigram for record in distinct for trigram in count_trigrams(record[column])
        )
        for record, vector in zip(records, vectors, strict=True):
            tf_idf = {
                trigram: count
                * (1 + math.log((1 + len(distinct)) / (1 + document_counts[trigram])))
                for trigram, count in count_trigrams(record[column]).items()
            }
            length = math.hypot(*tf_idf.values())
            vector |= {
                (column, trigram): weight**0.5 * value / length for trigram, value in tf_idf.items()
            }
    vectors = [vector or {"blank": 1} for vector in vectors]
    products = np.array(
        [[sum(v * b.get(k, 0) for k, v in a.items()) for b in vectors] for a in vectors]
    )
    return 1 - products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def generate_records(seed, column_count, n=70):
    columns = [generate_phrases(seed + 100 * column, n) for column in range(column_count)]
    weights = np.arange(1.0, column_count + 1)
    return Strings(columns[0], "ngram", columns[1:], weights), compute_naive_distances(
        columns, weights
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ["DSM IP ASSETS B.V.", "dsm ip assets b. v", "BV, DSM-IP Assets", "* DSM IP\tAssets B V"],
        ["Société Générale", "SOCIETE GENERALE", "Socie\u0301te\u0301  Ge\u0301ne\u0301rale"],
        ["Łódź Straße", "LODZ STRASSE", "\uff2codz Stra\u00adsse"],
        ["O'Brien\nLtd", "O\u2019BRIEN (LTD.)", "obrien_ltd"],
        ["Store #12", "store#12", "# 12 Store", "STORE 12"],
        ["C# developer", "Developer (c#)"],
    ],
)
def test_spellings_normalize_to_the_same_words(spellings):
    assert len(set(normalize_texts(spellings))) == 1


def test_normalization_keeps_distinct_texts_distinct():
    texts = ["C++", "C#", "C", "किला", "काला", "東京", "京都", "1 2", "12", "", "🙂"]
    assert len(set(normalize_texts(texts))) == len(texts)


@pytest.mark.parametrize(("seed", "column_count"), [(0, 1), (1, 2), (2, 3)])
def test_distances_match_the_documented_formula(seed, column_count):
    data, expected = generate_records(seed, column_count)
    space, rows = build_space(data, variant="landmark"), np.arange(len(expected))
    assert -space.compute_similarities(rows, rows) == pytest.approx(expected, abs=1e-12)
    assert -space.compute_similarities(rows[:5], rows) == pytest.approx(expected[:5], abs=1e-12)
    assert -space.compute_pair_similarities(rows, rows[::-1]) == pytest.approx(
        expected[rows, rows[::-1]], abs=1e-12
    )


@pytest.mark.parametrize("limit", [0, 0.05, 0.2, 0.5, 0.8, 0.97])
@pytest.mark.parametrize("column_count", [1, 2])
def test_no_pair_within_the_threshold_is_missed(limit, column_count, monkeypatch):
    for name, size in {"_INDEX_SIZE": 32, "_QUERY_BATCH_SIZE": 16, "_INITIAL_CAPACITY": 4}.items():
        monkeypatch.setattr(sparse_pairs, name, size)
    data, expected = generate_records(3, column_count, 100)
    space, rows = build_space(data, max_distance=limit), np.arange(len(expected))
    is_near = expected <= limit + 1e-12
    linked = np.isfinite(space.to_solvable().compute_similarities(rows, rows))
    assert (linked == (is_near & (rows[:, None] != rows))).all()
    nearest = np.where(is_near, expected, np.inf)[:60, 60:].min(axis=1)
    actual = -space.find_nearest_columns(rows[:60], rows[60:]).similarities
    assert np.nan_to_num(actual, nan=np.inf) == pytest.approx(nearest, abs=1e-12)


def generate_misspellings(seed, name_count, copies):
    rng = np.random.default_rng(seed)
    letters = "abcdefghiklmnoprstuvz"
    names = [" ".join(generate_words(rng, 4, letters)) for _ in range(name_count)]
    spelled = [list(name) for name in names for _ in range(copies)]
    for text in spelled:
        text[rng.integers(len(text))] = rng.choice(list(letters))
    return [f"{''.join(text)} Ltd" for text in spelled], np.repeat(np.arange(name_count), copies)


@pytest.mark.parametrize(("name_count", "copies"), [(8, 30), (300, 3)])
def test_auto_reports_a_threshold_that_reproduces_the_result(name_count, copies):
    texts, names = generate_misspellings(0, name_count, copies)
    result = run_fit(Strings(texts, "ngram"), true_labels=names, variant="auto")
    limit = result.parameters["max_distance"]
    assert result.scores["adjusted_rand"] > 0.9
    assert result.similarities.min() >= -limit
    assert canonicalize_labels(
        run_fit(Strings(texts, "ngram"), max_distance=limit).labels
    ) == canonicalize_labels(result.labels)
    prediction = predict_labels(result.model, Strings([*texts, "qqqq xxxx"]))
    assert prediction.similarities[:-1] == pytest.approx(result.similarities)
    assert prediction.labels[-1] == -1


def test_auto_leaves_different_names_apart():
    texts, _ = generate_misspellings(1, 400, 1)
    assert len(run_fit(Strings(texts, "ngram"), variant="auto").exemplars) == 400


@pytest.mark.parametrize("options", [{"max_distance": 0.3}, {"n_clusters": 2}])
def test_the_commonest_spelling_is_the_exemplar(options):
    texts = ["* ACME N.V", "Acme N.V.", "Zenith", "Acme N.V."]
    assert run_fit(Strings(texts, "ngram"), **options).exemplars.tolist() == [1, 2]


def test_outlier_distance_may_exceed_every_pair_distance():
    result = run_fit(
        Strings(["acme", "acmes", "zenith"], "ngram"), outlier_distance=3, n_clusters=1
    )
    assert result.labels.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "texts",
    [
        ["Cable 1.5 m", "Cable 5.1 m", "Cable 1,5 m", "Cable 15 m"],
        ["Lens -2.5", "Lens 2.5", "Lens +2.5", "Lens -.25", "Lens .25", "Lens 25"],
        ["10.0.1.2", "10.0.2.1", "10.0.1.0", "10.1.0.0"],
        ["Order 1000100", "Order 1001000"],
        ["2024-01-02", "2024-02-01", "Gate 1/2", "Gate 2/1", "At 10:12", "At 12:10"],
        ["Refund -$5", "Refund $5"],
    ],
)
def test_texts_with_different_numbers_are_not_identical(texts):
    assert canonicalize_labels(run_fit(Strings(texts, "ngram"), max_distance=0).labels) == [
        *range(len(texts))
    ]


@pytest.mark.parametrize(
    "texts",
    [
        ["Lens -2.5", "LENS (\N{MINUS SIGN}2.5)", "\N{EN DASH}2.5, lens."],
        ["Type A-12", "type a - 12", "Type A 12.", "12, type A"],
    ],
)
def test_punctuation_around_a_number_is_ignored(texts):
    assert len(set(normalize_texts(texts))) == 1


def test_predict_keeps_numbers_whole():
    model = run_fit(Strings(["Cable 1.5 m", "Cable 5.1 m"], "ngram"), max_distance=0).model
    new_texts = Strings(["cable, 5.1 M", "cable 1.5 m", "cable -1.5 m"], "ngram")
    assert predict_labels(model, new_texts).labels.tolist() == [1, 0, -1]


def test_a_model_stored_with_split_numbers_predicts_as_before():
    """The model and the expected values are those of release 3625b5c."""
    settings = {"version": 2, "n": 3, "rule": "nearest", "min_similarity": -0.5, "metric": "ngram"}
    arrays = {
        "exemplars": np.array([0, 2]),
        "anchors": np.array([0, 2]),
        "grams": np.empty(0, np.int64),
        "rarities": np.array([1.4054651081081644]),
        "column_weights": np.ones(1),
    }
    model = Model(settings | {"records": [["1 25 a"], ["1000 b"]]}, arrays)
    new_texts = Strings(["25.1 a", "b 1000", "a 1.255", "b 10000"], "ngram")
    for stored_model in model, grow_model(model, Strings(["other"], "ngram")).model:
        prediction = predict_labels(stored_model, new_texts)
        assert prediction.labels.tolist() == [0, 1, 0, 1]
        assert prediction.similarities == pytest.approx([0, 0, -0.3291796068, -0.0513167019])
