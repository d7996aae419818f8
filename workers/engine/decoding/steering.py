"""The tokens that a checkpoint names to start, end or stay out of an output. Its other settings are not used."""

from dataclasses import dataclass
from typing import Any, Self

from evalq.workers.engine.tokenizing import chat
from evalq.workers.engine.tokenizing.tokens import Tokens


def _listed(config: Any, name: str) -> list[Any]:
    value = getattr(config, name, None)
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def decoder_opening(config: Any, generation_config: Any = None) -> Tokens:
    """The tokens from which an encoder-decoder writes, such as a target language's. Empty for any other model."""
    if not config.is_encoder_decoder:
        return ()
    starts = _listed(generation_config, "decoder_start_token_id")
    starts += [token for name in ("decoder_start", "bos", "pad") for token in _listed(config, f"{name}_token_id")]
    return int([*starts, 0][0]), *_listed(generation_config, "forced_bos_token_id")


@dataclass(frozen=True)
class Steering:
    """The tokens that end an output, and those that it may not hold."""

    eos: frozenset[int]
    suppressed: Tokens = ()
    suppressed_first: Tokens = ()
    """Those that are ruled out only as its first token."""

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> Self:
        config, vocabulary = model.generation_config, range(model.config.get_text_config().vocab_size)
        named = tokenizer.eos_token_id, chat.end_of_turn(tokenizer), *_listed(config, "eos_token_id")
        ends = {token for token in named if token is not None}
        bad = [word[0] for word in _listed(config, "bad_words_ids") if len(word) == 1 and word[0] not in ends]
        always, first = [*_listed(config, "suppress_tokens"), *bad], _listed(config, "begin_suppress_tokens")
        return cls(frozenset(ends), *(tuple(filter(vocabulary.__contains__, tokens)) for tokens in (always, first)))
