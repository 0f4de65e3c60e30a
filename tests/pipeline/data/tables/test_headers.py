from pathlib import Path

import pytest

from tests.support.tables import read_text_table, write_workbook
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.errors import PipelineError

EXPECTED = [("1.png", "Red, or blue?", ("2",)), ("2.png", "Why?", ("1",))]


def list_triples(table):
    return [(entry.image, entry.question, entry.answers) for entry in table.entries]


@pytest.mark.parametrize(
    "content",
    [
        "1.png|Red, or blue?|2\n2.png|Why?|1",
        "\n1.png;Red, or blue?;2;\n2.png;Why?;1;",
        '2,"Red, or blue?",1.png\n1,Why?,2.png',
        "Red, or blue?\t2\t1.png\nWhy?\t1\t2.png",
    ],
)
def test_find_header_infers_roles_from_content(content):
    assert list_triples(read_text_table(content)) == EXPECTED


def test_find_header_infers_roles_in_workbook():
    path = write_workbook([["1.png", "Red, or blue?", 2], ["2.png", "Why?", 1]])
    assert list_triples(read_table(path)) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "Foto,Frage,Antwort\n1.png,Why?,a\n2.png,Why?,b",
        "1.png,modality,Why?,a\n2.png,plane,Why?,b",
        "red,Why?,scan1\nblue,Why?,scan2",
    ],
)
def test_find_header_rejects_uncertain_roles(content):
    with pytest.raises(PipelineError, match="--columns image=1,question=2,answer=3"):
        read_text_table(content)


@pytest.mark.parametrize("header", ["", "id|image|question|z\n", "1|2|3|4\n"])
def test_find_header_assigns_positions(header):
    content = f"{header}3|1.png|Red, or blue?|2\n2|2.png|Why?|1"
    table = read_text_table(content, image="2", question="3", answer="4")
    assert list_triples(table) == EXPECTED


def test_find_header_allows_missing_answer_position_in_unlabeled_table():
    Path("test.txt").write_text("a|Describe it\n")
    overrides = {"image": "1", "question": "2", "answer": "3"}
    table = read_table(Path("test.txt"), overrides, require_answers=False)
    assert list_triples(table) == [("a", "Describe it", ())]
