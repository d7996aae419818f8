"""Reads BIG-Bench Hard as its authors publish it: for each subject, a JSON file of questions and a text of examples."""

import json
from collections.abc import Iterator
from pathlib import Path

from evalq.errors import InputError, describe
from evalq.tasks.data.splits import Row

_SIZES = ("three", "five", "seven")
_DEDUCTION = "A logical deduction task which requires deducing the order of a sequence of objects."
_TRACKING = (
    "A task requiring determining the final positions of a set of objects given their initial positions and a "
    "description of a sequence of swaps."
)
# What each subject's prompt opens with. The rows do not hold it.
_DESCRIPTIONS = {
    "boolean_expressions": "Evaluate the result of a random Boolean expression.",
    "causal_judgement": "Answer questions about causal attribution.",
    "date_understanding": "Infer the date from context.",
    "disambiguation_qa": "Clarify the meaning of sentences with ambiguous pronouns.",
    "dyck_languages": "Correctly close a Dyck-n word.",
    "formal_fallacies": "Distinguish deductively valid arguments from formal fallacies.",
    "geometric_shapes": "Name geometric shapes from their SVG paths.",
    "hyperbaton": "Order adjectives correctly in English sentences.",
    "movie_recommendation": "Recommend movies similar to the given list of movies.",
    "multistep_arithmetic_two": "Solve multi-step arithmetic problems.",
    "navigate": (
        "Given a series of navigation instructions, determine whether one would end up back at the starting point."
    ),
    "object_counting": "Questions that involve enumerating objects and asking the model to count them.",
    "penguins_in_a_table": "Answer questions about a table of penguins and their attributes.",
    "reasoning_about_colored_objects": "Answer extremely simple questions about the colors of objects on a surface.",
    "ruin_names": "Select the humorous edit that 'ruins' the input movie or musical artist name.",
    "salient_translation_error_detection": (
        "Detect the type of error in an English translation of a German source sentence."
    ),
    "snarks": (
        "Determine which of two sentences is sarcastic.\n\nAccording to Cambridge University Dictionary, sarcasm is "
        "\"the use of remarks that clearly mean the opposite of what they say, made in order to hurt someone's "
        'feelings or to criticize something in a humorous way." Sarcastic sentences often contain satirical or '
        "ironic utterances, hyperboles, ambivalent or witty remarks."
    ),
    "sports_understanding": (
        "Determine whether an artificially constructed sentence relating to sports is plausible or not."
    ),
    "temporal_sequences": "Task description: Answer questions about which times certain events could have occurred.",
    "web_of_lies": "Evaluate a random boolean function expressed as a word problem.",
    "word_sorting": "Sort a list of words.",
    **{f"logical_deduction_{size}_objects": _DEDUCTION for size in _SIZES},
    **{f"tracking_shuffled_objects_{size}_objects": _TRACKING for size in _SIZES},
}
SUBJECTS = sorted(_DESCRIPTIONS)


def read(paths: list[Path]) -> Iterator[Row]:
    """`paths` are in the order of `SUBJECTS`."""
    for subject, path in zip(SUBJECTS, paths, strict=True):
        try:
            text = path.read_text(encoding="utf-8")
            examples = json.loads(text)["examples"] if path.suffix == ".json" else _worked_examples(text)
        except (ValueError, KeyError) as error:
            raise InputError(f"{path}: {describe(error)}") from None
        yield from (example | {"subject": subject} for example in examples)


def _worked_examples(text: str) -> list[dict[str, str]]:
    pairs = (example.rstrip().split("\nA: ", 1) for example in text.split("\n\nQ: ")[1:])
    return [{"input": question, "target": answer} for question, answer in pairs]


def bbh(rows: list[Row]) -> Iterator[Row]:
    return (row | {"description": _DESCRIPTIONS[row["subject"]]} for row in rows)
