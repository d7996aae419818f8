"""Tokens and the chat template of a served model, from the server's own endpoints. Without those, an estimate."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from evalq.tasks.requests import Conversation
from evalq.workers.backends.served.client import Client
from evalq.workers.engine.tokenizing.tokens import Tokenizer, Tokens

TokenizerApi = Literal["llama", "vllm"]
"""SGLang has vLLM's."""

_PIECE = re.compile(r"[A-Za-z]{1,7}|[^ ]")


def estimated_tokens(text: str) -> int:
    """A token for each short word, digit or sign."""
    return len(_PIECE.findall(text))


@dataclass
class _Endpoints:
    """As much of a transformers tokenizer as `Tokenizer` needs."""

    client: Client
    api: TokenizerApi
    bos_token: str
    eos_token_id = None

    def encode(self, text: str, add_special_tokens: bool = True, verbose: bool = False) -> list[int]:
        names = ("content", "add_special") if self.api == "llama" else ("prompt", "add_special_tokens")
        if not text:
            return []
        body = dict(zip(names, (text, add_special_tokens), strict=True))
        with self.client.reading():
            return list(map(int, self.client.send(f"{self.client.root}/tokenize", body)["tokens"]))

    def decode(self, tokens: Sequence[int], **_: object) -> str:
        """Special tokens are always kept, as only SGLang could drop them."""
        reply = self.client.send(f"{self.client.root}/detokenize", {"tokens": tokens, "skip_special_tokens": False})
        return str(reply.get("content") or reply.get("prompt") or reply.get("text") or "")

    @cached_property
    def bos_token_id(self) -> int | None:
        return tokens[0] if len(tokens := self.encode(self.bos_token, False)) == 1 else None


class ServerTokenizer(Tokenizer):
    """The engine's rules for BOS tokens and joins, over a server's vocabulary. Threads may share it."""

    def __init__(self, client: Client, api: TokenizerApi, bos_token: str | None) -> None:
        """Only llama-server names its BOS token. The usual one stands in where a tokenizer adds none."""
        self._client, self._api = client, api
        super().__init__(_Endpoints(client, api, bos_token or "<|endoftext|>"))

    def _encode(self, text: str) -> Tokens:
        return self._whole(text)

    def is_token(self, text: str) -> bool:
        return len(self.encode(text)) == 1

    def chat(self, conversation: Conversation) -> str:
        client = self._client
        body = {"messages": conversation.messages, "chat_template_kwargs": conversation.template_options}
        body |= {"tools": list(map(json.loads, conversation.tools))} if conversation.tools else {}
        with client.reading():
            if self._api == "llama":
                return str(client.send(f"{client.root}/apply-template", body)["prompt"])
            return self._decode(client.send(f"{client.root}/tokenize", body)["tokens"], keep_special=True)
