"""A table gives the same prompts however it was saved, or a message that says what is wrong."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from evalq.errors import InputError
from evalq.tasks.data.files import read_parquet, read_table
from evalq.tasks.data.text import MAX_FILE_BYTES, MAX_LINE_CHARACTERS
from tests.unit.tasks.files import table
from tests.unit.tasks.scripted import freeze, prompts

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
    "windows.csv": lambda: CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": lambda: CLEAN.replace("\n", "\r"),
    "title.csv": lambda: "Customers, spring\nExported today,,,,\n\n" + CLEAN,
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
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 4 GiB"):
        read_table(path)


def test_a_small_parquet_file_that_repeats_a_long_text(tmp_path):
    column = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 10_000])
    pyarrow.parquet.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(InputError, match="unpacks to over the limit of 1 MiB"):
        read_parquet(tmp_path / "a.parquet", 1 << 20)
