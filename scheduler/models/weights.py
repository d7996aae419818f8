"""Which files of a folder or a hub repository make up a model, and whether they are whole. It loads no tensor."""

import json
import re
import zipfile
from collections.abc import Callable, Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from evalq.errors import InputError

CONFIG, ADAPTER_CONFIG, GENERATION_CONFIG = "config.json", "adapter_config.json", "generation_config.json"
MAX_JSON_BYTES = 100 << 20

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "tokenizer.model.v*", "*.tiktoken", "tekken.json", "*.spm")
_TOKENIZER = (
    *_VOCABULARIES, "tokenizer_config.json", "merges.txt", "special_tokens_map.json", "added_tokens.json",
    "chat_template.*", "tokenization_*.py", "bpe.codes", "dict.txt", "emoji.json", "target_vocab.json",
)  # fmt: skip
_ENCODERS = re.compile(
    r"(al|camem|distil|electra|modern|mobile|neo|nomic_|conv|squeeze)?bert|(xlm-)?roberta.*|deberta.*|electra|mpnet"
)
_RAW_FORMATS = (
    (("zero_to_fp32.py", "*mp_rank_*_model_states.pt"), "DeepSpeed shards", "its zero_to_fp32.py"),
    (("pytorch_model_fsdp*",), "FSDP shards", "`accelerate merge-weights`"),
    (("common.pt", "mp_rank_*"), "Megatron shards", "Megatron Bridge's `AutoBridge.export_ckpt`"),
    (("*.distcp",), "a distributed checkpoint", "its trainer's converter, such as torchtitan's convert_to_hf.py,"),
    (("checkpoint_metadata.json",), "nanotron shards", "nanotron's convert_nanotron_to_hf.py"),
    (("model_world_size_*_rank_*.pt",), "verl shards", "`python -m verl.model_merger merge`"),
    (("model.pt", "rank[0-9]*.pt", "model_and_optim"), "OLMo weights", "OLMo's script for Hugging Face's format"),
)

ReadJson = Callable[[str], dict[str, Any]]


def _matching(names: Collection[str], patterns: Collection[str]) -> list[str]:
    return sorted(name for name in names if "/" not in name and any(fnmatch(name, each) for each in patterns))


def read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_JSON_BYTES >> 20} MiB.")
        value = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} {_flaw(error)}") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} is not a JSON object. Save the checkpoint again.")
    return value


def _flaw(error: Exception) -> str:
    """transformers reads these files itself, so a form that it refuses is refused here too."""
    if isinstance(error, UnicodeError):
        return "is not in UTF-8, which transformers needs. Save it as UTF-8."
    if not isinstance(error, json.JSONDecodeError):
        return "is nested too deeply, or holds too long a number. Save the checkpoint again."
    if error.doc.startswith("\ufeff"):
        return "starts with a byte-order mark, which transformers refuses. Save it as UTF-8 without one."
    return f"is not a whole JSON object (line {error.lineno}: {error.msg}). Fix it, or save the checkpoint again."


def model_files(origin: str, names: Collection[str], read: ReadJson) -> list[str]:
    """The files that transformers would load: never optimizer states, nor a second copy of the weights."""
    config = read(CONFIG) if CONFIG in names else {}
    choices = (str(config["transformers_weights"]),) if config.get("transformers_weights") else _WEIGHTS
    weights = next((name for name in choices if name in names), None)
    if weights is None:
        for patterns, kind, tool in _RAW_FORMATS:
            if _matching([Path(name).name for name in names], patterns):
                raise InputError(f"{origin} holds raw {kind}. Convert them with {tool}, and put {CONFIG} beside them.")
        raise InputError(f"{origin} has no weights ({_WEIGHTS[0]} or {_WEIGHTS[2]}). Save it with `save_pretrained`.")
    if CONFIG not in names:
        raise InputError(f"{origin} has no {CONFIG}. Save the model with `save_pretrained`.")
    shards = _shards(weights, read) if weights.endswith(".json") else []
    if weights.endswith(".json") and not shards:
        raise InputError(f"{weights} of {origin} lists no weights. Save the checkpoint again.")
    if missing := [shard for shard in shards if shard not in names]:
        raise InputError(f"{origin} lacks {missing[0]}, which its index lists. Copy or save the checkpoint whole.")
    code = ["*.py"] if "auto_map" in config else []
    return [CONFIG, weights, *shards, *_matching(names, [GENERATION_CONFIG, *code])]


def _shards(index: str, read: ReadJson) -> list[str]:
    listed = read(index).get("weight_map")
    return sorted(set(map(str, listed.values()))) if isinstance(listed, dict) else []


def other_saves(chosen: str, names: Collection[str], read: ReadJson) -> list[str]:
    """Weights, or an index with all of its shards, that lie beside the `chosen` ones and are not loaded."""
    found = []
    for name in _ADAPTER_WEIGHTS if chosen in _ADAPTER_WEIGHTS else _WEIGHTS:
        if name in names and name != chosen:
            files = _shards(name, read) if name.endswith(".json") else [name]
            if files and chosen not in files and set(files) <= set(names):
                found.append(name)
    return found


def adapter_files(origin: str, names: Collection[str]) -> list[str]:
    weights = next((name for name in _ADAPTER_WEIGHTS if name in names), None)
    if weights is None:
        raise InputError(f"{origin} has {ADAPTER_CONFIG} but no {_ADAPTER_WEIGHTS[0]}. Save the adapter again.")
    return [ADAPTER_CONFIG, weights]


def is_adapter(names: Collection[str]) -> bool:
    return ADAPTER_CONFIG in names and (CONFIG not in names or not any(name in names for name in _WEIGHTS))


def tokenizer_files(names: Collection[str]) -> list[str]:
    """Empty if there is no tokenizer. Without its own config, the model's says which class it is."""
    if not _matching(names, _VOCABULARIES):
        return []
    return _matching(names, _TOKENIZER if "tokenizer_config.json" in names else (*_TOKENIZER, CONFIG))


def tokenizer_code(names: Collection[str], read: ReadJson) -> list[str]:
    """The files that a tokenizer with code of its own may import."""
    has_code = "tokenizer_config.json" in names and "auto_map" in read("tokenizer_config.json")
    return _matching(names, ["*.py"]) if has_code else []


def may_be_loaded(names: Collection[str]) -> list[str]:
    """A quick and generous choice, for when there is no time to read any of them."""
    return _matching(names, (*_TOKENIZER, "*config.json", "*.index.json", "*.py")) + list(filter(holds_weights, names))


def holds_weights(name: str) -> bool:
    return bool(_matching([name], ("model*.safetensors", "pytorch_model*.bin", "adapter_model.*")))


def is_loadable(name: str) -> bool:
    """Whether a file is one in which transformers or peft keeps weights."""
    return bool(re.fullmatch(r"(adapter_|pytorch_)?model([-.].*)?\.(safetensors|bin)", name))


def check_generative(origin: str, config: dict[str, Any]) -> None:
    heads = str(config.get("architectures") or "")
    encoder = _ENCODERS.fullmatch(str(config.get("model_type"))) and not config.get("is_decoder")
    if encoder or "ForMaskedLM" in heads:
        raise InputError(
            f"{origin} is an encoder-only model, which cannot continue a text. Use a causal or encoder-decoder model."
        )


def declared_dtype(config: dict[str, Any]) -> str | None:
    """The dtype that a config names, at its top or for its text model."""
    for part in (config, config.get("text_config")):
        if isinstance(part, dict) and (named := part.get("dtype") or part.get("torch_dtype")):
            return str(named) if named in ("float16", "bfloat16") else "float32"
    return None


def stored_types(path: Path) -> set[str]:
    """The types of a safetensors file's tensors, such as BF16."""
    from safetensors import safe_open

    with safe_open(path, framework="numpy") as file:
        return {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118


def check_whole(path: Path) -> None:
    """Refuse a file that is cut short, as one is while it is being written."""
    if path.suffix == ".json":
        read_json(path)
    elif path.suffix == ".safetensors":
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(path, framework="numpy"):
                pass
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} is cut short or damaged ({error}). Copy or save it again.") from None
    elif path.suffix == ".bin":
        with path.open("rb") as file:
            old_format = file.read(1) == b"\x80"  # a bare pickle, which has no table of contents to check
        if not (old_format or zipfile.is_zipfile(path)):
            raise InputError(f"{path} is cut short or damaged. Copy or save it again.")
