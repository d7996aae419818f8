"""The `smoke` suite, which needs no download: two real tables from scikit-learn, and a sample of each text shape.

The text samples are model-written. They show that a run works, and say little about a model.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from evalq.tasks.data.sources import Sources, written_whole
from evalq.tasks.data.splits import SampleSplit
from evalq.tasks.tables.benchmark import TableBenchmark
from evalq.tasks.text.benchmark import Style, TextBenchmark
from evalq.tasks.text.endings import HELLASWAG
from evalq.tasks.text.lambada import LAMBADA
from evalq.tasks.text.ptb import PTB
from evalq.tasks.text.qa import NQ
from evalq.tasks.text.wmt import translation

if TYPE_CHECKING:
    from evalq.tasks.tables.prepare import TableFile

_SHOTS = (0, 4)
_DEMONSTRATIONS = 6


def _sample(name: str, like: TextBenchmark) -> TextBenchmark:
    held_out = 0 if like.passages else _DEMONSTRATIONS

    def restyled(style: Style) -> Style:
        return replace(style, test=SampleSplit(name, start=held_out), pool=SampleSplit(name, stop=held_out))

    return replace(
        like,
        name=f"smoke_{name}",
        about=f"a model-written sample in the form of {like.name}",
        ks=(0,) if like.passages else _SHOTS,
        style=restyled(like.style),
        few_shot=like.few_shot and restyled(like.few_shot),
        lm_eval=like.lm_eval and restyled(like.lm_eval),
        note="a short model-written sample, not a benchmark",
    )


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
    return TableBenchmark(f"smoke_{name}", about, partial(_scikit_learn, name), ks=_SHOTS, rows=32)


SMOKE = (
    _sample("cloze", LAMBADA),
    _sample("choice", HELLASWAG),
    _sample("qa", NQ),
    _sample("text", PTB),
    _sample("translation", translation("de", "en")),
    _table("iris", "Fisher's iris table, from scikit-learn"),
    _table("diabetes", "three columns of Efron et al.'s diabetes table, from scikit-learn (a numeric target)"),
)
