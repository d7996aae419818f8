"""A real Llama whose weights are set by hand, so that each token is followed by the next of a given chain."""

from itertools import pairwise

import torch
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from evalq.workers.engine.loading.load import engine_for
from tests.workers.engine import families

_SPECIAL = ["</s>", "<unk>", "<|pad|>", "<|sep|>", "<think>", "</think>", "[Q]", "[/Q]"]
_CALL = ["<tool_call>", "</tool_call>"]
_WORDS = [*_SPECIAL, "?", ".", ":", "\n", " ", "A", "Oslo", " Oslo", "Rome", " Rome", " and", " more", *_CALL]


def tokenizer(template=None):
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(_WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\w+|[\s\S]"), "isolated")
    words.decoder = decoders.Fuse()
    words.add_special_tokens([AddedToken(token, special=True) for token in _SPECIAL + _CALL])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="</s>", unk_token="<unk>", chat_template=template
    )


@torch.no_grad()
def model(*chains):
    """A chain is tokens with spaces between them, and "▁" for a space in one. Two successors are equally likely."""
    wired = families.model(vocab_size=len(_WORDS), tie_word_embeddings=False, max_position_embeddings=512)
    for weight in [*wired.model.layers.parameters(), wired.lm_head.weight]:
        weight.zero_()
    wired.model.embed_tokens.weight.copy_(torch.eye(len(_WORDS), 32))
    for chain in chains:
        for token, following in pairwise(_WORDS.index(word.replace("▁", " ")) for word in chain.split(" ")):
            wired.lm_head.weight[following, token] = 5.0
    return wired


def engine(*chains, template=None, **options):
    return engine_for(model(*chains), tokenizer(template), **options)
