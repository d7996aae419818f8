"""A table gives the same prompts however it was saved, or a message that says what is wrong."""

import csv
import gzip
import io
import json
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from evalq.errors import InputError
from evalq.tasks.data.files import read_parquet, read_table
from evalq.tasks.data.text import MAX_FILE_BYTES, MAX_LINE_CHARACTERS, Charset, read_json_lines
from tests.support.data_files import table
from tests.support.scripted import freeze, prompts

HEADER = ["code", "country", "größe", "note", "churn"]
ROWS = [
    ["007", "NA", "33.6", "two\nlines", "yes"],
    ["012", "FR", "1.25", "café, “crème”", "no"],
    ["450", "DE", "-0.5", "", "yes"],
    ["900", "US", "18", 'a "quote"; and more', "no"],
]


def delimited(rows=(HEADER, *ROWS), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def parquet():
    pyarrow.parquet.write_table(
        pa.Table.from_pylist([dict(zip(HEADER, row, strict=True)) for row in ROWS]), data := io.BytesIO()
    )
    return data.getvalue()


def arff():
    kinds = ["string", "{NA,FR,DE,US}", "numeric", "string", "{yes,no}"]
    header = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(HEADER, kinds, strict=True))
    rows = "".join(
        ",".join(json.dumps(cell, ensure_ascii=False) if cell else "?" for cell in row) + "\n" for row in ROWS
    )
    return f"% a comment\n@relation churn\n{header}@data\n{rows}"


CLEAN = delimited()
COMMAS = [HEADER, *([*row[:2], row[2].replace(".", ","), *row[3:]] for row in ROWS)]
SAVED = {
    "semicolons and decimal commas.csv": lambda: delimited(COMMAS, delimiter=";"),
    "excel hint.csv": lambda: "sep=;\n" + delimited(delimiter=";"),
    "tabs.tsv": lambda: delimited(delimiter="\t"),
    "bom.csv": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16.txt": lambda: delimited(delimiter="\t").encode("utf-16"),
    "windows.csv": lambda: CLEAN.replace("\n", "\r\n"),
    "utf-16 without a mark.csv": lambda: CLEAN.encode("utf-16-le"),
    "old mac.csv": lambda: CLEAN.replace("\n", "\r"),
    "title.csv": lambda: "Customers, spring\nExported today,,,,\n\n" + CLEAN,
    "title and semicolons.csv": lambda: "Customers, spring\n\n" + delimited(COMMAS, delimiter=";"),
    "bars.txt": lambda: delimited(delimiter="|"),
    "blank rows.csv": lambda: delimited([HEADER, [], *ROWS[:2], [""] * 5, *ROWS[2:], []]),
    "padded.csv": lambda: delimited([f" {cell}  " for cell in row] for row in (HEADER, *ROWS)),
    "row labels.csv": lambda: delimited([["", *HEADER], *([at, *row] for at, row in enumerate(ROWS))]),
    "joined.csv": lambda: delimited([HEADER, *ROWS[:2]]) + "\ufeff" + delimited([HEADER, *ROWS[2:]]),
    "lines.jsonl": lambda: "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\r\n\n" for row in ROWS),
    "array.jsonl": lambda: json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=2),
    "sheet.xlsx": lambda: workbook([["Customers"], [], HEADER, *([*r[:2], float(r[2]), *r[3:]] for r in ROWS)]),
    "columns.parquet": parquet,
    "weka.arff": arff,
}


def all_prompts(folder, content, name):
    return prompts(freeze(*table(folder, content, "churn", name), 2))


def test_cells_stay_as_they_are_written(tmp_path):
    text = "".join(all_prompts(tmp_path, CLEAN, "clean.csv"))
    assert "The code is 007. The country is NA. The größe is 33.6. The note is two\nlines. What" in text
    assert "The größe is -0.5. The note is nan. What" in text


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(tmp_path, name):
    assert all_prompts(tmp_path, SAVED[name](), name) == all_prompts(tmp_path, CLEAN, "clean.csv")


@pytest.mark.parametrize("mark", [".", " ", "\u00a0"])
def test_thousands_beside_decimal_commas(tmp_path, mark):
    grouped = f"price;count;churn\n20{mark}400,1;1{mark}500;yes\n3,5;7;no\n"
    clean = "price,count,churn\n20400.1,1500,yes\n3.5,7,no\n"
    assert all_prompts(tmp_path, grouped, "a.csv") == all_prompts(tmp_path, clean, "b.csv")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'n,churn\n"1,234",yes\n"5,678",no\n', "1,234 may mean 1.234 or 1234"),
        ("a.csv", "a;b;churn\n3.537;1,2;yes\n4.125;3,4;no\n", r'"a" of a.csv, 3.537 may mean 3.537 or 3537'),
        ("a.csv", CLEAN.encode().replace(b"FR", b"F\xe9"), "Line 4 .* is not text in utf-8.*--encoding"),
        ("a.csv", "n,churn\n1,да\n".encode("cp1251"), "Line 2 .* is not text in utf-8.*--encoding cp1252"),
        ("a.csv", CLEAN.encode("cp1252"), "Line 1 .* is not text in utf-8.*--encoding cp1252"),
        ("a.csv", "n;churn\n1,5;yes\n2,5;no\n3;4;yes\n", "Line 4 .* has 3 cells"),
        ("a.csv", "a,,churn\n1,2,yes\n3,4,no\n", "Column 2 .* has values but no name"),
        ("a.jsonl", '{"churn": "\\ud83d"}', "Line 1 .* not valid JSON"),
        ("a.csv", "n,churn\n1,yes\n2,no\n3,4,yes\n", "Line 4 .* has 3 cells"),
        ("a.csv", 'n,churn\n1,yes\n2,"no\n3,yes\n', "Line 3 .* a quote is never closed"),
        ("a.csv", "", "is empty"),
        ("a.csv", "n,churn\n", "has no rows"),
        ("a.csv", b"PK\x03\x04\x00\x00\x81\x8d", "is not text"),
        ("a.jsonl", '{"churn": 1}\n{"churn": \n', "Line 2 .* not valid JSON"),
        ("a.jsonl", '{"churn": ' + "[" * 101 + "]" * 101 + "}", "nested over 100 levels"),
        ("a.jsonl", '{"churn": ' + "[" * 100_000, "nested over 100 levels"),
        ("a.parquet", "n,churn\n", "cannot be read as Parquet"),
        ("a.xlsx", "n,churn\n", r"cannot be read as \.xlsx"),
        ("a.xlsx", workbook([HEADER, *ROWS], [HEADER, *ROWS]), "tables on the sheets"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_file_that_is_ambiguous_or_damaged(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        all_prompts(tmp_path, content, name)


def test_the_limits_of_a_line_and_a_file(tmp_path):
    (path := tmp_path / "long.csv").write_text("a,b\n" + "x" * (MAX_LINE_CHARACTERS + 1))
    with pytest.raises(InputError, match=r"Line 2 .* over the limit of 16,777,216 characters"):
        read_table(path)
    path.write_text('a,b\n1,"open\n' + ("x" * 9000 + "\n") * 2000)
    with pytest.raises(InputError, match=r"Line 2 .* a quote is never closed"):
        read_table(path)
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 4 GiB"):
        read_table(path)


@pytest.mark.parametrize(
    ("saved", "named", "city", "note"),
    [
        ("utf-8", None, "Ã© \ufffd", None),
        ("utf-8-sig", "cp1251", "Zürich", None),
        ("utf-8", "cp1251", "Zürich", None),
        ("utf-16", None, "東京", "utf-16"),
        ("cp1252", "cp1252", "“5 €”", "cp1252"),
        ("iso2022_jp", "iso2022_jp", "東京", "iso2022_jp"),
        ("cp1251", "cp1251", "Москва", "cp1251"),
        ("shift_jis", "shift_jis", "東京", "shift_jis"),
    ],
)
def test_any_encoding_but_utf8_gets_a_note(tmp_path, saved, named, city, note):
    (path := tmp_path / "a.csv").write_bytes(f"n,city\n1,{city}".encode(saved))
    notes = []
    assert read_table(path, Charset(named, notes.append))["city"].to_pylist() == [city]
    assert notes == ([f"a.csv was read as {note}"] if note else [])


def test_a_stray_byte_is_found_far_from_the_other_letters(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("n,city\n1,Zürich\n".encode() + b"2,Oslo\n" * 200_000 + b"3,Malm\xf6\n")
    with pytest.raises(InputError, match=r"Line 200003 .* is not text in utf-8"):
        read_table(path)


def test_json_lines_may_be_packed_and_100_levels_deep(tmp_path):
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"a": ' + b"[" * 99 + b"]" * 99 + b"}"))
    assert [list(row) for row in read_json_lines(path)] == [["a"]]


@pytest.mark.parametrize("coding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_is_measured_in_any_coding(tmp_path, coding):
    written = pa.table({"text": ["x" * 10_000] * 200})
    pyarrow.parquet.write_table(written, tmp_path / "a.parquet", use_dictionary=False, column_encoding=coding)
    assert read_parquet(tmp_path / "a.parquet") == written
    with pytest.raises(InputError, match="unpacks to over the limit of 1 MiB"):
        read_parquet(tmp_path / "a.parquet", 1 << 20)


READ_UNDER_A_CAP = """
import pathlib, resource
from evalq.tasks.data.files import read_table
resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
for path in sorted(pathlib.Path().iterdir()):
    try:
        read_table(path)
    except Exception as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_a_small_parquet_file_that_repeats_a_long_value_is_refused_under_a_memory_cap(tmp_path):
    rows = 20_000
    texts = pa.DictionaryArray.from_arrays([0] * rows, ["x" * 10**6])
    lists = pa.ListArray.from_arrays(range(rows + 1), texts)
    columns = {
        "bytes": pa.DictionaryArray.from_arrays([0] * rows, [b"x" * 10**6]),
        "list": lists,
        "map": pa.MapArray.from_arrays(range(rows + 1), pa.array(range(rows)), texts),
        "one row": pa.ListArray.from_arrays([0, rows], texts),
        "struct": pa.StructArray.from_arrays([lists], ["a"]),
        "text": texts,
    }
    for name, column in columns.items():
        pyarrow.parquet.write_table(pa.table({"a": column}), tmp_path / f"{name}.parquet", store_schema=False)
    run = subprocess.run([sys.executable, "-c", READ_UNDER_A_CAP], cwd=tmp_path, capture_output=True, text=True)
    refusals = [f"{name}.parquet unpacks to over the limit of 4 GiB. Make it smaller." for name in columns]
    assert run.stdout.splitlines() == refusals


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["plain", '"It begins', "goes on", 'and ends."', '"Stop," he cried.'], None),
        (['"Hello."', "plain"], None),
        (['"Stop, thief"', "yes, please"], None),
        (['"He said ""no"""', "plain"], ['He said "no"', "plain"]),
        (['"two\nlines"', "plain"], ["two\nlines", "plain"]),
        (['"a, b"', '"c, d"'], ["a, b", "c, d"]),
    ],
)
def test_a_tsv_keeps_its_own_quotation_marks_and_loses_a_spreadsheets(tmp_path, cells, expected):
    (tmp_path / "t.tsv").write_text("text\tlabel\n" + "".join(f"{cell}\tx\n" for cell in cells))
    assert read_table(tmp_path / "t.tsv")["text"].to_pylist() == (expected or cells)


def test_quotation_marks_that_are_as_likely_a_spreadsheets_are_asked_about(tmp_path):
    (tmp_path / "t.tsv").write_text('text\tlabel\nplain\tx\n"Stop, thief"\ty\n')
    with pytest.raises(InputError, match=r"Line 3 of .* its own or a spreadsheet's"):
        read_table(tmp_path / "t.tsv")
