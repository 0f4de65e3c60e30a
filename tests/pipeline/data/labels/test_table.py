import csv
import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vqaflow.pipeline.data.labels.rows import Label
from vqaflow.pipeline.data.labels.table import LabelTable, find_label_tables
from vqaflow.pipeline.data.tables.formulas import escape_formula, strip_formula_escape
from vqaflow.pipeline.errors import PipelineError

PATH = Path("labels.csv")


def read_rows(*column_names):
    with PATH.open(encoding="utf-8-sig", newline="") as file:
        return [tuple(row[name] for name in column_names) for row in csv.DictReader(file)]


def test_save_records_suggestion_status():
    table = LabelTable(PATH)
    table.save(Label("a.png", "Color?", "Red", suggestion="red"))
    table.save(Label("b.png", "Color?", "blue", suggestion="red"))
    table.save(Label("c.png", "Color?", "blue", split="val"))
    assert read_rows("image", "answer", "split", "suggestion", "suggestion_status") == [
        ("a.png", "Red", "train", "red", "accepted"),
        ("b.png", "blue", "train", "red", "changed"),
        ("c.png", "blue", "val", "", "none"),
    ]


def test_save_keeps_one_row_per_image_and_question():
    table = LabelTable(PATH)
    for question, answer in [("Color?", "red"), ("Color?", "red"), ("color", "blue")]:
        table.save(Label("a.png", question, answer))
    assert read_rows("image", "answer") == [("a.png", "blue")]


def test_save_from_two_instances_loses_no_row():
    tables = [LabelTable(PATH), LabelTable(PATH)]
    labels = [Label(f"{index}.png", "Color?", "red") for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: tables[index % 2].save(labels[index]), range(12)))
    assert sorted(read_rows("image")) == sorted((label.image,) for label in labels)


def test_save_escapes_formula_and_reads_it_back():
    label = Label("-a.png", '=Is it "big", or not?', "=1+1", suggestion="-5")
    LabelTable(PATH).save(label)
    assert read_rows("image", "answer", "suggestion") == [("'-a.png", "'=1+1", "-5")]
    assert list(LabelTable(PATH).labels.values()) == [label]


@settings(max_examples=50)
@given(st.text("'=-5a", max_size=5))
def test_unescape_formula_inverts_escape_formula(text):
    assert strip_formula_escape(escape_formula(text)) == text
    assert not escape_formula(text).startswith("=")


def test_save_preserves_spreadsheet_edits():
    table = LabelTable(PATH)
    table.save(Label("deleted.png", "Color?", "red"))
    PATH.write_text(
        "note;answer;image;question;suggestion_status\r\n"
        '"a; b";grün;a.png;Color?;none\r\n;;;;\r\n'
        "check;red;b.png;Color?"
    )
    table.save(Label("b.png", "Color?", "blue"))
    assert read_rows("image", "answer", "note") == [
        ("a.png", "grün", "a; b"),
        ("b.png", "blue", "check"),
    ]


def test_open_transaction_discards_changes_after_failed_write(monkeypatch):
    def fail_commit(*_):
        raise OSError(errno.ENOSPC, "full")

    table = LabelTable(PATH)
    table.save(Label("a.png", "Color?", "red"))
    with monkeypatch.context() as patch:
        patch.setattr("vqaflow.pipeline.io.files.commit_file", fail_commit)
        with pytest.raises(PipelineError, match="No space left"):
            table.save(Label("b.png", "Color?", "red"))
    table.save(Label("c.png", "Color?", "red"))
    assert read_rows("image") == [("a.png",), ("c.png",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,question,answer\na.png,Color?,red\n", "is not a label table"),
        ("image,question,answer,suggestion_status\na,Q,red,\na,Q,blue,\n", "row 3: an earlier"),
        ("image,question,answer,suggestion_status\n,Q,red,\n", "row 2: it has no image"),
    ],
)
def test_label_table_rejects_other_content(content, message):
    PATH.write_text(content)
    with pytest.raises(PipelineError, match=message):
        LabelTable(PATH)
    assert PATH.read_text() == content


def test_find_label_tables_ignores_other_tables(tmp_path):
    LabelTable(PATH).save(Label("a.png", "Color?", "red"))
    Path("mine.csv").write_text("image,question,answer\n")
    assert find_label_tables(tmp_path) == [tmp_path / PATH]
