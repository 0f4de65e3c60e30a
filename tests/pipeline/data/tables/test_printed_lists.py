import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.custom_data import read_answers
from tests.support.edge_case_tables import BALL_ROWS
from tests.support.tables import read_content
from vqaflow.pipeline.data.tables.printed_lists import parse_printed_list

TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))


@given(st.lists(TEXTS, min_size=1))
def test_parse_printed_list_round_trips_python_numpy_and_json(answers):
    for text in (str(answers), str(np.array(answers, object)), json.dumps(answers)):
        assert parse_printed_list(text) == (answers, True)


def test_parse_printed_list_unwraps_objects_and_numpy_scalars():
    objects = [{"answer": "x", "answer_id": 1}, {"answer": "y", "answer_id": 2}]
    for value in (objects, np.array(objects), json.dumps(objects), list(np.array(["x", "y"]))):
        assert parse_printed_list(str(value)) == (["x", "y"], True)


def test_read_table_expands_printed_list_to_several_answers(edge_case_directory):
    expected = {(name, question): [color] * 9 + [name] for name, question, color in BALL_ROWS}
    assert read_answers(edge_case_directory / "list-in-cell/t.csv") == expected


def test_read_table_expands_number_list_only_if_all_answers_are_lists():
    header = "image;question;answer\n"
    assert read_content(f"{header}a;b;[2, 3]") == {("a", "b"): ["2", "3"]}
    answers = ["[0, 1]", "(1, 2)", "[unclear]", "('a')"]
    rows = "\n".join(f"a;b;{answer}" for answer in answers)
    assert read_content(header + rows) == {("a", "b"): answers}
