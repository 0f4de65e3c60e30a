from pathlib import Path

import pytest

from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.errors import PipelineError


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.json", '["t shirt", "None", "007"]'),
        ("a.json", '{"t shirt": 0, "None": 1, "007": 2}'),
        ("a.json", '[{"t shirt": 0, "None": 1, "007": 2}, {"0": "t shirt"}]'),
        ("a.txt", "\ufefft shirt \r\n\r\nNone\r\n007"),
        ("a.CSV", '\ufeff"t shirt",0\r\n,\r\nNone,1\r\n007,2\r\n'),
    ],
)
def test_read_answer_list_accepts_each_format(file_name, content):
    Path(file_name).write_bytes(content.encode())
    assert read_answer_list(Path(file_name)) == ["t shirt", "None", "007"]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("a.csv", "answer,index\nred,0"), ("a.json", "[1]"), ("a.txt", "\n")],
)
def test_read_answer_list_rejects_invalid_file(file_name, content):
    Path(file_name).write_text(content)
    with pytest.raises(PipelineError, match=file_name):
        read_answer_list(Path(file_name))
