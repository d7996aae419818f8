"""Makes the rows of a task's split into examples, by the task's templates."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import Any

from evalq.errors import InputError, suggest
from evalq.tasks.data.splits import Row, Rows
from evalq.tasks.files import chats
from evalq.tasks.files.spec import TaskSpec, is_template
from evalq.tasks.files.template_process import FieldError, Texts, fill, filler
from evalq.tasks.files.templates import Renderer, Template, cause
from evalq.tasks.scorers import bleu
from evalq.tasks.text.definition import Example, Shape
from evalq.tasks.text.draws import Examples

LARGE_SPLIT = 10_000
_SPOT_CHECKS = 100
_PASSAGE_ROWS = 16
_VALUES = "prompt's values"
_TextsAt = Callable[[int, str | None], Texts]
"""From a row's index, the texts of at least one named field, or of all."""


def examples_of(spec: TaskSpec, split: Rows, where: str, *, trusted: bool, limit: int | None = None) -> Examples:
    """Trusted templates fill a row here, when it is needed. A user's run in the sandbox.

    They fill and so check every row at once, unless `limit` takes only a small share of a large split.
    """
    split = _filtered(spec, split, where, trusted) if spec.where else split
    rows, indexes, templates = split.rows, range(len(split.rows)), _templates(spec)
    large = not trusted and len(rows) > LARGE_SPLIT and spec.shape is not Shape.STREAM
    sparse = bool(large and limit and 10 * limit <= len(rows) and not spec.demonstrations.same_part)
    made: dict[int, Example] = {}

    def refusal(error: FieldError, number: int) -> InputError:
        row = f", row {number} of {split.origin}" if number else ""
        return InputError(f'{where}, field "{error.field}"{row}: {error.reason}')

    try:
        texts_at = _on_demand(templates, rows) if trusted else _sandboxed(spec, templates, rows, sparse)
    except FieldError as error:
        raise refusal(error, error.row) from None

    def example(index: int) -> Example:
        if index not in made:
            row = json.loads(json.dumps(rows[index], default=str)) if spec.scorer else None
            try:
                made[index] = _example(spec, texts_at(index, None), row)
            except FieldError as error:
                raise refusal(error, index + 1) from None
        return made[index]

    @cache
    def plain(index: int) -> str:
        if index in made or not spec.contamination:
            return example(index).plain
        try:
            return texts_at(index, "contamination")["contamination"][0]
        except FieldError as error:
            raise refusal(error, index + 1) from None

    @cache
    def name() -> str:
        recipe = [spec.shape.word, spec.gap, [astuple(template) for template in templates]]
        return hashlib.sha256(json.dumps([recipe, rows], default=str).encode()).hexdigest()

    if spec.shape is Shape.STREAM:
        passages = _passages(list(map(example, indexes)))
        return Examples(passages, passages.__getitem__, lambda index: passages[index].plain, split)
    if sparse:
        return Examples(_Lazy(example, len(rows)), example, plain, split, name)
    return Examples(rows if trusted else list(map(example, indexes)), example, plain, split)


def _filtered(spec: TaskSpec, split: Rows, where: str, trusted: bool) -> Rows:
    """The rows for which the field `where` gives true."""
    source = str(spec.where) if is_template(str(spec.where)) else f"{{{{ {spec.where} }}}}"
    templates = [*(each for each in _templates(spec) if each.kind == "variable"), Template("where", source, "optional")]
    try:
        at = _on_demand(templates, split.rows) if trusted else None
        filled = [at(index, "where") for index in range(len(split.rows))] if at else fill(templates, split.rows)
    except FieldError as error:
        row = f", row {error.row} of {split.origin}" if error.row else ""
        raise InputError(f'{where}, field "{error.field}"{row}: {error.reason}') from None
    words = ["".join(texts["where"]).strip().lower() for texts in filled]
    for odd in sorted(set(words) - {"true", "1", "false", "0", ""})[:1]:
        raise InputError(
            f'{where}, field "where": it gives "{odd[:40]}". Write a test, such as {{{{ level == "hard" }}}}.'
        )
    if not (kept := [row for row, word in zip(split.rows, words, strict=True) if word in ("true", "1")]):
        raise InputError(f'{where}, field "where": it keeps no row of {split.origin}. In a CSV file, numbers are text.')
    return replace(split, rows=kept)


@dataclass(frozen=True)
class _Lazy(Sequence[Example]):
    at: Callable[[int], Example]
    size: int

    def __getitem__(self, index: Any) -> Any:
        return self.at(index)

    def __len__(self) -> int:
        return self.size


def _templates(spec: TaskSpec) -> list[Template]:
    templates = [Template(f"variables.{name}", source, "variable") for name, source in spec.variables.items()]
    names = ("prompt", "continuation", "shown", "part", "contamination", "words", "bytes", "instance_max_tokens")
    texts = {name: getattr(spec, name) for name in names}
    texts["header"] = spec.header if is_template(spec.header) else None
    texts["text"] = None if spec.prompted else spec.text or "{{ text }}"
    templates += [Template(name, source) for name, source in texts.items() if source]
    for name in ("prompts", "choices", "answer", "answer_index"):
        templates += [Template(name, source, "list") for source in getattr(spec, name) or ()]
    templates += chats.templates_of(spec)
    if spec.group:
        templates.append(Template("group", spec.group, "optional"))
    if spec.prompt and not spec.contamination:
        templates.append(Template(_VALUES, spec.prompt, "values"))
    for name, rule in (("match", spec.match), ("flexible_match", spec.flexible_match)):
        patterns = [rule.pattern, *(rule.ignore or ())] if rule else []
        templates += [Template(name, pattern, "pattern") for pattern in patterns if pattern]
    return templates


def _on_demand(templates: Sequence[Template], rows: Sequence[Row]) -> _TextsAt:
    renderer = Renderer()
    for template in templates:
        renderer.compile(template)

    def texts_at(index: int, only: str | None) -> Texts:
        filled, texts = renderer.filler(rows[index]), Texts()
        for template in templates:
            try:
                if only in (None, template.field):
                    texts.setdefault(template.field, []).extend(filled(template))
            except Exception as error:  # a local copy's row can be of any form
                raise FieldError(template.field, cause(error, rows[index])) from None
        return texts

    return texts_at


def _sandboxed(spec: TaskSpec, templates: Sequence[Template], rows: Sequence[Row], sparse: bool) -> _TextsAt:
    """It also refuses what is a mistake in a user's data, and only a blemish in a published benchmark."""
    filled = filler(templates, rows) if sparse else fill(templates, rows).__getitem__

    def texts_at(index: int, only: str | None = None) -> Texts:
        texts, number = filled(index), index + 1
        for name in ("text", "prompt", "prompts", "choices", "answer"):
            may_be_empty = name == "prompt" and spec.choices and not is_template(spec.prompt or "")
            if name in texts and not may_be_empty and not (texts[name] and all(map(str.strip, texts[name]))):
                raise FieldError(name, "it is empty. Fix the row, or remove it.", number)
            if name in ("prompts", "choices") and len(texts.get(name, ())) == 1:
                raise FieldError(name, f'it gives only "{texts[name][0][:40]}". Give a list of two or more.', number)
        return texts

    checked = list(map(texts_at, range(0, len(rows), len(rows) // _SPOT_CHECKS if sparse else 1)))
    spaced = spec.shape is Shape.TRANSLATION and spec.language not in bleu.UNSPACED
    if spaced and bleu.looks_unspaced("".join(texts["answer"][0] for texts in checked)):
        raise FieldError("answer", 'its words have no spaces between them, so BLEU needs "language", such as zh or ja.')
    return texts_at if sparse else lambda index, only: checked[index]


def _example(spec: TaskSpec, texts: Texts, row: Row | None) -> Example:
    one = {name: values[0] for name, values in texts.items() if values}
    make = _choice if spec.shape is Shape.CHOICE else _answered if spec.prompted else _document
    example = chats.completed(spec, texts, (chats.conversation if spec.messages else make)(spec, texts))
    return replace(
        example,
        shown=spec.gap + one["shown"] if "shown" in one else None,
        header=one.get("header"),
        part=one.get("part", ""),
        group=one.get("group"),
        plain=one.get("contamination", example.plain),
        words=_count(one, "words") or example.words,
        max_tokens=_count(one, "instance_max_tokens"),
        size=_count(one, "bytes"),
        row=row,
    )


def _count(texts: dict[str, str], field: str) -> int | None:
    if field in texts and not re.fullmatch(r"[1-9][0-9]{0,8}", texts[field].strip()):
        raise FieldError(field, f'"{texts[field][:40]}" is not a whole number above 0. Fix it.')
    return int(texts[field]) if field in texts else None


def _values(texts: Texts) -> str:
    return "".join(texts.get(_VALUES, ())).strip()


def _document(spec: TaskSpec, texts: Texts) -> Example:
    (text,) = texts["text"]
    return Example(text, (), words=len(text.split()), plain=text)


def _passages(lines: list[Example]) -> list[Example]:
    groups = (lines[start : start + _PASSAGE_ROWS] for start in range(0, len(lines), _PASSAGE_ROWS))
    return [
        Example(
            "".join(line.context for line in group),
            (),
            words=sum(line.words for line in group),
            plain="\n".join(line.plain for line in group),
        )
        for group in groups
    ]


def _answered(spec: TaskSpec, texts: Texts) -> Example:
    answers = list(dict.fromkeys(texts.get("answer", ())))
    if spec.answer and not answers:
        raise FieldError("answer", "it is empty. Fix the row, or remove it.")
    if spec.shape is Shape.TRANSLATION and len(answers) > 1:
        raise FieldError("answer", f"it gives {len(answers)} references. Keep one.")
    return Example(
        texts["prompt"][0],
        tuple(spec.gap + answer for answer in answers),
        words=len(answers[0].split()) if spec.shape is Shape.COMPLETION else 1,
        plain=_values(texts) if spec.shape is Shape.GENERATION else f"{_values(texts)} {answers[0]}",
    )


def _choice(spec: TaskSpec, texts: Texts) -> Example:
    options = texts["prompts" if spec.prompts else "choices"]
    gold, *others = golds = _golds(options, texts)
    if spec.pairs and (len(options) % 2 or [at // 2 for at in golds] != list(range(len(options) // 2))):
        raise FieldError("answer_index", "it should give one position in each pair of choices, in order. Fix it.")
    if not spec.prompts:
        targets = tuple(spec.gap + option for option in options)
        plain = f"{_values(texts)} {options[gold]}"
        return Example("".join(texts.get("prompt", ())), targets, gold, plain=plain, golds=golds if others else ())
    if others:
        raise FieldError("answer_index", 'it gives several positions, and "prompts" have one. Keep the right one.')
    ending = spec.gap + texts["continuation"][0]
    return Example(options[gold], (ending,) * len(options), gold, contexts=tuple(options), plain=options[gold] + ending)


def _golds(options: list[str], texts: Texts) -> tuple[int, ...]:
    if "answer_index" in texts:
        for given in map(str.strip, texts["answer_index"] or [""]):
            if not (re.fullmatch(r"[0-9]{1,9}(\.0+)?", given) and float(given) < len(options)):
                raise FieldError(
                    "answer_index", f'"{given[:40]}" is not a number from 0 to {len(options) - 1}. Fix it.'
                )
        return tuple(dict.fromkeys(int(float(given)) for given in texts["answer_index"]))
    if len(texts["answer"]) > 1:
        raise FieldError("answer", 'it gives several answers, and a choice has one. For several, use "answer_index".')
    answer, stripped = texts["answer"][0].strip(), [option.strip() for option in options]
    if answer not in stripped:
        advice = suggest(answer[:200], stripped, 'For a position, use "answer_index".')
        raise FieldError("answer", f'"{answer[:40]}" is none of the choices. {advice}')
    return (stripped.index(answer),)
