import json
from pathlib import Path

import pytest

from vqaflow.pipeline.evaluation.results_file import score_files

EDGE_CASES = Path(__file__).parents[2] / "data" / "scorer-edge-cases"


def assert_matches_official_scorer(annotations_path, case_directory, rule):
    expected = json.loads((case_directory / "expected.json").read_text())[rule]
    predictions_path = case_directory / "predictions.json"
    metrics = score_files(annotations_path, predictions_path, rule, per_question=True)
    assert {name: metrics[name] for name in expected} == expected


@pytest.mark.parametrize("rule", ["2021", "2016"])
def test_score_files_matches_official_scorer_on_edge_cases(rule):
    assert_matches_official_scorer(EDGE_CASES / "annotations.json", EDGE_CASES, rule)


@pytest.mark.parametrize("rule", ["2021", "2016"])
def test_score_files_matches_official_scorer_on_real_questions(rule, shared_data):
    annotations_path = shared_data / "vqa2-sample/v2_mscoco_val2014_annotations.json"
    assert_matches_official_scorer(annotations_path, shared_data / "scorer/vqa2-sample-val", rule)


def test_score_files_adds_interval_only_with_image_ids():
    predictions = [{"question_id": index, "answer": "a"} for index in range(20)]
    Path("predictions.json").write_text(json.dumps(predictions))
    rows = [
        {"question_id": index, "question_type": "", "answers": [{"answer": "a"}]}
        for index in range(20)
    ]
    Path("annotations.json").write_text(json.dumps({"annotations": rows}))
    assert "interval" not in score_files("annotations.json", "predictions.json")

    rows = [row | {"image_id": row["question_id"] // 2} for row in rows]
    Path("annotations.json").write_text(json.dumps({"annotations": rows}))
    metrics = score_files("annotations.json", "predictions.json")
    assert metrics["images"] == 10
    assert metrics["interval"] == [72.25, 100]
