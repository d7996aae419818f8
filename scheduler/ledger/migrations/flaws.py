"""Finds the results and responses that a fault of an earlier release may have made wrong.

The rules read only what was stored, so they err on the side of doubt. They describe old releases, and so do not
follow today's scorers.
"""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Run
from evalq.tasks.packing import pack, unpack, zstd

Json = Mapping[str, Any]

SERVED = ("openai", "vllm")
FAILED_REPLY = "an empty reply may have been a failure of the server"
CUT_PROMPT = "a prompt that lost its start was scored as if it were whole"
PARTIAL_PASS = "a sample with a part of a point counted as a pass in pass@k"
UNCHECKED = "an early release computed it, and its task is not here to check"
_UNSPACED = ("zh", "zho", "cmn", "yue", "ja", "jpn", "th", "tha", "lo", "lao", "km", "khm", "my", "mya", "bo", "bod")
_THOUGHT_MARK = re.compile(r"</?(seed:)?think>|\[/?THINK\]|<\|channel\|?>|<channel\|>")
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_ENDS_OF_TEXT = ("</s>", "<|endoftext|>", "<eos>")


def noted(run: Run, flaw: str) -> Run:
    """The run with the note that marks it."""
    return replace(run, notes=(*run.notes, f"may be wrong, as {flaw}; submit it again to replace it"))


class Options:
    """What the frozen shards of choice tasks say about their options, as pairs of an instance's id and a text."""

    def __init__(self, shards: Iterable[Json]) -> None:
        self.first: set[tuple[str, str]] = set()
        self.golds: set[tuple[str, str]] = set()
        self.repeated_golds: set[tuple[str, str]] = set()
        for item in (item for shard in shards for item in shard.get("items", ()) if "example" in item):
            example, gold = item["example"], item["example"].get("gold", 0)
            texts = [text.strip() for text in example.get("contexts") or example["targets"]]
            if len(texts) > 1:
                answer = item["id"], texts[gold]
                self.first.add((item["id"], texts[0]))
                self.golds.add(answer)
                self.repeated_golds.update([answer] if texts.count(texts[gold]) > 1 else [])


@dataclass(frozen=True)
class FirstFormatResult:
    """A job with records of format 1, as it is stored."""

    definition: Json
    dtype: str
    instances: Sequence[Json]
    statistics: Sequence[Json]
    locations: Sequence[Json]
    options: Callable[[], Options]

    @cached_property
    def flaw(self) -> str | None:
        if not self.definition:
            return UNCHECKED
        return next((flaw for flaw, may_apply in _RULES.items() if may_apply(self)), None)


def _may_have_ties(old: FirstFormatResult) -> bool:
    """The options' likelihoods were not stored, so this looks for what makes a tie."""
    if old.definition["shape"] != "choice":
        return False
    options, sample = old.options(), InstanceStats.of(old.statistics)
    golds = {(each["id"], each["gold"]) for each in old.instances}
    per_token = sample.columns["logprob"] / sample.columns["tokens"].clip(1)
    always_first = all((each["id"], each["output"]) in options.first for each in old.instances)
    return (
        not golds <= options.golds  # its shards were pruned
        or bool(golds & options.repeated_golds)
        or (always_first and (len(sample) >= 16 or bool(per_token.std() < 1e-6)))
        or (old.dtype != "float32" and bool((sample.columns["tokens"] == 1).all()))  # rounded logits tie
    )


def _is_not_english(old: FirstFormatResult) -> bool:
    if old.definition["shape"] != "answer":
        return old.definition["shape"] == "translation" and old.definition.get("language") in _UNSPACED

    def matched_on_nothing(each: Json) -> bool:
        words = set(re.findall(r"[^\W_]+", (each["output"] or "").lower())) - {"a", "an", "the"}
        return bool(each.get("scores", {}).get("accuracy_normalized")) and not words

    def has_foreign_marks(each: Json) -> bool:
        marks = {mark for mark in f"{each['output']} {each['gold']}" if unicodedata.category(mark).startswith("P")}
        return any(mark in "¡¿«»„" or (mark > "\u00ff" and not "\u2000" <= mark <= "\u206f") for mark in marks)

    return any(matched_on_nothing(each) or has_foreign_marks(each) for each in old.instances if not each["correct"])


def _has_an_adapter(old: FirstFormatResult) -> bool:
    """transformers also applied an adapter that lay beside the weights, and that one was in no hash."""
    folders = [each["model"]["origin"] for each in old.locations if not each["model"].get("commit")]
    beside = any(Path(folder, "adapter_config.json").is_file() for folder in folders if os.access(folder, os.X_OK))
    return beside or any(each.get("adapter") for each in old.locations)


def _has_a_thought(old: FirstFormatResult) -> bool:
    own_rules = repr([old.definition.get(name) for name in ("stops", "match", "flexible_match")]).replace("\\", "")
    if old.definition["shape"] not in ("answer", "translation", "table") or _THOUGHT_MARK.search(own_rules):
        return False
    return any(_THOUGHT_MARK.search(f"{each['prompt'].rstrip()[-40:]}{each['output']}") for each in old.instances)


def _stops_at_a_special_token(old: FirstFormatResult) -> bool:
    stops = old.definition.get("stops", ()) if old.definition["shape"] in ("answer", "translation") else ()
    return any(_SPECIAL_TOKEN.search(stop) for stop in stops if stop not in _ENDS_OF_TEXT)


_RULES: dict[str, Callable[[FirstFormatResult], bool]] = {
    "a tie between options went to the first": _may_have_ties,
    "its metric assumed English": _is_not_english,
    "its adapter was merged into the weights": _has_an_adapter,
    "the answer's place in the chat template was assumed": lambda old: bool(old.definition.get("chat")),
    "a thought was scored as the answer": _has_a_thought,
    "a stop string that is a special token was ignored": _stops_at_a_special_token,
}


def instances_in(text: bytes) -> list[Json]:
    return list(json.loads(zstd.decompress(text)))


def has_cut_prompt(protocol: str, statistics: Json) -> bool:
    """Whether a shard counted a prompt that was longer than the context. lm-eval's rules and running text allow it."""
    running_text = "words" in statistics["columns"] and "gold_logprob" not in statistics["columns"]
    return bool(statistics["truncated"]) and protocol != "harness" and not (running_text or statistics["table"])


def has_partial_pass(headline: str | None, statistics: Json) -> bool:
    """Where every sample earned all or nothing, an instance's pass@1 is its headline score."""
    passed, earned = (statistics["columns"].get(name) or () for name in ("pass@1", headline))
    return any(isinstance(own, float) and share > own + 1e-9 for share, own in zip(passed, earned, strict=False))


def _is_empty(text: str | None, output: Json) -> bool:
    """Format 2 stored a server's failure as an output with no text that ended of itself."""
    return text == "" and output.get("finish_reason") == "eos"


def has_failed_reply(text: bytes) -> bool:
    """Whether the stored instances of a served model hold an output that may have been the server's failure."""
    return any(
        _is_empty(output, fields)
        for each in instances_in(text)
        for output, fields in zip(each.get("outputs") or [each["output"]], each.get("samples") or [each], strict=False)
    )


def without_failed_replies(questions: bytes, data: bytes) -> bytes:
    """A batch's `questions`, in which those whose reply may have been a server's failure match no question."""
    listed = unpack(questions)
    failed = [any(_is_empty(each["text"], each) for each in row.get("generated", ())) for row in instances_in(data)]
    keys = [f"failed:{key}" if is_failed else key for key, is_failed in zip(listed["keys"], failed, strict=True)]
    return pack(listed | {"keys": keys}) if any(failed) else questions
