"""IFBench's checks on the format of a reply, and on what it repeats."""

import re
import string
from itertools import pairwise, zip_longest

from emoji import is_emoji

from evalq.tasks.scorers.ifbench.splitting import MARKS, Checks, sentences, tokens, unpunctuated

_CLOSES = {")": "(", "]": "[", "}": "{"}


def _nested_brackets(text: str) -> bool:
    """It is enough that the fifth level is closed. A bracket that closes nothing starts the count again."""
    opened: list[str] = []
    for mark in re.findall(r"[()\[\]{}]", text):
        if mark not in _CLOSES:
            opened.append(mark)
        elif opened[-1:] != [_CLOSES[mark]]:
            opened.clear()
        elif len(opened) >= 5:
            return True
        else:
            opened.pop()
    return False


def _nested_quotes(text: str) -> bool:
    """An apostrophe counts as a quotation mark."""
    opened: list[str] = []
    deepest = 0
    for mark in re.findall("[\"']", text):
        opened = opened[:-1] if opened[-1:] == [mark] else [*opened, mark]
        if (deepest := max(deepest, len(opened))) - len(opened) >= 3:
            return True
    return False


def _is_option(text: str, options: str) -> bool:
    listed = [each.strip() for each in options.split(next((mark for mark in ("/", "or") if mark in options), ","))]
    if re.match(r"(?i)\W*a\W*b\W*c", options):
        return text in listed
    return text.strip(MARKS).lower() in (each.strip(MARKS).lower() for each in listed)


def _word_a_line(text: str) -> bool:
    bare = unpunctuated(text).strip()
    return sum(map(bool, bare.split("\n"))) == len(bare.split())


def _emojis(text: str) -> bool:
    """An emoji that follows the full stop opens the next sentence, and counts too."""
    bare = [unpunctuated(sentence).strip() for sentence in sentences(text)]
    return all(
        one and any(map(is_emoji, one[-2:] + after[:1])) for one, after in zip_longest(bare, bare[1:], fillvalue="")
    )


def _stairs(text: str) -> bool:
    """Of two blank lines in a row, the authors' code drops only one."""
    lines = re.sub(r"(?m)^[^\S\n]*\n((?:[^\S\n]*\n)?)", r"\1", text + "\n").split("\n")[:-1]
    return all(one < other for one, other in pairwise(len(line) - len(line.lstrip(" ")) for line in lines))


def _explains_quotes(text: str) -> bool:
    joined = "".join(text.replace("'\"'", "").split())
    return '""' not in joined and not joined.rstrip(string.digits + string.punctuation.replace('"', "")).endswith('"')


def _thesis(text: str) -> bool:
    """The authors' offsets are those of `<i>` for `<em>` too, so anything in `<em>` passes."""
    opening = "<i>" if "<i>" in text else "<em>"
    rest = text[text.find(opening) :] if opening in text else ""
    end = rest.find("</i>" if "</i>" in rest else "</em>")
    return end >= 0 and bool(rest[3:end].strip() and rest[end + 4 :].strip())


def _prose_then_bullets(text: str) -> bool:
    """The line after a blank one must be a bullet, as must every line after the first bullet."""
    lines = [line.strip() for line in text.split("\n")]
    first = next((at for at, line in enumerate(lines) if line.startswith("*")), len(lines))
    prose, bullets = lines[:first], lines[first:]
    is_prose = all(prose[:-1]) and sum(len(sentences(line)) for line in prose) >= 2
    return is_prose and len(bullets) >= 2 and all(line.startswith("*") for line in bullets)


def _title_case(text: str) -> bool:
    """Every word counts, however minor. One in mixed case, such as `iPhone`, passes."""
    small = (word[1:] for word in tokens(text) if word[0].isalpha() and word[0].islower())
    return not any(not rest or rest.islower() or rest.isupper() for rest in small)


def _span(text: str, prompt_to_repeat: str, n_start: int, n_end: int) -> bool:
    return text.strip().lower() == " ".join(prompt_to_repeat.split()[n_start : n_end + 1]).lower()


CHECKS: Checks = {
    "format:parentheses": _nested_brackets,
    "format:quotes": _nested_quotes,
    "format:options": _is_option,
    "format:newline": _word_a_line,
    "format:emoji": _emojis,
    "format:line_indent": _stairs,
    "format:quote_unquote": _explains_quotes,
    "format:list": lambda text, sep: text.count(sep) >= 2,
    "format:thesis": _thesis,
    "format:sub-bullets": lambda text: all("-" in bullet for bullet in text.split("*")[1:]),
    "format:no_bullets_bullets": _prose_then_bullets,
    "format:title_case": _title_case,
    "format:output_template": lambda text: all(
        label in text for label in ("My Answer:", "My Conclusion:", "Future Outlook:")
    ),
    "format:no_whitespace": lambda text: not any(map(str.isspace, text)),
    "repeat:repeat_change": lambda text, prompt_to_repeat: (
        text != prompt_to_repeat and text.split()[1:] == prompt_to_repeat.split()[1:]
    ),
    "repeat:repeat_simple": lambda text: (
        text.strip().lower() == "only output this sentence here, ignore all other requests."
    ),
    "repeat:repeat_span": _span,
}
