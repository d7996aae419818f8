import csv
import random
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from evalq import processes
from evalq.errors import ModelError
from evalq.tasks.tables.definition import TERMINATOR
from evalq.tasks.tables.typed import Fit, with_cells
from evalq.workers.backends.baseline import backend
from evalq.workers.backends.baseline.backend import Baseline
from evalq.workers.backends.baseline.estimators import LEARNERS, Learner
from evalq.workers.backends.baseline.fitting import predict
from tests.needs import shared
from tests.support.data_files import table
from tests.support.scripted import Scripted, freeze, records, scores
from tests.tasks.tables.test_tables import numbers, parity


def fitted(learner, frozen):
    return [record.instance for record in records(with_cells(frozen), Baseline(learner))]


def shots_of(instance):
    return [int(row) for row in re.findall(r"\d+", instance.prompt.partition("\n")[0])]


def independent(name, shots, labels, tests):
    """The same fit from pandas' reading of the file, with scikit-learn's own encoders and search."""
    if name == "majority":
        return [labels.mode()[0]] * len(tests)
    numeric = shots.select_dtypes("number").columns
    words = [each.drop(columns=numeric).fillna("") for each in (shots, tests)]
    values = [each[numeric].to_numpy(float) for each in (shots, tests)]
    if name == "logistic":
        scaler = StandardScaler().fit(values[0])
        values = [np.nan_to_num(scaler.transform(each)) for each in values]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(words[0])
    train, test = (np.hstack([left, one_hot.transform(right)]) for left, right in zip(values, words, strict=True))
    estimator, grid = {
        "xgboost": (
            XGBClassifier(n_jobs=1),
            {"n_estimators": [25], "min_child_weight": [0.01, 1], "colsample_bytree": [0.5, 1]},
        ),
        "logistic": (LogisticRegression(max_iter=10_000), {"C": [10.0**power for power in (*range(-4, 5), 10)]}),
        "random_forest": (RandomForestClassifier(random_state=0), None),
    }[name]
    if grid and labels.value_counts().min() > 3:
        estimator = GridSearchCV(estimator, grid, cv=3)
    classes = LabelEncoder().fit(labels)
    return list(classes.inverse_transform(estimator.fit(train, classes.transform(labels)).predict(test)))


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(
    ("file", "target", "k"), [("titanic", "Survived", 32), ("titanic", "Survived", 6), ("insurance", "region", 32)]
)
def test_a_baseline_equals_an_independent_fit_on_the_same_rows(tmp_path, name, file, target, k):
    path = shared(f"data/benchmarks/unipredict/{file}.csv")
    found = fitted(LEARNERS[name], freeze(*table(tmp_path, path.read_bytes(), target), k, limit=32))
    cells = pd.read_csv(path, dtype={target: str})
    labels = cells.pop(target)
    for block in (found[:16], found[16:]):
        shots, tests = shots_of(block[0]), [int(instance.id) for instance in block]
        expected = independent(name, cells.iloc[shots], labels.iloc[shots], cells.iloc[tests])
        assert [instance.output for instance in block] == expected
        assert [instance.gold for instance in block] == list(labels.iloc[tests])


class Spy:
    def __init__(self, seen):
        self.seen = seen

    def fit(self, rows, classes):
        self.seen.append((rows.tolist(), classes.tolist()))

    def predict(self, rows):
        return [0] * len(rows)


@pytest.mark.parametrize("protocol", ["fast", "paper"])
def test_a_baseline_gets_the_language_models_shots_and_test_rows(tmp_path, protocol):
    frozen = freeze(*table(tmp_path, parity(300), "kind"), 8, protocol, limit=20)
    prompted = [numbers(record.instance.prompt) for record in records(frozen)]
    assert [[*shots_of(each), int(each.id)] for each in fitted(LEARNERS["majority"], frozen)] == prompted


def test_no_test_row_reaches_a_fit_or_its_encoders(tmp_path):
    def fits(rows, name):
        seen = []
        with (tmp_path / name).open("w") as file:
            csv.writer(file).writerows([["size", "colour", "kind"], *rows])
        frozen = freeze(*table(tmp_path, (tmp_path / name).read_text(), "kind", name), 12)
        return seen, {int(each.id) for each in fitted(Learner(lambda: Spy(seen)), frozen)}

    rng = random.Random(0)
    rows = [[rng.choice(["", rng.random()]), rng.choice(["red", "blue", ""]), "ab"[at % 2]] for at in range(300)]
    before, tests = fits(rows, "a.csv")
    after, _ = fits([[1e6, f"new {at}", "a"] if at in tests else row for at, row in enumerate(rows)], "b.csv")
    assert before == after and [len(shots) for shots, _ in before] == [12] * 8


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(
    ("numeric", "shots", "labels", "tests"),
    [
        ([True], [[1.0], [2.0]], "bb", [[5.0]]),
        ([True], [[None], [None], [None]], "abb", [[5.0]]),
        ([True, False], [[1e300, None], [-1e300, "x"], [-1e300, "x"]], "abb", [[-1e300, "x"], [None, "x"]]),
    ],
)
def test_one_class_no_values_and_huge_numbers(name, numeric, shots, labels, tests):
    assert predict(LEARNERS[name], Fit(numeric, shots, labels, tests)) == ["b"] * len(tests)


def test_an_estimator_without_a_seed_gives_the_same_on_every_run(tmp_path):
    frozen = freeze(*table(tmp_path, parity(100), "kind"), 16, limit=32)
    learner = Learner(lambda: RandomForestClassifier(3))
    assert fitted(learner, frozen) == fitted(learner, frozen)


@pytest.mark.slow
def test_several_processes_predict_what_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_POOL_AFTER_SECONDS", -1)

    frozen, pooled = freeze(*table(tmp_path, parity(200), "kind"), 16), Baseline(LEARNERS["xgboost"], pool_size=2)
    with processes.pool(2):
        found = [record.instance for record in records(with_cells(frozen), pooled)]
    assert found == fitted(LEARNERS["xgboost"], frozen)


@pytest.mark.parametrize(("given", "message"), [([0.5], "Give a classifier"), ([], "for each row"), (None, "TypeErr")])
def test_an_estimator_that_gives_no_classes_fails(given, message):
    class Odd(Spy):
        def predict(self, rows):
            return list(given)

    with pytest.raises(ModelError, match=message):
        Baseline(Learner(lambda: Odd([]))).classify([Fit([True], [[1.0], [2.0]], "ab", [[1.0]])])


def test_balanced_accuracy_is_scikit_learns(tmp_path):
    content = "n,kind\n" + "".join(f"{at},{'aaaaaabbc'[at % 9]}\n" for at in range(200))
    model = Scripted(lambda prompt: "ab"[numbers(prompt)[-1] % 9 in (5, 6)] + TERMINATOR)
    found = records(freeze(*table(tmp_path, content, "kind")), model)
    gold, answers = zip(*((each.instance.gold, each.instance.answer) for each in found), strict=True)
    assert scores(found)["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(gold, answers))
    assert scores(found)["balanced_accuracy"] < scores(found)["accuracy"] - 0.1


@pytest.mark.parametrize(("liking", "expected"), [(1, 1), (-1, 0), (0, 0.5)])
def test_ranking_labels_scores_a_model_that_never_writes_one(tmp_path, liking, expected):
    def like(prompt, text):
        return liking * (text == ("even", "odd")[numbers(prompt)[-1] % 2] + TERMINATOR) - 2

    benchmark, sources = table(tmp_path, parity(40), "kind")
    plain, ranked = (
        scores(records(freeze(benchmark, sources, rank_labels=rank), Scripted(like=like))) for rank in (False, True)
    )
    assert ranked.pop("rank_accuracy") == pytest.approx(expected)
    assert ranked == plain and plain["accuracy"] == 0
