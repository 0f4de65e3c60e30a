import random

import pytest

from tests.support.edge_case_datasets import COLORS, ROWS, write_case
from tests.support.tables import read_records, read_text_table
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.errors import PipelineError


def read_options(options, answers, **overrides):
    """Return the resolved answers of rows that all have the cell `options`."""
    records = [{"image": "a", "question": "b", "choices": options, "answer": x} for x in answers]
    return [entry.answers for entry in read_records(records, **overrides).entries]


@pytest.mark.parametrize("case", ["option-letters", "option-indices"])
def test_read_table_uses_option_text_as_answer(case):
    entries = read_table(next(write_case(case).glob("labels.*"))).entries
    assert [entry.answers for entry in entries] == [(color,) for *_, color in ROWS]
    for index, entry in enumerate(entries):
        assert list(entry.choices) == random.Random(index).sample(COLORS, 3)


@pytest.mark.parametrize(
    "header",
    [
        "a,b,c,answer",
        "Option A,Option B,Option C,Correct Option",
        "choice_1,choice_2,choice_3,label",
        "opa,opb,opc,answer",
        "a0,a1,a2,answer",
        "answer_a,answer_b,answer_c,correct",
    ],
)
def test_resolve_columns_finds_option_columns(header):
    [entry] = read_text_table(f"image,question,{header}\ni,q,x,y,z,B").entries
    assert (entry.answers, entry.choices) == (("y",), ("x", "y", "z"))


def test_resolve_columns_orders_option_columns_by_label():
    [entry] = read_text_table("image,question,B,A,answer\ni,q,y,x,A").entries
    assert entry.answers == ("x",)


def test_resolve_columns_reads_numbered_answers_as_options_of_correct_column():
    table = read_text_table("image,question,answer1,answer2,correct\ni,q,x,y,2", answer="correct")
    assert table.entries[0].answers == ("y",)


@pytest.mark.parametrize(
    "cell",
    [
        ["x", "y, z"],
        ["A. x", "B. y, z"],
        [" A:x", " B:y, z"],
        {"B": "y, z", "A": "x"},
        {"label": ["A", "B"], "text": ["x", "y, z"]},
        [{"label": "A", "text": "x"}, {"label": "B", "text": "y, z"}],
        "['x', 'y, z']",
        "['x' 'y, z']",
        '{"A": "x", "B": "y, z"}',
        "(a) x (b) y, z",
        "A. x\nB. y, z",
        "x|y, z",
        "x; y, z",
    ],
    ids=str,
)
def test_parse_options_reads_each_list_layout(cell):
    assert read_options(cell, ["A", "B"]) == [("x",), ("y, z",)]


@pytest.mark.parametrize("answer", ["B", "b", "(B)", "B.", "B) y", "option_b", "Answer: B", "Y"])
def test_resolve_option_answers_accepts_letter_spellings(answer):
    assert read_options(["x", "y"], ["A", answer]) == [("x",), ("y",)]


def test_resolve_option_answers_keeps_positions_of_blank_options():
    assert read_options("['x', None, 'z']", ["C"]) == [("z",)]
    [entry] = read_text_table("image,question,A,B,C,answer\ni,q,x,,z,C").entries
    assert (entry.answers, entry.choices) == (("z",), ("x", "z"))


def test_resolve_option_answers_infers_index_base_from_whole_table():
    assert read_options(["x", "y", "z"], [1, 0, -1]) == [("y",), ("x",), ()]
    assert read_options(["x", "y", "z"], [1, "3.0", None]) == [("x",), ("z",), ()]


@pytest.mark.parametrize(("first_number", "expected"), [(0, "y"), (1, "x")])
def test_resolve_option_answers_follows_column_numbers(first_number, expected):
    header = f"image,question,option_{first_number},option_{first_number + 1},answer"
    assert read_text_table(f"{header}\ni,q,x,y,1").entries[0].answers == (expected,)


@pytest.mark.parametrize(
    ("options", "answers", "answer_format", "expected"),
    [
        (["x", "y", "z"], [1, 2], "index1", [("x",), ("y",)]),
        ([2, 0, 1], [0, 1], "index0", [("2",), ("0",)]),
        (["B", "A"], ["A", "B"], "letter", [("B",), ("A",)]),
    ],
)
def test_resolve_option_answers_rejects_ambiguous_format(options, answers, answer_format, expected):
    with pytest.raises(PipelineError, match=rf"row 1.*ambiguous.*answer_format={answer_format}"):
        read_options(options, answers)
    assert read_options(options, answers, answer_format=answer_format) == expected


@pytest.mark.parametrize(
    "answers", [[0, 2], ["A", "C"], ["A", "A. y"], ["x", "w"], [0, 0.5]], ids=str
)
def test_resolve_option_answers_rejects_answer_outside_options(answers):
    with pytest.raises(PipelineError, match=r"row 2.*options \(x, y\).*--columns choices=$"):
        read_options(["x", "y"], answers)
    assert len(read_options(["x", "y"], answers, choices="")) == 2


def test_resolve_option_answers_does_not_infer_indices_from_one_wrong_text():
    with pytest.raises(PipelineError, match="row 21: the answer '0' does not select"):
        read_options([2, 3, 1], [1, 2] * 10 + [0])


@pytest.mark.parametrize("seed", range(8))
def test_resolve_option_answers_recovers_random_answers(seed):
    rng = random.Random(seed)
    encode = [None, "ABCDE".__getitem__, range(5).__getitem__, range(1, 6).__getitem__][seed % 4]
    records, expected = [], []
    for _ in range(40):
        options = rng.sample(["red", "no", "2", "3", "7", "1.5", "a cat"], rng.randint(2, 5))
        index = rng.randrange(len(options))
        answer = encode(index) if encode else options[index]
        records.append({"image": "a", "question": "b", "options": options, "answer": answer})
        expected.append((options[index],))
    records.append({"image": "a", "question": "b", "options": [], "answer": "B"})
    assert [entry.answers for entry in read_records(records).entries] == [*expected, ("B",)]


def test_read_table_does_not_treat_annotators_as_options():
    table = read_text_table("image,question,A,B,C,answer\ni,q,x,x,y,x\nj,q,y,y,y,y")
    assert [entry.choices for entry in table.entries] == [(), ()]
    assert "not read as multiple choice" in table.notes[0]


def test_read_table_reports_letter_answers_without_options():
    content = "image,question,first,second,answer\ni,q,x,y,A\nj,q,x,y,B"
    assert "--columns choices=" in read_text_table(content).notes[0]
    assert read_text_table(content, choices="first+second").entries[1].answers == ("y",)


@pytest.mark.parametrize(
    "question",
    [
        "Which color?\nA. red\nB. blue",
        "Which color? Options: (A) red, (B) blue",
        "<image>\nWhich color?\nA. red\nB. blue\nAnswer with the option's letter directly.",
    ],
)
def test_resolve_inline_options_moves_options_out_of_question(question):
    [entry] = read_records([{"image": "a", "question": question, "answer": "B"}]).entries
    assert entry.question == "Which color?"
    assert (entry.answers, entry.choices) == (("blue",), ("red", "blue"))


@pytest.mark.parametrize(
    ("question", "answer"),
    [("Which is larger: (A) or (B)?", "A"), ("Compare them: (A) left (B) right", "equal")],
)
def test_resolve_inline_options_keeps_other_questions(question, answer):
    [entry] = read_records([{"image": "a", "question": question, "answer": answer}]).entries
    assert (entry.question, entry.answers, entry.choices) == (question, (answer,), ())
