"""The published scoring rules of reading comprehension. Each takes a row of `builtin.preparation` and the outputs."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from evalq.tasks.scorers.matching import RULES
from evalq.tasks.scorers.score import Row

NO_ANSWER = "unanswerable"
Scores = dict[str, float]
_FUNCTION_WORDS = (
    "he she it they him her them his its their i you we this that is was were are be had has have did not and but or "
    "of to in on at for with because so when as by from"
)
_NO_NOUNS = set(_FUNCTION_WORDS.split())
_normalized = RULES["squad"]


def _f1(shared: int, first: int, second: int) -> float:
    return 2 * shared / (first + second) if first + second else 1.0


def overlap(output: str, answer: str) -> float:
    """SQuAD's F1, over normalized words."""
    said, wanted = Counter(_normalized(output).split()), Counter(_normalized(answer).split())
    return _f1((said & wanted).total(), said.total(), wanted.total())


def _best(output: str, answers: Sequence[str]) -> Scores:
    exact = _normalized(output) in map(_normalized, answers)
    return {"f1": max(overlap(output, answer) for answer in answers), "exact_match": float(exact)}


def _mean(scores: Sequence[Scores]) -> Scores:
    return {name: fmean(each[name] for each in scores) for name in scores[0]}


def _leaving_one_out(output: str, answers: list[str]) -> Scores:
    """The mean over the annotators, each left out in turn, which is how people's own score is taken."""
    return _mean([_best(output, answers[:at] + answers[at + 1 :] or answers) for at in range(len(answers))])


def _as_published(rule: Callable[[Row, str], Scores]) -> Callable[[Row, list[str]], Scores]:
    return lambda row, outputs: _mean([rule(row, output) for output in outputs])


def _scorer(rule: Callable[[Row, str], Scores]) -> Callable[[Row, list[str]], Scores]:
    """An output with no letter or digit scores nothing. The published rules find it equal to the gold answer `A`."""

    def guarded(row: Row, output: str) -> Scores:
        return {name: score * any(map(str.isalnum, output)) for name, score in rule(row, output).items()}

    return _as_published(guarded)


@_scorer
def coqa(row: Row, output: str) -> Scores:
    return _leaving_one_out(output, row["answers"])


@_as_published
def coqa_lm_eval(row: Row, output: str) -> Scores:
    """lm-eval counts annotators who agree as one."""
    return _leaving_one_out(output.partition("\n")[0], list({each.lower(): each for each in row["answers"]}.values()))


@_scorer
def quac(row: Row, output: str) -> Scores:
    if row["answers"] == [NO_ANSWER]:
        return dict.fromkeys(("f1", "exact_match"), float(_normalized(output) == NO_ANSWER))
    return _leaving_one_out(output, row["answers"])


@_scorer
def squad(row: Row, output: str) -> Scores:
    """A model declines by writing `NO_ANSWER`. One that writes nothing has not declined."""
    if row["answers"] == [NO_ANSWER]:
        return dict.fromkeys(("f1", "exact_match"), float(_normalized(output) == NO_ANSWER))
    return _best(output, [answer for answer in row["answers"] if _normalized(answer)] or [""])


@_as_published
def squad_lm_eval(row: Row, output: str) -> Scores:
    """lm-eval's demonstrations show `NO_ANSWER`, but it accepts only an empty output for it."""
    return _best(output, [answer for answer in row["answers"] if _normalized(answer) not in ("", NO_ANSWER)] or [""])


@_scorer
def record(row: Row, output: str) -> Scores:
    pairs = zip(row["statements"], row["entities"], strict=True)
    _, entity = max((len(statement), entity) for statement, entity in pairs if output.startswith(statement.strip()))
    return _best(entity, row["answers"])


@_scorer
def wsc(row: Row, output: str) -> Scores:
    """As in T5, an output names the candidate if the words of either are among the other's.

    Where the candidate is not the referent, the output must name something else of the passage. Nonsense is wrong.
    """
    texts = output, row["span1_text"], row["text"], row["span2_text"]
    said, candidate, passage, pronoun = (set(_normalized(text.replace("'s", "")).split()) for text in texts)
    names_it, names_another = said <= candidate or candidate <= said, said <= passage and said - pronoun - _NO_NOUNS
    return {"accuracy": float(bool(said) and (names_it if row["label"] else not names_it and bool(names_another)))}


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _drop_words(span: str) -> tuple[str, ...]:
    """As for SQuAD, but a hyphen separates words, and numbers are compared by value."""
    words = []
    for word in re.split("[ -]", span.lower()):
        bare = word if _is_number(word) else word.translate(str.maketrans("", "", string.punctuation))
        words += [str(float(bare))] if _is_number(bare) else _normalized(bare).split()
    return tuple(words)


def _drop(spans: Sequence[str], answers: Sequence[Sequence[str]]) -> Scores:
    """Spans are matched one to one. A pair scores nothing if it shares none of the numbers in the gold span."""
    from scipy.optimize import linear_sum_assignment

    def pair(said: set[str], wanted: set[str]) -> float:
        numbers = set(filter(_is_number, wanted))
        return 0.0 if numbers and not numbers & said else _f1(len(said & wanted), len(said), len(wanted))

    best, said = {"f1": 0.0, "exact_match": 0.0}, list(map(_drop_words, spans))
    for wanted in (list(map(_drop_words, answer)) for answer in answers if answer[0].strip()):
        table = [[pair(set(one), set(other)) for one in said] for other in wanted]
        total = sum(table[at][to] for at, to in zip(*linear_sum_assignment(table, maximize=True), strict=True))
        exact = len(said) == len(wanted) and set(said) == set(wanted)
        scores = {"f1": round(total / max(len(said), len(wanted)), 2), "exact_match": float(exact)}
        best = {name: max(best[name], scores[name]) for name in best}
    return best


@_scorer
def drop(row: Row, output: str) -> Scores:
    """Demonstrations join several spans by commas, so an output is read both whole and as such a list."""
    readings = [_drop(spans, row["spans"]) for spans in ([output], output.split(", "))]
    return {name: max(reading[name] for reading in readings) for name in readings[0]}


@_as_published
def drop_lm_eval(row: Row, output: str) -> Scores:
    return _drop([output], row["spans"])
