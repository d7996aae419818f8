"""What a checkpoint's chat template says about how the model can be asked. The template is read, and never run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalq.scheduler.models import weights
from evalq.scheduler.models.repositories import ModelFiles, Repository
from evalq.tasks.prompting.decoding import DecodingSupport, Feature

_TOKENIZER_CONFIG = "tokenizer_config.json"
_NAMED_AS_BASE = re.compile(r"(?i)[-_.](base|pt)\b")
_ADVICE: dict[Feature, str] = {
    "tools": "takes no tools. Name a --tokenizer whose template does",
    "reasoning_effort": "reads no reasoning effort. Give --thinking or --no-thinking in place of --reasoning-effort",
}


def settings(files: ModelFiles, name: str) -> dict[str, Any]:
    """A JSON file of a model or a tokenizer, which is empty if there is none."""
    return files[0].read(name) if name in files[1] else {}


def read(found: Repository, names: Sequence[str]) -> str:
    """The text of a tokenizer's chat templates, which is empty if it has none."""
    if own := [name for name in names if name.startswith("chat_template.")]:
        return "".join(found.path(name).read_text(encoding="utf-8", errors="replace") for name in own)
    return str(settings((found, list(names)), _TOKENIZER_CONFIG).get("chat_template") or "")


def is_chat_trained(template: str, model: ModelFiles, tokenizer: ModelFiles) -> bool:
    """Whether a model was trained on its chat template.

    Qwen's base models, and some that are named as base models, come with the template of their chat models. They end
    their text with a token that the template never writes, and training on chats changes that.
    """
    config, said = settings(model, weights.CONFIG), settings(tokenizer, _TOKENIZER_CONFIG)
    end = said.get("eos_token") or ""
    end = end.get("content", "") if isinstance(end, dict) else end
    ends = settings(model, weights.GENERATION_CONFIG).get("eos_token_id")
    ends_turns = "eos_token" in template or end in template or (isinstance(ends, list) and len(ends) > 1)
    may_be_base = str(config.get("model_type")).startswith("qwen") or _NAMED_AS_BASE.search(Path(model[0].origin).name)
    return bool(template) and (ends_turns or not may_be_base)


def lacking(template: str) -> dict[Feature, str]:
    """The features that a chat template has no variable for."""
    return {
        feature: f"has a chat template that {advice}"
        for feature, advice in _ADVICE.items()
        if not re.search(rf"\b{feature}\b", template)
    }


def support(template: str, generation_config: Mapping[str, Any]) -> DecodingSupport:
    return DecodingSupport(lacks_in_chat=lacking(template), recommended=generation_config)
