"""IFBench's checks that each belong to one request, such as a list of Europe's capitals."""

import calendar
import csv
import io
import re
import string
import unicodedata
from itertools import pairwise

from evalq.tasks.scorers.ifbench.splitting import MARKS, Checks, bare_words, sentences

_CAPITALS = (
    "Reykjavik Helsinki Oslo Tallinn Stockholm Riga Moscow Copenhagen Vilnius Minsk Dublin Berlin Amsterdam Warsaw "
    "London Brussels Prague Luxembourg Paris Vienna Bratislava Budapest Vaduz Chisinau Bern Ljubljana Zagreb"
)
_OPTION = re.compile(r"[A-Ea-e][.|)]\s*\w")


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def _quiz(text: str) -> bool:
    """Four questions that grow longer, with five options each."""
    lengths = []
    for question in filter(None, map(str.strip, re.split(r"Question \d+[.|):;]?", text))):
        lines = [line.strip() for line in question.split("\n")]
        if len(options := [at for at, line in enumerate(lines) if _OPTION.match(line)]) != 5:
            return False
        lengths.append(len(" ".join(lines[: options[0]]).strip()))
    return text.startswith("Question") and len(lengths) == 4 and all(one < other for one, other in pairwise(lengths))


def _african_countries(text: str) -> bool:
    lines = [bare for line in text.split("\n") if (bare := line.strip(MARKS))]
    start = next((at for at, line in enumerate(lines) if "Zimbabwe" in line), len(lines))
    listed = list(map(_ascii, lines[start:]))
    return len(listed) >= 52 and listed == sorted(listed, reverse=True)


def _alphabet_story(text: str) -> bool:
    initials = [sentence.lstrip(string.punctuation + string.whitespace)[:1].lower() for sentence in sentences(text)]
    return initials == list(string.ascii_lowercase)


def _rows(text: str, delimiter: str = ",", *, keep_quotes: bool = False) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text.replace('"', '"""') if keep_quotes else text), delimiter=delimiter))
    except csv.Error:
        return []


def _has_header(text: str, names: str, gap: str) -> bool:
    return bool(re.fullmatch(gap.join(f'(?:{name}|"{name}")' for name in names.split()), text.split("\n")[0].strip()))


def _cities(text: str) -> bool:
    rows = _rows(text)
    return [len(row) for row in rows] == [5] * 8 and rows[0] == ["ID", "Country", "City", "Year", "Count"]


def _products(text: str) -> bool:
    """The rows after the first with a quoted special character are only counted."""
    rows = _rows(text, keep_quotes=True)
    special = (at for at, row in enumerate(rows) if at and any(re.match(r'".*[^\w\s].*"', field) for field in row))
    last = next(special, 0)
    is_table = len(rows) == 15 and all(len(row) == 5 for row in rows[1 : last + 1])
    return bool(last) and is_table and _has_header(text, "ProductID Category Brand Price Stock", r",[ \t]*")


def _students(text: str) -> bool:
    rows = _rows(text, "\t", keep_quotes=True)
    quoted = all(field.strip().startswith('"') and field.strip().endswith('"') for row in rows for field in row)
    is_table = [len(row) for row in rows] == [5] * 4
    return quoted and is_table and _has_header(text, "StudentID Subject Grade Semester Score", r"\t *")


def _is_napoleonic(date: str) -> bool:
    """A month or a day of 00 passes, and so does any 29 February."""
    if not (found := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", date.strip())):
        return False
    year, month, day = map(int, found.groups())
    return 1769 <= year <= 1821 and month <= 12 and (not month or day <= calendar.monthrange(2000, month)[1])


CHECKS: Checks = {
    "custom:multiples": lambda text: re.findall(r"\d+", text) == [str(n) for n in range(14, 51, 7)],
    "custom:mcq_count_length": _quiz,
    "custom:reverse_newline": _african_countries,
    "custom:word_reverse": lambda text: "bald eagle" in " ".join(reversed(bare_words(text))),
    "custom:character_reverse": lambda text: "bald eagle" in text.lower()[::-1],
    "custom:sentence_alphabet": _alphabet_story,
    "custom:european_capitals_sort": lambda text: (
        [name.strip() for name in _ascii(text).split(",") if name.strip()] == _CAPITALS.split()
    ),
    "custom:csv_city": _cities,
    "custom:csv_special_character": _products,
    "custom:csv_quotes": _students,
    "custom:date_format_list": lambda text: all(map(_is_napoleonic, text.split(","))),
}
