import pytest

from tests.support.custom_data import read_answers
from tests.support.edge_case_tables import BALL_QUESTION, make_ball_answers
from tests.support.tables import SINGLE_ROW_ANSWERS, read_content
from vqaflow.pipeline.data.tables.columns import parse_column_overrides
from vqaflow.pipeline.errors import PipelineError


@pytest.mark.parametrize(
    "header",
    [
        "image_path,question,answers",
        "Img Name,Query,Label",
        "photo_file_name,question,gt_answer",
        "imageId,text,answer",
    ],
)
def test_resolve_columns_recognizes_default_names(header):
    content = f"{header}\na,b,c"
    assert read_content(content) == SINGLE_ROW_ANSWERS
    assert read_content(content.replace(",", "\t"), "t.txt") == SINGLE_ROW_ANSWERS


def test_resolve_columns_prefers_exact_name():
    assert read_content("image_id,image,label,question,answer\nx,a,y,b,c") == SINGLE_ROW_ANSWERS


def test_resolve_columns_requires_override_for_ambiguous_role():
    with pytest.raises(PipelineError, match=r"img, file_name.*--columns image=img"):
        read_content("img,file_name,question,answer\nx,a,b,c")
    assert read_answers("table.csv", image="File Name") == SINGLE_ROW_ANSWERS


def test_resolve_columns_requires_override_for_unknown_name():
    message = r"no answer column\. The table's columns are image, question, z.*--columns"
    with pytest.raises(PipelineError, match=message):
        read_content("image,question,z\na,b,c")
    assert read_answers("table.csv", answer="z") == SINGLE_ROW_ANSWERS


def test_resolve_columns_does_not_treat_options_as_annotators(edge_case_directory):
    path = edge_case_directory / "multiple-choice/t.csv"
    with pytest.raises(PipelineError, match=r"ambiguous.*--columns answer=correct"):
        read_answers(path)
    assert read_answers(path, answer="correct") == make_ball_answers()
    assert read_answers(path, answer="answer1+answer3")["0.png", BALL_QUESTION] == ["red", "blue"]
    with pytest.raises(PipelineError, match="--columns answer=answer,"):
        read_content("image,question,answer1,answer2,answer\na,b,x,y,x")


def test_parse_column_overrides_strips_whitespace_and_keeps_empty_names():
    expected = {"image": "My File", "question_id": ""}
    assert parse_column_overrides(" Image = My File,,question_id=") == expected


@pytest.mark.parametrize("text", ["image", "conversation=chat", "image=a,image=b"])
def test_parse_column_overrides_rejects_invalid_item(text):
    with pytest.raises(ValueError, match="write ROLE=NAME once"):
        parse_column_overrides(text)
