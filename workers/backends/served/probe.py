"""Finds what a server really does, by a few small requests. Servers ignore in silence what they cannot do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast, get_args

from evalq.errors import InputError, ModelError, UnusableModelError, suggest
from evalq.tasks.prompting.decoding import DecodingSupport, Feature
from evalq.tasks.requests import Conversation, Generate
from evalq.workers.backends.served.client import Client, Json, RefusedRequestError
from evalq.workers.backends.served.generation import Fields, Prompt, Written, path_and_body, smallest_request, write
from evalq.workers.backends.served.logprobs import Dialect, TokenLogprobs, TokenScore, text_logprobs
from evalq.workers.backends.served.vocabulary import ServerTokenizer, TokenizerApi
from evalq.workers.engine.tokenizing.tokens import Tokenizer

T = TypeVar("T")

_CONTEXT = "Zürich, 1984:\n\n  x = f(y) + 3.14; so it is"  # tokenizers differ on it, and it fills a block of a cache
_UNLIKELY = " a kettle"
_SHORT_CHAT = Conversation(("a",))
_MOST_FOR_ONE_LETTER = 3  # tokens, with BOS and EOS; a chat template has more
_DESCRIBED = ("id", "owned_by", "root", "parent", "max_model_len", "context_length", "context_window", "meta")
_READ_TEMPLATE_OPTIONS = ("vllm", "sglang", "llamacpp")


@dataclass(frozen=True)
class Features:
    """What a probe found."""

    description: Json
    """What the server says of the model. It must not change while a job runs."""
    build: str | None = None
    completions: Fields | None = None
    """None if there is no such endpoint, or it wraps a prompt in a template."""
    chat: Fields | None = None
    counts: bool = False
    """It reports how many tokens a prompt had."""
    tokenizer_api: TokenizerApi | None = None
    bos_token: str | None = None
    takes_tokens: bool = False
    """A prompt can be token ids, and there is a tokenizer to make them."""
    renders_chat: bool = False
    """A chat can be token ids too."""
    dialect: Dialect | None = None
    slots: int | None = None
    answers_as: Sequence[str] = ()
    """The names of the model in its replies. They must not change either."""
    adapter: str | None = None
    """One that SGLang must be told on every request, or it uses the base model."""
    refused: Sequence[str] = ()
    """Of "temperature", "seed", "effort" and "no effort", those that it answers with an error."""
    first_choices: bool = True
    """With log-probabilities it also gives the likeliest token."""

    def configure(self, client: Client) -> None:
        client.always = {"lora_path": self.adapter} if self.adapter else {}
        client.never = ("seed",) if "seed" in self.refused else ()

    @property
    def decoding(self) -> DecodingSupport:
        owner, is_open = (
            self.description.get("owned_by"),
            (self.chat or self.completions) in ("extended", "transformers"),
        )
        by_effort = not (self.renders_chat or self.chat == "transformers" or owner in _READ_TEMPLATE_OPTIONS)
        lacks: dict[Feature, str] = {}
        if "temperature" in self.refused:
            lacks |= dict.fromkeys(
                ("greedy", "temperature", "top_p"), "takes no temperature but 1, and no top-p. Give --temperature 1"
            )
        if not is_open or owner == "library":  # the latter is Ollama
            lacks["top_k"] = "does not read a top-k. Leave out --top-k"
        if not self.first_choices:
            lacks["first_choice"] = "does not say which token is the likeliest. Choose a task of another shape"
        in_chat: dict[Feature, str] = {}
        if not self.renders_chat:
            in_chat["prefill"] = "cannot continue a started turn. Name its --tokenizer, or end with the user's turn"
        if "effort" in self.refused and not self.renders_chat:
            in_chat["reasoning_effort"] = "takes no reasoning effort. Leave out --reasoning-effort"
            in_chat |= {"thinking": "cannot be told to think. Leave out --thinking"} if by_effort else {}
        elif by_effort and "no effort" in self.refused:
            in_chat["no_thinking"] = "always thinks. Give --reasoning-effort low, or leave out --no-thinking"
        return DecodingSupport(lacks, in_chat, thinks_by_effort=by_effort and "effort" not in self.refused)

    @property
    def context_length(self) -> int | None:
        stated = self.description | (self.description.get("meta") or {})
        lengths = (stated.get(name) for name in ("max_model_len", "n_ctx", "context_length", "context_window"))
        return next((length for length in lengths if isinstance(length, int) and length > 0), None)

    @property
    def effects(self) -> list[object]:
        """What changes a model's responses."""
        return [self.context_length, self.takes_tokens, self.renders_chat, bool(self.dialect)]

    @property
    def canary(self) -> tuple[str, Json]:
        fields = self.completions or self.chat or "standard"
        return path_and_body(smallest_request(fields), "a" if self.completions else _SHORT_CHAT, fields)


def _tried(client: Client, call: Callable[[], T]) -> T | None:
    """A gateway may refuse a good key for a path that it does not know."""
    with suppress(RefusedRequestError, UnusableModelError), client.reading():
        return call()
    return None


def listed_models(client: Client) -> dict[str, Json]:
    def listed() -> dict[str, Json]:
        cards = {card["id"]: card for card in client.send("/models")["data"]}
        return {name: {key: card[key] for key in _DESCRIBED if card.get(key)} for name, card in cards.items()}

    return _tried(client, listed) or {}


def description_in(models: dict[str, Json], name: str) -> Json:
    """Ollama lists a name with its tag, and llama-server its file. A LoRA adapter has its base's context length."""
    card = models.get(name) or models.get(f"{name}:latest") or (next(iter(models.values())) if len(models) == 1 else {})
    return models.get(card.get("parent", ""), {}) | card


def _write(client: Client, prompt: Prompt, fields: Fields) -> Written:
    return write(client, smallest_request(fields), prompt, fields)


def _first_answer(client: Client, prompt: Prompt, refusals: list[str]) -> tuple[Fields | None, Written | None]:
    for fields in get_args(Fields):
        try:
            written = _write(client, prompt, fields)
        except RefusedRequestError as error:
            refusals.append(str(error))
            if error.status not in (400, 422):
                break
        else:
            client.canary = path_and_body(smallest_request(fields), prompt, fields)
            return fields, written
    return None, None


def _check_name(client: Client, models: dict[str, Json], written: Written | None, refusals: list[str]) -> None:
    if written is None:
        advice = "" if models else "Check --base-url, which mostly ends in /v1."
        if ".azure.com" in client.url and not client.url.endswith("/openai/v1"):
            advice = "For Azure, --base-url ends in /openai/v1, and the model's name is its deployment's."
        elif models and client.model not in models:
            advice = suggest(client.model, models, f"It serves {', '.join(list(models)[:8])}.")
        raise InputError(f"{refusals[-1]} {advice}".strip())
    if list(models) == [written.model] and client.model not in str(written.model):
        raise InputError(f'{client.url} answers any name with "{written.model}". Give --model openai:{written.model}.')


def _plausible(scores: Sequence[TokenScore] | None) -> bool:
    """A server that reports a token after forcing it, or makes values up, finds the unlikely text certain."""
    return bool(scores) and all(s.logprob <= 0 for s in scores or ()) and sum(s.logprob for s in scores or ()) < -0.01


def _dialect(client: Client, tokenizer: Tokenizer) -> Dialect | None:
    whole, length = tokenizer.pair((_CONTEXT,), _UNLIKELY)

    def scores(dialect: Dialect) -> list[TokenScore] | None:
        read = getattr(TokenLogprobs(client, tokenizer), dialect)
        return _tried(client, partial(read, whole[:length], whole[length:]))

    for dialect in get_args(Dialect):
        if _plausible(first := scores(dialect)):
            if dialect != "vllm_cached":
                return cast(Dialect, dialect)
            # The second answer comes from the cache, which has been reported to give other values.
            pairs = zip(first or (), scores(dialect) or (), strict=False)
            if [abs(cold.logprob - warm.logprob) < 0.5 for cold, warm in pairs] == [True] * len(whole[length:]):
                return "vllm_cached"
    return None


def _server_tokenizer(client: Client, found: Features) -> tuple[Features, Tokenizer | None]:
    api: TokenizerApi = "llama" if found.description.get("owned_by") == "llamacpp" else "vllm"
    if api == "llama":
        said = _tried(client, partial(client.send, f"{client.root}/props")) or {}
        found = replace(found, bos_token=said.get("bos_token"), slots=said.get("total_slots"))
    tokenizer = _tried(client, partial(ServerTokenizer, client, api, found.bos_token))
    return (replace(found, tokenizer_api=api), tokenizer) if tokenizer else (found, None)


def _chat_tokens(tokenizer: Tokenizer) -> tuple[int, ...]:
    """How many tokens `_SHORT_CHAT` has, with and without a BOS token that the template lacks."""
    with suppress(ModelError):
        tokens = len(tokenizer.context((tokenizer.chat(_SHORT_CHAT),)))
        return tokens, tokens - len(tokenizer.start)
    return ()


def _with_tokens(
    client: Client, found: Features, given: Tokenizer | None, counted: int | None, in_chat: int | None
) -> Features:
    """`counted` and `in_chat` are how many tokens the server made of `_CONTEXT` and of `_SHORT_CHAT`."""
    assert found.completions
    found, served = _server_tokenizer(client, found)
    if not (tokenizer := given or served):
        return found
    tokens = tokenizer.context((_CONTEXT,))
    differs = counted is not None and counted != len(tokens + tokenizer.end)
    if given and (differs or (served and served.context((_CONTEXT,)) != tokens)):
        raise InputError(f"The tokenizer gives other tokens than {client.url} does. Name the model's own --tokenizer.")
    written = _tried(client, partial(_write, client, tokens, found.completions or "standard"))
    if differs or not written or written.prompt_tokens != len(tokens):
        return replace(found, tokenizer_api=None)
    # A template's text does not give its tokens back with every server's tokenizer. The user's is taken as it is.
    renders = bool(_chat_tokens(given)) if given else in_chat is not None and in_chat in _chat_tokens(tokenizer)
    return replace(found, takes_tokens=True, renders_chat=renders, dialect=_dialect(client, tokenizer))


def _adapter(client: Client, models: dict[str, Json]) -> str | None:
    """SGLang answers any name with its base model, so one that it does not list is refused."""
    if not any(card.get("owned_by") == "sglang" for card in models.values()):
        return None
    name = client.model if client.model in models else client.model.rpartition(":")[2]
    if name not in models:
        advice = suggest(name, models, f"It serves {', '.join(list(models)[:8])}.")
        raise InputError(f'{client.url} does not list "{name}", and would answer with its base model. {advice}')
    return name if models[name].get("parent") else None


def _refused(client: Client, found: Features) -> Iterator[str]:
    """Open servers refuse none of these. What they ignore, evalq sends in the form that they read."""
    fields = found.chat or found.completions
    assert fields
    prompt, smallest = _SHORT_CHAT if found.chat else "a", smallest_request(fields)

    def refuses(request: Generate, asked: Prompt = prompt) -> bool:
        return _tried(client, partial(write, client, request, asked, fields)) is None

    if found.description.get("owned_by") in _READ_TEMPLATE_OPTIONS or fields == "transformers":
        return
    client.never = ()
    if refuses(replace(smallest, temperature=1)):
        client.never = ("seed",)
        yield "seed"
    if fields == "reasoning" and refuses(replace(smallest, temperature=0)):
        yield "temperature"
    for name, effort in (("effort", "low"), ("no effort", "none")) if found.chat else ():
        if refuses(smallest, replace(_SHORT_CHAT, reasoning_effort=effort)):
            yield name


def probe(client: Client, tokenizer: Any = None) -> Features:
    """`tokenizer` is one of transformers, and is checked against the server."""
    models, refusals = listed_models(client), list[str]()
    adapter = _adapter(client, models)
    Features({}, adapter=adapter, refused=["seed"]).configure(client)
    completions, raw = _first_answer(client, "a", refusals)
    chat, chatted = _first_answer(client, _SHORT_CHAT, refusals)
    _check_name(client, models, short := raw or chatted, refusals)
    assert short
    longer = _write(client, _CONTEXT if raw else Conversation((_CONTEXT,)), completions or chat or "standard")
    counts = (longer.prompt_tokens or 0) > (short.prompt_tokens or 0) > 0
    found = Features(description_in(models, adapter or client.model), short.build, completions, chat, counts)
    names = sorted({each.model for each in (raw, chatted, longer) if each and each.model})
    found = replace(found, answers_as=names, adapter=adapter, refused=list(_refused(client, found)))
    found.configure(client)
    if not raw or (counts and (raw.prompt_tokens or 0) > _MOST_FOR_ONE_LETTER):
        return replace(found, completions=None)
    given = None if tokenizer is None else Tokenizer(tokenizer)
    found = _with_tokens(
        client, found, given, longer.prompt_tokens if counts else None, chatted.prompt_tokens if chatted else None
    )
    if found.takes_tokens and found.dialect != "echo":
        return found
    scores = _tried(client, lambda: text_logprobs(client, _CONTEXT, _UNLIKELY)[0])
    if not _plausible(scores):
        return found
    return replace(found, dialect="echo", first_choices=any(each.first_choice for each in scores or ()))
