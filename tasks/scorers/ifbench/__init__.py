"""IFBench's 58 checks (Pyatkin et al. 2025), with the quirks of its authors' code, on which published scores rest.

Theirs downloads NLTK's sentence model and tagger. Here sentences are found as for IFEval, and a verb by a lexicon.
A check's arguments have the names of the data set's `kwargs`.
"""

from evalq.tasks.scorers.ifbench import counts, fixed_requests, layout, words
from evalq.tasks.scorers.instructions import followed
from evalq.tasks.scorers.score import Output, Row, Score, each_output

CHECKS = counts.CHECKS | words.CHECKS | layout.CHECKS | fixed_requests.CHECKS


@each_output
def ifbench(row: Row, output: Output) -> Score:
    """The data set gives whole numbers as floats."""
    whole = [
        {name: int(value) if isinstance(value, float) and value.is_integer() else value for name, value in each.items()}
        for each in row["kwargs"]
    ]
    return followed(row | {"kwargs": whole}, output.written, CHECKS)
