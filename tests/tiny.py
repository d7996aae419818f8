"""Tiny random checkpoints that need no download."""

from functools import cache

_TEXT = (
    "Q: What is the capital of France?\nA: Paris\n\nPredict the value of rain: ||yes||no|| The city is Oslo. "
    "The temp is 3.5. She was unable to find the kettle, and then he said that it was in the house."
)


@cache
def tokenizer():
    """Byte-level BPE, as GPT-2's, so it takes any text."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([_TEXT] * 2, vocab_size=360, special_tokens=["<|endoftext|>"], show_progress=False)
    end = "<|endoftext|>"
    return PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, bos_token=end, eos_token=end)


def model(seed=0, window=1024):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    sizes = {"n_positions": window, "n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.2}
    return GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer()), bos_token_id=0, eos_token_id=0, **sizes)).eval()


def checkpoint(folder, seed=0, window=1024):
    model(seed, window).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
