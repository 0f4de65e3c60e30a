import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.custom_data import read_answers, read_examples
from tests.support.edge_case_tables import make_ball_answers
from tests.support.shapes import HEADER, write_csv
from tests.support.tables import ROWS, make_csv_text, read_content, read_json_content
from vqaflow.pipeline.errors import PipelineError

# Each example overwrites its files, so the examples of a test can use one working directory.
REUSE_DIRECTORY = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
CHARACTERS = st.characters(exclude_categories=["Cs", "Cc", "Cn"], include_characters='\n"')
CELLS = st.text(CHARACTERS, min_size=1, max_size=12).map(str.strip).filter(bool)


@pytest.mark.parametrize(
    ("table", "annotator_count"),
    [
        ("json-array/t.json", 1),
        ("imagefolder/metadata.csv", 1),
        ("empty-formula/t.xlsx", 1),
        ("answer-objects/t.jsonl", 10),
    ],
)
def test_read_table_returns_same_answers_for_each_format(
    edge_case_directory, table, annotator_count
):
    assert read_answers(edge_case_directory / table) == make_ball_answers(annotator_count)


def test_read_table_collects_answers_from_columns_rows_and_lists():
    expected = {("a", "b"): ["1.0", "true", "x"]}
    assert read_content("id,image,question,answer 1,Answer_2,answer3\n1,a,b,1.0,true,x") == expected
    assert read_content("image,question,answer\na,b,1.0\na,b,true\na,b,x") == expected
    line = '{"Image": "a", "question": "b", "answers": ["1.0", true, "x"], "other": {}}'
    assert read_content(f"\n{line}\n", "table.jsonl") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no questions"),
        ("x,y,z\na,b,c", "columns image, question, answer.*are x, y, z.*--columns"),
        ("image,question,answer\na,Red, or blue?,red", "row 2: it has more cells"),
        ("title\nimage,question,answer\n\na,b,", "row 4: it has no answer"),
        ('image,question,answer\na,"b,c\nd,e,f', "row 2.*quotation marks"),
        ("image,image,question,answer\na,b,c,d", "more than one image"),
        ("image,question,answer\n../a,b,c", "outside"),
        ("image,question,answer\na,b\0,c", "row 2.*NUL"),
        ("image,question,answer\n" + "a,b,c\n" * 101, "more than 100 answers"),
        ("image,question,answer\na,b,café".encode("cp1252"), "not UTF-8"),
        ("image,question,answer\na,b,c".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_read_table_reports_cause_of_invalid_table(content, message):
    with pytest.raises(PipelineError, match=rf"table\.csv.*{message}"):
        read_content(content)


@pytest.mark.parametrize(
    ("column_name", "ids", "expected"),
    [
        ("question_id", [7, 3], [7, 3]),
        ("question_id", [7.0, 3.0], [7, 3]),
        ("qid", ["007", 3], ["007", "3"]),
        ("id", ["7", "3"], ["7", "3"]),
        ("id", [7, 7], [0, 1]),
    ],
)
def test_read_table_preserves_id_types(column_name, ids, expected):
    records = [
        {column_name: question_id, "image": "a", "question": index, "answer": "c"}
        for index, question_id in enumerate(ids)
    ]
    read_json_content(records)
    assert [example.id for example in read_examples("table.json")] == expected


def test_read_table_never_resolves_absolute_path_outside_data_directory():
    Path("outside.png").write_bytes(b"content")
    Path("data").mkdir()
    path = write_csv(Path("data/table.csv"), [[str(Path("outside.png").absolute()), "b", "c"]])
    with pytest.raises(PipelineError, match="outside"):
        read_examples(path)


def test_read_table_rejects_duplicate_ids_unless_column_is_disabled():
    with pytest.raises(PipelineError, match=r"share the ids 1\..*--columns question_id="):
        read_content("question_id,image,question,answer\n1,a,b,c\n1,a,d,e")
    assert [example.id for example in read_examples("table.csv", question_id="")] == [0, 1]


@REUSE_DIRECTORY
@given(st.dictionaries(CELLS, CELLS, min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_read_table_round_trips_any_text(answers, delimiter):
    rows = [["a.jpg", question, answer] for question, answer in answers.items()]
    expected = {("a.jpg", question): [answer] for question, answer in answers.items()}
    assert read_answers(write_csv(Path("table.csv"), rows, delimiter=delimiter)) == expected
    lines = [json.dumps(dict(zip(HEADER, row, strict=True)), ensure_ascii=False) for row in rows]
    assert read_content("\n".join(lines), "table.jsonl") == expected


@REUSE_DIRECTORY
@given(st.binary(max_size=8), st.integers(0, 200), st.sampled_from(["t.csv", "t.jsonl", "t.xlsx"]))
def test_read_table_parses_corrupt_file_or_raises_pipeline_error(noise, offset, file_name):
    if file_name == "t.csv":
        content = make_csv_text().encode()
    else:
        content = json.dumps(dict(zip(HEADER, ROWS[0], strict=True))).encode()
    with suppress(PipelineError):
        table = read_content(content[:offset] + noise + content[offset:], file_name)
        for (image, question), answers in table.items():
            assert all([image, question, *answers])
