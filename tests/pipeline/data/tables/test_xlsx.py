import datetime
import zipfile

import openpyxl
import pytest

from tests.support.custom_data import read_answers
from tests.support.shapes import HEADER
from tests.support.tables import ROWS, ROWS_ANSWERS, SINGLE_ROW_ANSWERS, write_workbook
from vqaflow.pipeline.errors import PipelineError


def test_xlsx_reader_finds_header_below_title():
    path = write_workbook([["A title"], [], ["Image", "Question", "Answer"], *ROWS])
    assert read_answers(path) == ROWS_ANSWERS


def test_xlsx_reader_returns_displayed_text():
    values = [7, 7, 1, True, 0.1 + 0.2, 0.5, datetime.time(10, 30)]
    rows = [["a", "b", value] for value in values]
    path = write_workbook([HEADER, *rows], C3="000", C4="0.0", C7="0%")
    assert read_answers(path) == {("a", "b"): ["7", "007", "1.0", "TRUE", "0.3", "50%", "10:30"]}


def test_xlsx_reader_repeats_merged_cell_in_each_row():
    rows = [HEADER, ["a", "b", "c"], [None, "d", "e"], ["f", "g", "h"]]
    workbook = openpyxl.load_workbook(write_workbook(rows))
    workbook.active.merge_cells("A2:A3")
    workbook.save("merged.xlsx")
    assert read_answers("merged.xlsx") == {("a", "b"): ["c"], ("a", "d"): ["e"], ("f", "g"): ["h"]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("#N/A", "in C2 is the error #N/A"),
        ("=A2", "in C2 is a formula"),
        (datetime.date(2024, 1, 2), "was converted to the date 2024-01-02"),
    ],
)
def test_xlsx_reader_rejects_invalid_cell_only_in_used_column(value, message):
    with pytest.raises(PipelineError, match=f"row 2: the answer {message}"):
        read_answers(write_workbook([HEADER, ["a", "b", value]]))
    path = write_workbook([[*HEADER, "notes"], ["a", "b", "c", value]])
    assert read_answers(path) == SINGLE_ROW_ANSWERS


def test_xlsx_reader_rejects_several_question_sheets():
    workbook = openpyxl.load_workbook(write_workbook([HEADER, *ROWS]))
    workbook.copy_worksheet(workbook.active)
    workbook.save("two.xlsx")
    with pytest.raises(PipelineError, match="Keep one sheet"):
        read_answers("two.xlsx")


def test_xlsx_reader_rejects_zip_without_workbook():
    zipfile.ZipFile("other.xlsx", "w").close()
    with pytest.raises(PipelineError, match="not a readable xlsx"):
        read_answers("other.xlsx")
