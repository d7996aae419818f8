"""Turns the instances that lm-eval built into frozen documents."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from lm_eval.models.utils import normalize_gen_kwargs

from evalq.errors import InputError
from evalq.tasks.harness.definition import Document, Request, row_text
from evalq.tasks.packing import set_fields
from evalq.tasks.prompting.decoding import Decoding

_MESSAGES = "\0evalq-messages\0"
_KNOWN = ("until", "max_gen_toks", "do_sample", "temperature", "top_p", "top_k", "num_beams")
_NEUTRAL = {"repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0, "min_p": 0, "use_cache": True}


def as_messages(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    """Stands in for a chat template, since no model is known yet. The worker applies the real one."""
    return _MESSAGES + json.dumps(messages)


def _context(task: str, text: Any) -> str | list[dict[str, str]]:
    if not isinstance(text, str):
        raise InputError(
            f"{task} asks a model about {repr(text)[:60]}, which is no text. Fix its doc_to_text or target."
        )
    if _MESSAGES not in text:
        return text
    try:
        return list(json.loads(text.removeprefix(_MESSAGES)))
    except ValueError:
        raise InputError(f"{task} edits its prompt after the chat template. Leave out --chat-template.") from None


def _options(task: str, given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(normalize_gen_kwargs(dict(given)))
    for name, value in options.items():
        if name not in _KNOWN and value not in (None, _NEUTRAL.get(name)):
            raise InputError(f"{task} sets {name} in its generation_kwargs, which evalq cannot apply. Remove it.")
    return options


def sampling_of(task: str, instances: Sequence[Any]) -> list[dict[str, Any]]:
    """The distinct ways in which the instances are sampled, each as fields of `Decoding`."""
    distinct = {repr(each.args[1]): each.args[1] for each in instances if each.request_type == "generate_until"}
    found = []
    for options in (_options(task, given) for given in distinct.values()):
        temperature = float(options.get("temperature", 1)) if options["do_sample"] else 0.0
        top_p, top_k = float(options.get("top_p") or 1), max(int(options.get("top_k") or 0), 0)
        found.append(set_fields(Decoding(temperature=temperature, top_p=top_p, top_k=top_k)) if temperature else {})
    return found


def document_of(task: str, name: str, instances: Sequence[Any], shots: int, target: Any) -> Document:
    """The instances of one `doc_id` of `task`, as the instance called `name`."""
    contexts: dict[str, int] = {}
    requests = []
    for instance in sorted(instances, key=lambda each: each.idx):
        kind, (text, *rest) = instance.request_type, instance.args
        if len(rest) > 1:
            raise InputError(f"{task} needs images or sound, and evalq asks only in text. Run it in lm-eval.")
        _context(task, text)
        at, repeats = contexts.setdefault(text, len(contexts)), int(instance.repeats or 1)
        if kind == "generate_until":
            options = _options(task, rest[0])
            stops, beams = tuple(filter(None, options["until"])), int(options.get("num_beams") or 1)
            requests.append(Request(kind, at, "", stops, options["max_gen_toks"], beams, repeats))
        else:
            requests.append(Request(kind, at, str(_context(task, rest[0])) if rest else "", repeats=repeats))
    if (row := row_text(instances[0].doc)) is None:
        raise InputError(f"Document {name} of {task} cannot be stored. Keep to text, numbers, dates, lists and dicts.")
    frozen = tuple(_context(task, text) for text in contexts)
    target = target[0] if isinstance(target, list) and target else target
    is_option = isinstance(target, int) and 0 <= target < len(requests) and requests[0].type == "loglikelihood"
    answer = requests[target].continuation if is_option else str(target) * (requests[0].type != "loglikelihood_rolling")
    return Document(name, task, int(instances[0].doc_id), row, frozen, tuple(requests), shots, answer)
