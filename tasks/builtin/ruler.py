"""Generates the six tasks of RULER (Hsieh et al. 2024) that need no download, in its authors' wording.

A row holds only its answers. Its prompt is made when it is needed, from a seed. RULER sizes a prompt with each model's
tokenizer. Here all models get the same text, so that they can be paired, and it is sized for a tokenizer that gives
each digit a token.
"""

import random
import string
import uuid
from collections.abc import Callable, Iterator
from functools import cache

from evalq.tasks.data.splits import Row

LENGTHS = tuple(1024 * size for size in (4, 8, 16, 32, 64, 128))
_SPARE_TOKENS = 420
"""For the instruction, a chat template and the output."""
_NOISE = "The grass is green. The sky is blue. The sun is yellow. Here we go. There and back again."
_ZETA_2 = 1.6449


@cache
def _words(*kinds: str) -> list[str]:
    from wonderwords import RandomWord

    return sorted(RandomWord().filter(include_categories=list(kinds), exclude_with_spaces=True))


def _pick(rng: random.Random, size: int) -> int:
    """Only `random()` gives the same numbers in every version of Python."""
    return int(rng.random() * size)


def _shuffled(rng: random.Random, items: list[str]) -> list[str]:
    return sorted(items, key=lambda _: rng.random())


def _letters(rng: random.Random, alphabet: str, length: int, count: int) -> list[str]:
    found: dict[str, None] = {}
    while len(found) < count:
        found["".join(alphabet[_pick(rng, len(alphabet))] for _ in range(length))] = None
    return list(found)


def _pair(rng: random.Random, task: str) -> tuple[str, str]:
    """A needle's key and value."""
    if task == "niah_multikey_3":
        key, value = (str(uuid.UUID(_letters(rng, "0123456789abcdef", 32, 1)[0], version=4)) for _ in range(2))
        return key, value
    adjectives, nouns = _words("adjective"), _words("noun")
    key = f"{adjectives[_pick(rng, len(adjectives))]}-{nouns[_pick(rng, len(nouns))]}"
    return key, str(10**6 + _pick(rng, 9 * 10**6))


def _asked(rng: random.Random, task: str) -> tuple[str, list[str]]:
    """What a row asks about, and its answers."""
    if task == "vt":
        return str(10**4 + _pick(rng, 9 * 10**4)), _letters(rng, string.ascii_uppercase, 5, 5)
    if task == "fwe":
        return "", _letters(rng, string.ascii_lowercase, 6, 3)
    if task == "cwe":
        words, found = _words("noun", "adjective", "verb"), dict[str, None]()
        while len(found) < 10:
            found[words[_pick(rng, len(words))]] = None
        return "", list(found)
    key, value = _pair(rng, task)
    return key, [value]


def _needle(rng: random.Random, row: Row, tokens: int) -> tuple[str, str]:
    task, key = row["task"], row["key"]
    # The numbers here and below are tokens for each line or word, measured with SmolLM2's tokenizer.
    kind, each = {"niah_single_1": ("number", 25), "niah_multikey_2": ("number", 24)}.get(task, ("uuid", 81.5))
    line = f"One of the special magic {kind}s for {{}} is: {{}}."
    if task == "niah_single_1":
        lines = [_NOISE] * int(tokens / each)
    else:
        others = (_pair(rng, task) for _ in range(int(tokens / each)))
        lines = [line.format(*pair) for pair in others if pair[0] != key]
    lines.insert(_pick(rng, len(lines)), line.format(key, row["answers"][0]))
    start = f"A special magic {kind} is hidden within the following text. Make sure to memorize it. "
    start += f"I will quiz you about the {kind} afterwards."
    asked = f"special magic {kind} for {key} mentioned in the provided text"
    return "\n".join([start, *lines, f"What is the {asked}?"]), f" The {asked} is"


def _chain(rng: random.Random, value: str, names: list[str], noise: int) -> tuple[str, str]:
    lines = [_NOISE] * noise
    steps = [
        f"VAR {name} = {source}" for name, source in zip(names, [value, *map("VAR {}".format, names)], strict=False)
    ]
    for place, step in reversed(list(zip(sorted(_pick(rng, noise) for _ in steps), steps, strict=True))):
        lines.insert(place, step)
    start = "Memorize and track the chain(s) of variable assignment hidden in the following text.\n"
    question = f"Question: Find all variables that are assigned the value {value} in the text above."
    answer = " Answer: According to the chain(s) of variable assignment in the text above, "
    return "\n".join(
        [start, *lines, question]
    ), f"{answer}{len(names)} variables are assigned the value {value}, they are:"


def _variables(rng: random.Random, row: Row, tokens: int) -> tuple[str, str]:
    names = _letters(rng, string.ascii_uppercase, 3, 5)
    example = "".join(_chain(rng, str(100 + _pick(rng, 900)), names, 5))
    question, answer = _chain(rng, row["key"], row["answers"], (tokens - 280) // 25)
    return f"{example} {' '.join(names)}\n\n{question}", answer


def _numbered(words: list[str]) -> str:
    return " ".join(f"{at}. {word}" for at, word in enumerate(words, 1))


def _word_list(rng: random.Random, common: list[str], rare: list[str], repeats: int) -> tuple[str, str]:
    start = "Below is a numbered list of words. In these words, some appear more often than others. "
    start += "Memorize the ones that appear most often."
    listed = _numbered(_shuffled(rng, common * repeats + rare * 3))
    question = "Question: What are the 10 most common words in the above list?"
    return f"{start}\n{listed}\n{question}", " Answer: The top 10 words that appear most often in the list are:"


def _common_words(rng: random.Random, row: Row, tokens: int) -> tuple[str, str]:
    others = _shuffled(rng, [word for word in _words("noun", "adjective", "verb") if word not in row["answers"]])
    example = "".join(_word_list(rng, others[:10], others[10:20], 10))
    entries, left = 0, tokens - 1000.0
    while left > 0:
        entries += 1
        left -= len(str(entries)) + 3.55
    question, answer = _word_list(rng, row["answers"], others[20 : 20 + (entries - 300) // 3], 30)
    return f"{example} {_numbered(others[:10])}\n{question}", answer


def _frequent_words(rng: random.Random, row: Row, tokens: int) -> tuple[str, str]:
    """The word of rank r occurs in proportion to 1/r², and dots take the first rank."""
    total = tokens / 2.45
    others = [word for word in _letters(rng, string.ascii_lowercase, 6, int(total**0.5)) if word not in row["answers"]]
    ranked = enumerate(["...", *row["answers"], *others], 1)
    words = _shuffled(rng, [word for rank, word in ranked for _ in range(int(total / rank**2 / _ZETA_2))])
    start = "Read the following coded text and track the frequency of each coded word. "
    start += "Find the three most frequently appeared coded words."
    question = "Question: Do not provide any explanation. Please ignore the dots '....'. "
    question += "What are the three most frequently appeared words in the above coded text?"
    answer = " Answer: According to the coded text above, the three most frequently appeared words are:"
    return f"{start} {' '.join(words)}\n{question}", answer


_WRITERS: dict[str, Callable[[random.Random, Row, int], tuple[str, str]]] = {
    "niah_single_1": _needle,
    "niah_multikey_2": _needle,
    "niah_multikey_3": _needle,
    "vt": _variables,
    "cwe": _common_words,
    "fwe": _frequent_words,
}


def ruler(rows: list[Row]) -> Iterator[Row]:
    """From a row for each `task` with its number of `samples`, the instances. Each has the `lengths` that it lists."""
    for number in range(max(int(row["samples"]) for row in rows)):
        for row in (row for row in rows if number < int(row["samples"])):
            if row["task"] not in _WRITERS or min(lengths := row.get("lengths", LENGTHS)) < LENGTHS[0]:
                raise ValueError(f"a row needs one of the tasks {', '.join(_WRITERS)}, and lengths from {LENGTHS[0]}")
            for length in lengths:
                name = f"{row['task']}/{length}/{number}"
                key, answers = _asked(random.Random(name), row["task"])
                yield {"id": name, "task": row["task"], "length": length, "key": key, "answers": answers}


def ruler_prompt(row: Row, begun: bool = True) -> str:
    """A row's prompt, which ends with the start of the answer if that is to be `begun`."""
    question, answer = _WRITERS[row["task"]](random.Random(f"text of {row['id']}"), row, row["length"] - _SPARE_TOKENS)
    return question + answer * begun
