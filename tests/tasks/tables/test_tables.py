import json
import re
import shutil

import pytest

from evalq.errors import InputError
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.files import read_table
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import unpack
from evalq.tasks.tables.definition import TABULA_TERMINATOR, TERMINATOR, TableRow
from evalq.tasks.tables.members import members
from evalq.tasks.tables.prepare import TableFile, features, question_for
from evalq.tasks.tables.target import read_target
from tests.needs import shared
from tests.support.data_files import table
from tests.support.scripted import Scripted, freeze, options, outcomes, prompts, records, scores


def parity(rows, labels=("even", "odd"), note="x"):
    return "n,note,kind\n" + "".join(f"{at},{note},{labels[at % 2]}\n" for at in range(rows))


def numbers(prompt):
    return [int(number) for number in re.findall(r"The n is (\d+)", prompt)]


def oracle(change=lambda label: label + TERMINATOR, labels=("even", "odd"), **more):
    return Scripted(lambda prompt: change(labels[numbers(prompt)[-1] % 2]), **more)


@pytest.mark.parametrize("number", range(13))
def test_prompts_equal_the_authors(tmp_path, number):
    case = json.loads(shared("data/tabular/golden_prompts.json").read_text())[number]
    file = TableFile(tmp_path / "golden.csv", case["target"])
    file.path.write_text(case["csv"])
    cells, picked = read_table(file.path), [*case["shot_rows"], case["test_row"]]
    target = read_target(cells[file.target], "number" if case["regression"] else "classes", "the target")
    sentences = features(cells, file, picked, authors_loader=True)
    *shots, row = (
        TableRow("", text, target.labels[target.codes[at]]) for at, text in zip(picked, sentences, strict=True)
    )
    assert sorted(target.labels) == sorted(case["choice_order"])
    assert "".join(question_for(file, case["choice_order"]).prompt(shots, row, TABULA_TERMINATOR)) == case["prompt"]
    if case["name"] == "regression_missing_target":  # the authors put such a row in the top class; evalq drops it
        assert target.codes[case["test_row"]] == -1
    else:
        assert row.label + TABULA_TERMINATOR == case["completion"]


@pytest.mark.parametrize(("protocol", "shown"), [("fast", "33.6"), ("paper", "33.599998474121094")])
def test_only_paper_passes_numbers_through_float32(tmp_path, protocol, shown):
    (prompt,) = prompts(freeze(*table(tmp_path, parity(9, note="33.6"), "kind"), 0, protocol, limit=1))
    assert f"The note is {shown}. What" in prompt


@pytest.mark.parametrize("protocol", ["fast", "paper"])
@pytest.mark.parametrize(
    ("change", "accuracy", "no_terminator", "no_label"),
    [
        (lambda label: label + TERMINATOR + "and more", 1, 0, 0),
        (lambda label: label, 0, 1, 0),
        (lambda label: label.upper() + TERMINATOR, 0, 0, 1),
        (lambda label: " " + label + TERMINATOR, 0, None, 1),
        (lambda label: label + " indeed" + TERMINATOR, 0, None, 1),
        (lambda label: {"odd": "even", "even": "odd"}[label] + TERMINATOR, 0, 0, 0),
    ],
)
def test_only_label_and_terminator_is_right(tmp_path, protocol, change, accuracy, no_terminator, no_label):
    found = scores(records(freeze(*table(tmp_path, parity(40), "kind"), 2, protocol), oracle(change)))
    assert (found["accuracy"], found["no_label"]) == pytest.approx((accuracy, no_label))
    assert no_terminator is None or found["no_terminator"] == pytest.approx(no_terminator)


def test_markers_in_cells_and_bars_in_labels_are_scored_rightly(tmp_path):
    labels = ("a||b", "a")
    frozen = freeze(*table(tmp_path, parity(40, labels, f"<|endinput|>a{TERMINATOR}||"), "kind"), 2)
    assert all(record.instance.correct for record in records(frozen, oracle(labels=labels)))
    always_a = records(frozen, Scripted(lambda prompt: "a" + TERMINATOR))
    assert {(record.instance.gold, record.instance.correct) for record in always_a} == {("a", True), ("a||b", False)}


def test_a_label_that_holds_the_terminator_needs_another(tmp_path):
    labels = (f"a{TERMINATOR}b", "a")
    benchmark, sources = table(tmp_path, parity(40, labels), "kind")
    with pytest.raises(InputError, match="--terminator"):
        freeze(benchmark, sources)
    found = records(freeze(benchmark, sources, terminator="§"), oracle(lambda label: label + "§", labels))
    assert scores(found)["accuracy"] == pytest.approx(1)


def test_tabulas_own_terminator_is_used_where_it_is_a_token(tmp_path):
    model = oracle(lambda label: label + TABULA_TERMINATOR, tokens=[TABULA_TERMINATOR])
    found = records(freeze(*table(tmp_path, parity(40), "kind"), 1), model)
    assert all(record.instance.correct and TABULA_TERMINATOR in record.instance.prompt for record in found)


def test_a_chat_template_makes_turns_of_shots(tmp_path):
    benchmark, sources = table(tmp_path, parity(40), "kind")
    plain, chat = (prompts(freeze(benchmark, sources, 2, chat_template=chat))[0] for chat in (False, True))
    assert chat == "<user>" + plain.replace("input|>", "input|><assistant>").replace(TERMINATOR, TERMINATOR + "<user>")


@pytest.mark.parametrize(("protocol", "draws"), [("fast", 8), ("paper", 128)])
def test_test_rows_are_the_same_at_every_k_and_never_shots(tmp_path, protocol, draws):
    benchmark, sources = table(tmp_path, parity(300), "kind")
    frozen = benchmark.freeze(sources, [0, 3, 32], options(protocol))
    none, few, many = ([numbers(prompt) for prompt in prompts(one)] for one in frozen)
    tests = [rows[-1] for rows in none]
    assert len(set(tests)) == 128
    assert tests == [rows[-1] for rows in few] == [rows[-1] for rows in many]
    assert not set(tests) & {shot for rows in many for shot in rows[:-1]}
    assert [rows[:3] for rows in few] == [rows[:3] for rows in many]
    assert len({tuple(rows[:-1]) for rows in many}) == draws


def test_only_the_rows_in_use_are_stored(tmp_path):
    content = unpack(freeze(*table(tmp_path, parity(20_000), "kind"), 4).shards[0].blob.data)
    assert len(content["items"]) == 128 and len(content["demonstrations"]) <= 8 * 4


def test_a_table_that_does_not_fit_is_left_out_whole(tmp_path):
    (outcome,) = outcomes(freeze(*table(tmp_path, parity(300), "kind"), 128), Scripted())
    assert outcome.records == [] and outcome.left_out.endswith("the context length is 8,192")
    assert len(records(freeze(*table(tmp_path, parity(300), "kind"), 128, max_length=10**5, limit=2))) == 2


def test_a_small_table_uses_what_it_has_and_says_so(tmp_path):
    frozen = freeze(*table(tmp_path, parity(20) + "20,x,\n", "kind"), 16)
    assert frozen.notes[-2:] == (
        "1 rows without a target were dropped",
        "the table is small: 10 test rows and 10 shots",
    )


def test_a_numeric_target_becomes_quartiles_unless_the_user_says_classes(tmp_path):
    content = "n,size\n" + "".join(f"{at},{at % 12 * 2}\n" for at in range(48))
    quartiles, classes = (freeze(*table(tmp_path, content, target)) for target in ("size", "size:classes"))
    labels = {"less than 5.5", "between 5.5 and 11.0", "between 11.0 and 16.5", "greater than 16.5"}
    assert {record.instance.gold for record in records(quartiles)} == labels
    assert "a number, in quartile classes" in quartiles.notes[1] and "12 classes" in classes.notes[1]


@pytest.mark.parametrize(
    ("cells", "target", "labels"),
    [
        (["0"] * 83 + [str(at) for at in range(1, 18)], "y", {"equal to 0.0", "greater than 0.0"}),
        (["0"] * 83 + ["1", "2"], "y:number", {"equal to 0.0", "greater than 0.0"}),
        (["None", "1", "2", "NA"] * 20, "y", {"None", "1", "2"}),
        (["None", "1", "2", "?"] * 20, "y:classes", {"None", "1", "2"}),
    ],
)
def test_no_class_of_an_awkward_target_is_lost(tmp_path, cells, target, labels):
    frozen = freeze(*table(tmp_path, "x,y\n" + "".join(f"a,{cell}\n" for cell in cells), target))
    assert set(unpack(frozen.shards[0].blob.data)["question"]["labels"]) == labels


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (parity(30), "Kind", 'no column "Kind". Did you mean "kind"'),
        (parity(30), "n", "counts the rows, like an id"),
        ("a,b\n" + "".join(f"1,user{at}\n" for at in range(30)), "b", "like an id or free text"),
        (parity(30), "note", 'only one class, "x"'),
        (parity(30), "kind:number", 'not all numbers: it holds "even"'),
        ("a,a,b\n1,2,x\n3,4,y\n", "b", 'more than one column named "a"'),
        ("b\nx\ny\n", "b", "nothing to predict it from"),
    ],
)
def test_a_target_that_cannot_be_used(tmp_path, content, target, message):
    with pytest.raises(InputError, match=message):
        freeze(*table(tmp_path, content, target))


def test_a_tables_hash_follows_its_content_and_not_its_name(tmp_path):
    first, copy = (freeze(*table(tmp_path, parity(40), "kind", name)).hash for name in ("a.csv", "b.csv"))
    assert first == copy != freeze(*table(tmp_path, parity(40, note="y"), "kind", "a.csv")).hash


def test_tables_weigh_the_same_and_a_broken_one_is_named(tmp_path):
    (folder := tmp_path / "amlb").mkdir()
    (folder / "targets.csv").write_text("file,target,kind\n" + "".join(f"{n}.csv,kind,classification\n" for n in "abc"))
    (folder / "a.csv").write_text(parity(300))
    (folder / "b.csv").write_text(parity(20, ("no", "yes")))
    frozen = freeze(BENCHMARKS["amlb"], Sources(tmp_path / "cache", tmp_path))
    assert scores(records(frozen, oracle()))["accuracy"] == pytest.approx(0.5)
    assert frozen.partial and [name for name, _ in frozen.missing] == ["amlb/c"]


def test_the_layout_of_the_authors_release(tmp_path):
    shutil.copytree(shared("data/tabular/layout_example"), tmp_path / "unipredict" / "someone")
    found = outcomes(freeze(BENCHMARKS["unipredict"], Sources(tmp_path / "cache", tmp_path)), Scripted())
    assert [outcome.table.split("/")[2][:7] for outcome in found] == ["awkward", "dummy_n", "houses"]
    assert "||less than 150.0||" in found[2].records[0].instance.prompt


@pytest.mark.parametrize(
    ("suite", "studies"), [("openml_cc18", [99]), ("openml_ctr23", [353]), ("grinsztajn", [334, 335, 336, 337])]
)
def test_members_are_those_of_openmls_suites(suite, studies):
    replies = "".join(shared(f"data/openml-api/constructed/studies/{study}.xml").read_text() for study in studies)
    assert sorted(member.source for member in members(suite)) == sorted(re.findall(r"<oml:task_id>(\d+)", replies))
