from pathlib import Path

import pytest

from tests.support.toy_benchmarks import open_dataset, score_predictions, write_vqa_cp
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings


def test_vqa_cp_metrics_match_precomputed_values(toy):
    annotations = write_vqa_cp(toy, Path("cp"))  # three of the nine images are red
    predictions = [{"question_id": entry["question_id"], "answer": "no"} for entry in annotations]
    metrics = score_predictions(annotations, predictions)
    assert (metrics["rule"], metrics["per_answer_type"]) == ("2021", {"yes/no": 66.67})


def test_vqa_cp_error_lists_the_missing_files(toy):
    with pytest.raises(PipelineError, match=r"no longer be downloaded.*vqacp_v2_train_questions"):
        open_dataset(dataset="vqa-cp2")
    write_vqa_cp(toy, toy / "cp")
    (toy / "cp/vqacp_v2_test_annotations.json").unlink()
    with pytest.raises(PipelineError, match=r"contains vqacp_v2_test_annotations\.json\.$"):
        open_dataset(dataset="vqa-cp2", data_dir=toy)


@pytest.mark.parametrize("dataset", ["okvqa", "vqa-cp2"])
def test_coco_datasets_default_to_the_features_of_vqa2(dataset):
    [settings] = resolve_settings({"dataset": dataset})
    [vqa2_settings] = resolve_settings({"dataset": "vqa2"})
    assert settings.detector == vqa2_settings.detector
