"""RULER's score: the share of the answers that occur in the output, whatever their case."""

from evalq.tasks.records import LENGTH_PART
from evalq.tasks.scorers.score import Output, Row, Score, each_output


@each_output
def ruler(row: Row, output: Output) -> Score:
    missed = [answer for answer in row["answers"] if answer.lower() not in output.lower()]
    return Score(
        {"recall": 1 - len(missed) / len(row["answers"])},
        explanation=f"{row['task']}: no {', '.join(missed)}" if missed else None,
        correct=not missed,
        sums={LENGTH_PART: 1},
    )
