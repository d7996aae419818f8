import bz2
import gzip
import json
import lzma
import subprocess
import sys
import unicodedata

import pyarrow as pa
import pyarrow.parquet
import pytest

from evalq.errors import InputError
from evalq.tasks.contamination import find_overlap
from evalq.tasks.data import corpus
from evalq.tasks.data.text import Charset


def item(number):
    return f"Item {number}: the café’s Straße has {number} lamps, and nobody knows who lit number {number} today."


def disguised(number):
    return item(number).upper().replace(",", " --").replace("’", "'").replace(" ", " \n")


def lines(*texts):
    return "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in texts).encode()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


TEXTS = {"first": {str(at): item(at) for at in range(10)}, "second": {f"t/{at}": item(at) for at in range(10, 400)}}


def test_planted_items_are_found_in_every_format_and_nothing_else_is(tmp_path):
    (tmp_path / "deep" / ".git").mkdir(parents=True)
    files = {
        "0.txt": f"Before it. {disguised(0)}\0 After it.".encode(),
        "1.txt": disguised(1).encode("utf-16"),
        "2.md": item(2).encode("utf-8-sig"),
        "3.jsonl": lines("other", unicodedata.normalize("NFD", disguised(3)), item(9).replace("nobody", "somebody")),
        "4.json.gz": gzip.compress(lines("other")) + gzip.compress(lines(disguised(4))),
        "5.jsonl.zst": zstd(lines("other")) + zstd(lines(disguised(5))),
        "deep/6.json": json.dumps({"messages": [{"role": "user", "content": item(6)}]}, indent=1).encode(),
        "deep/.git/hidden.txt": item(8).encode(),
        "empty.txt": b"",
        "no spaces.txt": "東京".encode() * 500_000,
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    pyarrow.parquet.write_table(pa.table({"n": [1, 2], "text": [None, disguised(7)]}), tmp_path / "7.parquet")
    progress = []
    overlap = find_overlap(TEXTS, [tmp_path, tmp_path / "0.txt"], on_progress=lambda *done: progress.append(done))
    first = overlap.benchmarks["first"]
    assert {at: match.file.rpartition("/")[2][0] for at, match in first.matches.items()} == {
        at: at for at in "01234567"
    }
    assert first.matches["0"].passage.startswith("Before it. ITEM 0: THE CAFÉ'S STRASSE")
    assert (first.n, first.ngram, overlap.benchmarks["second"].matches, overlap.unreadable) == (10, 13, {}, {})
    size = sum(map(len, files.values())) - len(item(8).encode()) + (tmp_path / "7.parquet").stat().st_size
    assert progress == sorted(progress) and progress[-1] == (size, size) and overlap.bytes == size


@pytest.mark.parametrize("name", ["one.txt", "one.jsonl"])
def test_one_file_in_many_blocks_gives_the_first_match(tmp_path, monkeypatch, name):
    monkeypatch.setattr(corpus, "BLOCK_BYTES", 3000)
    texts = [f"round {turn} {item(at)}" for turn in range(3) for at in range(10, 400)]
    (tmp_path / name).write_bytes(" ".join(texts).encode() if name == "one.txt" else lines(*texts))
    matches = find_overlap(TEXTS, [tmp_path / name], processes=2).benchmarks["second"].matches
    assert list(matches) == list(TEXTS["second"])
    assert all(f"round 0 Item {at[2:]}:" in match.passage for at, match in matches.items())


def test_damaged_files_are_named_and_the_rest_is_searched(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_DOCUMENT_BYTES", 100_000)
    many = lines(*map(str, range(5000)))
    files = {
        "bad line.jsonl": lines("fine") + b'{"text": \n' + lines(item(1)),
        "binary.bin": bytes(range(256)),
        "cut.jsonl.gz": gzip.compress(many)[:-40],
        "cut.jsonl.zst": zstd(many)[:-40],
        "fake.parquet": b"PAR1 and no more",
        "long.jsonl": lines("x" * 3_000_000),
        "stray byte.txt": item(3).encode() + b" \xe9 ",
    }
    for name, data in {**files, "sound.txt": item(2).encode()}.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "a broken link").symlink_to("nowhere")
    overlap = find_overlap(TEXTS, [tmp_path])
    assert list(overlap.unreadable) == [str(tmp_path / name) for name in ["a broken link", *files]]
    assert overlap.unreadable[str(tmp_path / "bad line.jsonl")] == "line 2 is not valid JSON"
    assert list(overlap.benchmarks["first"].matches) == ["1", "2", "3"]
    assert "record over the limit" in overlap.unreadable[str(tmp_path / "long.jsonl")]


def test_files_side_by_side_give_the_first_match_and_a_note_on_their_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_BYTES", 3000)
    texts, notes = {"ru": {"0": "один два три", "1": "четыре пять"}}, []
    (tmp_path / "a.txt.bz2").write_bytes(bz2.compress(("слово " * 9000 + "Один, два, три").encode("cp1251")))
    (tmp_path / "b.txt.xz").write_bytes(lzma.compress("один два три четыре пять".encode()))
    overlap = find_overlap(texts, [tmp_path], Charset("cp1251", notes.append), processes=2)
    assert [match.file[-3:] for match in overlap.benchmarks["ru"].matches.values()] == ["bz2", ".xz"]
    assert (notes, overlap.unreadable) == (["a.txt.bz2 was read as cp1251"], {})


@pytest.mark.parametrize(("name", "message"), [("absent", "no file or folder"), ("", "holds no files")])
def test_no_corpus(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        find_overlap(TEXTS, [tmp_path / name])


def test_a_script_needs_no_main_guard_and_no_file_beside_it_is_imported(tmp_path):
    (tmp_path / "tokenize.py").write_text("raise SystemExit('imported')")
    (tmp_path / "script.py").write_text(
        "import os, sys\n"
        "del sys.path[0]  # as in the `evalq` command\n"
        "import pathlib\n"
        "from evalq.tasks.contamination import find_overlap\n"
        "print(list(find_overlap({'a': {'x': 'import os'}}, [pathlib.Path()], processes=2).benchmarks['a'].matches))"
    )
    run = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("['x']\n", "")
