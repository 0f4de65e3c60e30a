import json
from pathlib import Path

from tests.support.toy_vqa import make_annotation
from vqaflow.pipeline.evaluation.results_file import score_files


def test_vqa_parsers_accept_numeric_answers_and_string_ids():
    annotations = [make_annotation("q1", ["2"] * 10), make_annotation("q2", [3] * 10)]
    predictions = [{"question_id": "q2", "answer": "3"}, {"question_id": "q1", "answer": 2}]
    Path("annotations.json").write_text(json.dumps({"annotations": annotations}))
    Path("predictions.json").write_text(json.dumps(predictions))
    assert score_files(Path("annotations.json"), Path("predictions.json"))["overall"] == 100
