import json
import math
from dataclasses import replace

import pytest
import sacrebleu

from evalq.errors import InputError
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.splits import FormOnlyError
from evalq.tasks.requests import Generate, Score
from evalq.tasks.scorers import bleu
from tests.needs import shared
from tests.support.data_files import data_folder, questions
from tests.support.scripted import Scripted, freeze, options, outcomes, prompts, records, scores

NQ = BENCHMARKS["nq"]
PAIRS = [
    {"translation": {"de": "Der alte Zug steht noch in Bonn.", "en": "The old train is still in Bonn."}},
    {"translation": {"de": "Sie sagte „ja“, und ging.", "en": "She said “yes”, and went away."}},
    {"translation": {"de": "Es regnet seit drei Tagen.", "en": "It has rained for three days."}},
]
SWAG = {"activity_label": "Tea", "ctx_a": "A man boils water.", "ctx_b": "he pours IT", "label": "1"}
CAT, DOG = {"text": "He fed the cat"}, {"text": "She walked the dog"}
TRIVIA = {"question": "Who wrote it?", "answer": {"value": "Ann", "aliases": ["A. N.", "Ann"]}}
OTHER_TRIVIA = {"question": "where is it", "answer": {"value": "Rome", "aliases": ["Roma"]}}


@pytest.mark.parametrize(
    ("name", "k", "test", "demo", "prompt", "gold"),
    [
        ("lambada", 0, CAT, DOG, "He fed the", "cat"),
        ("lambada", 1, CAT, DOG, "Fill in blank:\n\nShe walked the ____. -> dog\n\nHe fed the ____. ->", "cat"),
        ("hellaswag", 0, SWAG | {"endings": ["up.", "out[step]."]}, {}, "Tea: A man boils water. He pours IT", "out."),
        ("triviaqa", 1, TRIVIA, OTHER_TRIVIA, "Q: Where is it?\nA: Rome\n\nQ: Who wrote it?\nA:", "Ann"),
        (
            "wmt16_de_en", 0, PAIRS[2], {},
            "Q: What is the English translation of Es regnet seit drei Tagen. A:", "It has rained for three days.",
        ),
        (
            "wmt16_en_de", 1, PAIRS[2], PAIRS[0],
            "The old train is still in Bonn. = Der alte Zug steht noch in Bonn.\n\nIt has rained for three days. =",
            "Es regnet seit drei Tagen.",
        ),
    ],
)  # fmt: skip
def test_prompts_are_the_papers(tmp_path, name, k, test, demo, prompt, gold):
    sources = data_folder(tmp_path, name.replace("en_de", "de_en"), [test], [demo])
    (record,) = records(freeze(BENCHMARKS[name], sources, k, "paper"))
    assert (record.instance.prompt, record.instance.gold) == (prompt, gold)


def test_ptb_is_one_detokenized_stream_with_perplexity_per_original_word(tmp_path):
    sources = data_folder(tmp_path, "ptb", [{"sentence": "it is n't $ N <unk>"}] * 40)
    model = Scripted()
    found = records(freeze(replace(BENCHMARKS["ptb"], shard_size=2), sources), model)
    line = "it isn't $1 ?\n"
    assert [request.text for request in model.requests] == [line * 16, line * 16, line * 8]
    assert model.requests[-1].before == (line * 16, line * 16)
    assert scores(found)["perplexity"] == pytest.approx(math.exp(len(line) / 7))


def test_a_choice_goes_to_the_best_likelihood_per_token(tmp_path):
    sources = data_folder(tmp_path, "hellaswag", [SWAG | {"endings": ["a.", "a much longer ending."]}])
    model = Scripted(like=lambda prompt, text: -3 if text == " a." else -6)
    found = scores(records(freeze(BENCHMARKS["hellaswag"], sources, protocol="harness"), model))
    assert (found["accuracy"], found["acc"], found["acc_norm"], found["gold_logprob"]) == (1, 0, 1, -6)


@pytest.mark.parametrize(
    ("answers", "written", "protocol", "output", "exact", "normalized"),
    [
        (["Paris", "Paris, France"], " Paris\nQ:", "fast", "Paris", 1, 1),
        (["Paris", "Paris, France"], " Paris, France\n", "fast", "Paris, France", 1, 1),
        (["8"], " 1984\n", "fast", "1984", 0, 0),
        (["The Beatles"], "\n beatles!\n", "fast", "beatles!", 0, 1),
        (["J. K. Rowling"], " J. K. Rowling\n", "paper", "J. K. Rowling", 1, 1),
        (["1,000"], " 1,000\n", "fast", "1,000", 1, 1),
        (["J. K. Rowling"], " J. K. Rowling\n", "harness", "J", 0, 0),
        (["1,000"], " 1,000\n", "harness", "1", 0, 0),
    ],
)
def test_generated_answers(tmp_path, answers, written, protocol, output, exact, normalized):
    sources = data_folder(tmp_path, "nq", [{"question": "which", "answer": answers}])
    (record,) = records(freeze(NQ, sources, protocol=protocol), Scripted(lambda prompt: written))
    assert record.instance.output == output
    assert (record.statistics["accuracy"], record.statistics["accuracy_normalized"]) == (exact, normalized)


@pytest.mark.parametrize(("protocol", "beams"), [("fast", 1), ("paper", 4), ("harness", 1)])
def test_only_the_papers_protocol_searches_with_beams(tmp_path, protocol, beams):
    model = Scripted()
    records(freeze(NQ, data_folder(tmp_path, "nq", questions(1)), protocol=protocol), model)
    assert [request.beams for request in model.requests if isinstance(request, Generate)] == [beams]


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize(
    ("protocol", "length", "max_length", "window"),
    [("fast", 500, None, 500), ("fast", 5000, 700, 700), ("paper", 5000, None, 2048)],
)
def test_a_long_prompt_drops_its_last_demonstrations_whole(tmp_path, protocol, length, max_length, window, chat):
    sources = data_folder(tmp_path, "nq", questions(1), questions(99, "shot"))

    def instance(k, length, max_length):
        frozen = freeze(NQ, sources, k, protocol, max_length=max_length, chat_template=chat)
        return records(frozen, Scripted(length=length))[0].instance

    fitted = instance(99, length, max_length)
    assert 0 < fitted.shots < 99
    assert fitted.prompt == instance(fitted.shots, 10**6, 10**6).prompt
    assert len(fitted.prompt) <= window - 32 < len(instance(fitted.shots + 1, 10**6, 10**6).prompt)


def test_a_chat_template_makes_turns_of_demonstrations(tmp_path):
    sources, model = data_folder(tmp_path, "lambada", [CAT], [DOG]), Scripted(lambda prompt: "cat")
    (record,) = records(freeze(BENCHMARKS["lambada"], sources, 1, chat_template=True), model)
    prompt = "<user>Fill in blank:\n\nShe walked the ____. -><assistant>dog<user>He fed the ____. -><assistant>"
    assert model.requests == [Score((prompt,), "cat")]
    assert record.instance.correct


def test_the_chat_template_is_in_the_hash_only_where_it_changes_a_prompt(tmp_path):
    def hashes(name):
        return {freeze(BENCHMARKS[name], Sources(tmp_path), chat_template=chat).hash for chat in (False, True)}

    assert (len(hashes("smoke_qa")), len(hashes("smoke_text"))) == (2, 1)
    assert "chat" not in freeze(BENCHMARKS["smoke_qa"], Sources(tmp_path)).definition


def test_sentences_reach_sacrebleu_as_one_stream(tmp_path):
    written = ["The old train is in Bonn.", "She said “yes”, and went.", "It has rained for three weeks."]
    by_source = {pair["translation"]["de"]: text for pair, text in zip(PAIRS, written, strict=True)}
    model = Scripted(lambda prompt: next(text for source, text in by_source.items() if source in prompt))
    frozen = freeze(replace(BENCHMARKS["wmt16_de_en"], shard_size=2), data_folder(tmp_path, "wmt16_de_en", PAIRS))
    found, references = scores(records(frozen, model)), [[pair["translation"]["en"] for pair in PAIRS]]
    assert 0 < found["sacrebleu"] == pytest.approx(sacrebleu.corpus_bleu(written, references).score)
    assert found["sacrebleu_intl"] == pytest.approx(sacrebleu.corpus_bleu(written, references, tokenize="intl").score)
    assert "nrefs:1|case:mixed|eff:no|tok:intl" in outcomes(frozen, model)[0].signatures["sacrebleu_intl"]


def test_bleu_equals_xlms_perl_scripts():
    golden = json.loads(shared("data/reference/xlm-bleu-golden.json").read_text())
    sentences = golden["tokenization"]
    assert [bleu.xlm_tokenize(one["text"], one["lang"]) for one in sentences] == [one["tokens"] for one in sentences]
    for corpus in golden["corpora"]:
        pairs = zip(corpus["hypotheses"], corpus["references"], strict=True)
        counts = [bleu.sentence_statistics("bleu", output, reference, corpus["lang"]) for output, reference in pairs]
        sums = [sum(column) for column in zip(*counts, strict=True)]
        assert round(bleu.corpus_score("bleu", sums), 2) == corpus["multi_bleu"]


def test_storycloze_loads_as_it_is_handed_out(tmp_path):
    frozen = freeze(BENCHMARKS["storycloze"], Sources(tmp_path, shared("data/benchmarks")), 2)
    assert (sum(shard.size for shard in frozen.shards), frozen.partial) == (1871, False)
    with pytest.raises(FormOnlyError, match=r"by form.*\$EVALQ_DATA/storycloze"):
        freeze(BENCHMARKS["storycloze"], Sources(tmp_path))


def test_a_short_local_copy_is_labelled_partial(tmp_path):
    frozen = freeze(NQ, data_folder(tmp_path, "nq", questions(5)))
    assert frozen.partial
    assert frozen.notes == ("partial: the local copy has 5 rows, the published split 3,610",)


@pytest.mark.parametrize(
    ("row", "message"),
    [({"question": "why"}, "row 2 of .* 'answer' is undefined"), ({"question": "why", "answer": []}, "row 2 .* empty")],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        freeze(NQ, data_folder(tmp_path, "nq", [*questions(1), row]))


def test_more_shots_than_the_pool_holds_are_refused(tmp_path):
    with pytest.raises(InputError, match="nq has 3 demonstrations"):
        freeze(NQ, data_folder(tmp_path, "nq", questions(1), questions(3, "shot")), 4)


def test_texts_hold_no_template_and_are_keyed_as_records_are(tmp_path):
    sources = data_folder(tmp_path, "nq", questions(9))
    texts = NQ.texts(sources, options(limit=2))
    assert list(texts.values()) == [row["question"] for row in questions(9)]
    frozen = freeze(NQ, sources, limit=2)
    assert [f"Q: {texts[record.instance.id].capitalize()}?\nA:" for record in records(frozen)] == prompts(frozen)
