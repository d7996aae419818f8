"""Names, cells and outputs in terminals, spreadsheets, Markdown, LaTeX, MLflow's keys and logs."""

import csv
import io
import re
import subprocess

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evalq.cli import console
from evalq.errors import describe, redact
from evalq.results.display import Sheet, as_csv, printable
from evalq.results.reports.reproduce import quoted
from evalq.results.tracking.content import safe_name

HOSTILE = "<script>alert(1)</script> [bold]x[/bold] \x1b[31m | `a` **b** $c$ 100% \\input{x}"


@given(st.text())
def test_printable_text_has_no_controls(text):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", printable(text))


def test_the_terminal_obeys_nothing(capsys):
    console.show_sheet(Sheet(HOSTILE, [HOSTILE], [[HOSTILE]], [HOSTILE]))
    console.say(HOSTILE)
    printed = "".join(capsys.readouterr())
    assert printed.count("[bold]x[/bold] \\x1b[31m") == 5
    assert "\x1b" not in printed


@pytest.mark.parametrize("formula", ["=cmd()", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1"])
def test_a_formula_is_inert_in_csv(formula):
    (row,) = csv.DictReader(io.StringIO(as_csv([{"model": formula, "value": -1.5}])))
    assert (row["model"][0], row["value"]) == ("'", "-1.5")


@given(st.text(min_size=1))
@example(HOSTILE)
def test_markdown_keeps_its_table_and_gains_no_markup(text):
    page = MarkdownIt("commonmark").enable("table").render(Sheet("t", ["a", "b"], [[text, "end"]]).markdown())
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "table", "thead", "tbody", "tr", "th", "td"}
    assert "<td>end</td>" in page


def test_latex_runs_no_command():
    assert r"100\% \textbackslash{}input\{x\}" in Sheet("t", ["a"], [[HOSTILE]]).latex()


@given(st.sets(st.sampled_from(["price ($)", "price (€)", "a@b", "a_b", "größe", "../x", "x", "/", ""]) | st.text()))
def test_mlflow_names_are_valid_and_distinct(names):
    safe = {safe_name(name) for name in names}
    assert len(safe) == len(names)
    assert all(re.fullmatch(r"[\w-]{0,200}", name, re.ASCII) for name in safe)


def test_secrets_are_hidden(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefghij")
    assert (
        redact("redis://:p@ss@host:1/0 postgresql://u:pw@h/d?password=x")
        == "redis://:***@host:1/0 postgresql://u:***@h/d?password=***"
    )
    assert describe(ValueError("Bearer hf_abcdefghij")) == "ValueError: Bearer ***"
    signed = "https://host/file?X-Amz-Credential=a&X-Amz-Signature=b&sig=c&api_key=d&part=2"
    assert redact(signed) == re.sub("=[a-d]", "=***", signed)


@pytest.mark.parametrize(
    "name",
    ["OPENAI_API_KEY", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN",
     "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_CONNECTION_STRING", "AZURE_CLIENT_SECRET", "SLACK_WEBHOOK_URL"],
)  # fmt: skip
def test_keys_and_cloud_secrets_are_hidden(monkeypatch, name):
    monkeypatch.setenv("SHORTER_TOKEN", "made-up-")
    monkeypatch.setenv(name, "made-up-value")
    monkeypatch.setenv("TOKENIZER", "a-public-name")
    assert redact("made-up-value of a-public-name") == "*** of a-public-name"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12))
def test_a_word_of_a_printed_command_reaches_the_shell_as_it_was(word):
    command = ["bash", "-c", f"printf %s {printable(quoted(word))}"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == word.encode()
