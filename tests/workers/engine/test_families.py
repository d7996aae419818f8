"""Every family, on each path that it can take, against transformers on one request at a time."""

import pytest
import torch
import transformers

from evalq.tasks.requests import Generate, Score
from evalq.workers.engine.attention import interface
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.paths import branched
from evalq.workers.engine.paths.base import Budget
from tests import tiny
from tests.workers.engine import families, plain

TIGHT = Budget(cached=48, step=7, logits=3, tile=4)
PAGED = Budget(cached=256, step=64, logits=16, tile=16, paged=96, block=4)


def _reference(family):
    model = families.model(family)
    model.set_attn_implementation("eager")  # the only one of transformers' own that caps Gemma 2's scores
    return model


@pytest.mark.parametrize("family", families.PACKED)
def test_a_family_shares_prefixes_and_both_paths_are_right(family):
    expected = plain.answers(_reference(family), tiny.tokenizer())
    packed, padded = families.engine(family), families.engine(family, share_prefixes=False)
    assert (packed.path.name, padded.path.name) == ("packed", "padded")
    assert str(packed.path).endswith("decoding in blocks")
    assert plain.ask(packed) == expected
    assert plain.ask(padded) == expected
    assert packed.path.computed < packed.asked / 2 < padded.path.computed
    for packed.budget in (TIGHT, PAGED):
        assert plain.ask(packed) == expected


@pytest.mark.parametrize("family", families.BRANCHED)
def test_a_family_that_a_trie_would_break_branches_from_a_copy_of_its_cache(family):
    shots = plain.REQUESTS[0].context[0][:-12]
    questions = ["Q: rain?\nA:", "Q: 3", "Q: 1 2", "?", "She was", "Q: to?", "The", "1"]
    requests = [Generate((shots + question,), ("e",), 5) for question in questions]
    requests += [Score((shots + question,), answer) for question in questions for answer in (" the", " to", " 1 2")]
    expected = plain.answers(_reference(family), tiny.tokenizer(), [*requests, *plain.REQUESTS])
    engine = families.engine(family)
    assert str(engine.path) == "branched path" + ", decoding in blocks" * (family != "bloom")
    assert plain.ask(engine, requests) == expected[: len(requests)]
    assert engine.path.computed < engine.asked / 3
    for engine.budget in (TIGHT, PAGED):
        assert plain.ask(engine, [*requests, *plain.REQUESTS]) == expected
    assert plain.ask(families.engine(family, share_prefixes=False)) == expected[len(requests) :]


@pytest.mark.parametrize("family", families.PADDED)
def test_a_family_that_can_share_nothing_takes_the_plain_path_and_says_why(family, caplog):
    engine = families.engine(family)
    assert "shares no prefixes: its rotary scaling" in caplog.text
    assert engine.path.name == "padded"
    assert plain.ask(engine) == plain.answers(_reference(family), tiny.tokenizer())


def test_longrope_gives_each_row_the_frequencies_of_its_own_length():
    requests = [Score((" 1 2" * count,), " 3 4") for count in (2, 13)]
    assert len(tiny.tokenizer().encode(requests[1].context[0])) > 48
    expected = plain.answers(families.model("phi3/longrope"), tiny.tokenizer(), requests)
    assert plain.ask(families.engine("phi3/longrope"), requests) == expected


@pytest.mark.parametrize("family", families.ENCODER_DECODERS)
def test_an_encoder_decoder_reads_the_context_and_writes_the_rest(family):
    tokenizer = families.sentencepiece("$A </s>")
    expected = plain.answers(families.model(family), tokenizer)
    engine = families.engine(family, tokenizer)
    assert engine.path.name == "padded"
    assert plain.ask(engine) == expected
    assert engine.count(("She was",)) == len(tokenizer.encode("She was"))
    engine.budget = TIGHT
    assert plain.ask(engine) == expected


def test_an_encoder_keeps_the_end_of_a_long_context():
    tokenizer = families.sentencepiece("$A </s>")
    context, target = tokenizer.encode("1 2 3 " * 5 + "4"), tokenizer.encode(" Paris", add_special_tokens=False)
    (found,) = families.engine("t5", tokenizer).answer([Score(("1 2 3 " * 5 + "4",), " Paris")], window=8)
    assert found.truncated
    assert found.logprob == pytest.approx(plain.score(families.model("t5"), [0], target, context[-8:]), abs=1e-3)


def test_gemma_3_with_its_vision_tower_shares_prefixes():
    def model():
        torch.manual_seed(0)
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        text = families.model("gemma3_text").config.to_dict()
        config = transformers.Gemma3Config(text_config=text, vision_config=vision, initializer_range=0.2)
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    engine = engine_for(model(), tiny.tokenizer())
    assert engine.path.name == "packed"
    assert plain.ask(engine) == plain.answers(model(), tiny.tokenizer())


@pytest.mark.parametrize("family", ["mistral", "bloom", "mamba", "t5"])
def test_beams_in_a_batch_equal_beams_alone(family):
    requests = [Generate((text,), ("e",), 5, beams=3) for text in ("She was", "She was unable to", "Q: What")]
    alone = families.engine(family, share_prefixes=False)
    assert plain.ask(families.engine(family), requests) == [plain.ask(alone, [request])[0] for request in requests]


def test_the_self_check_catches_an_attention_that_the_config_does_not_reveal(monkeypatch):
    attend = interface.ForwardPass.attend
    monkeypatch.setattr(interface.ForwardPass, "attend", lambda self, query, *rest: attend(self, query * 2, *rest))
    engine = families.engine()
    assert engine.path.name == "branched"
    assert plain.ask(engine) == plain.answers(families.model(), tiny.tokenizer())


@pytest.mark.parametrize(("family", "stride"), [("mamba", 1), ("qwen3_5_text", families.WINDOW)])
def test_a_state_that_several_tokens_would_not_read_is_found_in_bfloat16_too(family, stride):
    assert engine_for(families.model(family).bfloat16(), tiny.tokenizer()).path._stride == stride


def test_the_self_check_catches_a_cache_that_is_copied_wrongly(monkeypatch, caplog):
    monkeypatch.setattr(branched, "deepcopy", lambda cache: cache)
    engine = engine_for(families.model("lfm2"), tiny.tokenizer())
    assert engine.path.name == "padded" and "shares no prefixes" in caplog.text
    assert plain.ask(engine) == plain.answers(families.model("lfm2"), tiny.tokenizer())
