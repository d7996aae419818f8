"""The tables of the `smoke` suite, which need no download: two real ones from scikit-learn."""

from functools import partial
from typing import TYPE_CHECKING

from evalq.tasks.data.sources import Sources, written_whole
from evalq.tasks.tables.benchmark import TableBenchmark

if TYPE_CHECKING:
    from evalq.tasks.tables.prepare import TableFile


def _scikit_learn(name: str, sources: Sources) -> dict[str, "TableFile"]:
    from evalq.tasks.tables.prepare import TableFile

    path = sources.cache / "smoke" / f"{name}.csv"
    if not path.exists():
        from sklearn import datasets

        if name == "iris":
            iris = datasets.load_iris(as_frame=True)
            frame = iris.data.assign(species=iris.target_names[iris.target])
        else:
            diabetes = datasets.load_diabetes(as_frame=True, scaled=False)
            frame = diabetes.data[["age", "bmi", "bp"]].assign(progression=diabetes.target)
        with written_whole(path) as part:
            frame.to_csv(part, index=False)
    return {name: TableFile(path, "species", "classes") if name == "iris" else TableFile(path, "progression", "number")}


def _table(name: str, about: str) -> TableBenchmark:
    return TableBenchmark(f"smoke_{name}", about, partial(_scikit_learn, name), ks=(0, 4), rows=32)


SMOKE_TABLES = (
    _table("iris", "Fisher's iris table, from scikit-learn"),
    _table("diabetes", "three columns of Efron et al.'s diabetes table, from scikit-learn (a numeric target)"),
)
