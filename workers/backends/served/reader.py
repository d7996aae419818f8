"""The side of a served model that asks for no answers: its context length, its tokens and its chat template."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Unpack

from evalq.tasks.requests import ChatOptions, Conversation, Generate, Generated, Request, Response, Score, Scored, Turn
from evalq.workers.backends.served.client import Client
from evalq.workers.backends.served.probe import Features
from evalq.workers.backends.served.text_prompts import is_transcript, transcript
from evalq.workers.backends.served.vocabulary import ServerTokenizer, estimated_tokens
from evalq.workers.engine.tokenizing.tokens import Tokenizer

_UNKNOWN_LENGTH = 1 << 20


class ServedReader:
    """Fulfils the `Tokenizing` protocol: with a tokenizer of transformers, the server's, or an estimate."""

    def __init__(self, features: Features, tokenizer: Any, client: Client | None = None) -> None:
        self._features = features
        self._tokenizer = None if tokenizer is None else Tokenizer(tokenizer)
        self._tokenizing = threading.Lock() if self._tokenizer else nullcontext()
        if client and features.tokenizer_api and not self._tokenizer:
            self._tokenizer = ServerTokenizer(client, features.tokenizer_api, features.bos_token)
        self.spare = 8 if features.dialect == "sglang" else 2
        """To score a full context, a server must also read the last target and write a token. SGLang keeps six more."""
        self.length = features.context_length - self.spare if features.context_length else _UNKNOWN_LENGTH

    def count(self, context: tuple[str, ...]) -> int:
        with self._tokenizing:
            return len(self._tokenizer.context(context)) if self._tokenizer else sum(map(estimated_tokens, context))

    def is_token(self, text: str) -> bool:
        return bool(self._tokenizer and self._tokenizer.is_token(text))

    def chat(self, turns: Sequence[Turn], **options: Unpack[ChatOptions]) -> str:
        conversation = Conversation(tuple(turns), **options)
        if self._tokenizer and self._features.renders_chat:
            return self._tokenizer.chat(conversation)
        return transcript(conversation)

    def can_answer(self, request: Request) -> bool:
        """A task that writes asks for the gold answer's score too, and does without it."""
        if isinstance(request, Generate):
            return True
        return bool(self._features.dialect) and not (isinstance(request, Score) and is_transcript(request.context))


class ServedCounter(ServedReader):
    """For `--dry-run`: gives empty responses, and counts the prompts' tokens. It cannot know what a server caches."""

    asked = computed = 0

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        for request in filter(self.can_answer, requests):
            if isinstance(request, Generate | Score):
                tokens = min(window, self.count((*request.context, getattr(request, "continuation", ""))))
            else:
                tokens = self.count((request.text,))
            self.asked, self.computed = self.asked + tokens, self.computed + tokens
        return [
            Generated("", None) if isinstance(each, Generate) else Scored(0, 0, False, False, "") for each in requests
        ]
