import json

import pytest

from tests.support.toy_benchmarks import make_gqa_entry, make_vizwiz_entry
from vqaflow.pipeline.data.formats.annotation_files import parse_annotation_file
from vqaflow.pipeline.errors import PipelineError


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"1": make_gqa_entry("1", "red", balanced=False)}, "no balanced questions"),
        ({"1": {"imageId": "1", "question": "Is it?"}}, "missing required field `answer`"),
        ({"1": make_gqa_entry("a/b", "red")}, "imageId"),
        ([make_vizwiz_entry("a.jpg", ["tea"])] * 2, "repeats the images a.jpg"),
        ([{"image": "a.jpg", "question": "What?"}], "missing required field `answers`"),
        ([], "length >= 1"),
        ({}, "missing required field `annotations`"),
    ],
)
def test_parse_annotation_file_reports_the_file_and_the_cause(content, message):
    with pytest.raises(PipelineError, match=f"mine.json .*{message}"):
        parse_annotation_file(json.dumps(content).encode(), "mine.json")
