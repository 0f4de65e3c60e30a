from pathlib import Path

import pytest

from tests.support.custom_data import read_answers
from tests.support.edge_case_tables import QUOTED_QUESTION
from tests.support.tables import ROWS_ANSWERS, make_csv_text, read_content

VARIANTS = {
    "clean": make_csv_text,
    "bom": lambda: "\ufeff" + make_csv_text(),
    "semicolons": lambda: make_csv_text(";"),
    "tabs": lambda: make_csv_text("\t"),
    "crlf": lambda: make_csv_text().replace("\n", "\r\n"),
    "cr": lambda: make_csv_text().replace("\n", "\r"),
    "header case": lambda: make_csv_text().replace(
        "image,question,answer", " Image,QUESTION , Answer"
    ),
    "title": lambda: 'My 5" photos, 2024;;\n\n' + make_csv_text(";"),
    "excel separator line": lambda: "sep=;\n" + make_csv_text(";"),
    "empty rows": lambda: "\n" + make_csv_text().replace("\n", "\n\n,,\n  \n"),
    "empty column": lambda: make_csv_text().replace("\n", ",\n"),
    "repeated header": lambda: make_csv_text() + "image,question,answer\n",
    "backslashes": lambda: make_csv_text().replace("a/", ".\\a\\"),
    "absolute paths": lambda: make_csv_text().replace("a/", f"{Path.cwd()}/a/"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_delimited_reader_ignores_export_differences(variant):
    assert list(read_content(VARIANTS[variant]()).items()) == list(ROWS_ANSWERS.items())


def test_delimited_reader_keeps_literal_quotes_in_tsv(edge_case_directory):
    answers = read_answers(edge_case_directory / "tsv-with-quotes/t.tsv")
    assert {question for _, question in answers} == {QUOTED_QUESTION}

    answers = read_content('image\tquestion\tanswer\na\t"b\tc\nd\te\t5"', "t.tsv")
    assert answers == {("a", '"b'): ["c"], ("d", "e"): ['5"']}
