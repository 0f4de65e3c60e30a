import hashlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.toy_benchmarks import (
    make_vizwiz_entry,
    open_dataset,
    score_predictions,
    write_vizwiz,
)
from tests.support.toy_vqa import write_checksums
from vqaflow.pipeline.data.answers.normalization import normalize_answer
from vqaflow.pipeline.data.formats.annotation_files import parse_annotation_file
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.accuracy import compute_accuracies

ANSWERS = st.sampled_from(["2", "two", "Two", "t-shirt", "t shirt", "the cat", "cat"])


def test_vizwiz_verifies_the_checksum_of_the_test_answers(server):
    write_vizwiz(server.root)
    checksum_path = write_checksums(server.root)
    flags = {"dataset": "vizwiz", "mirror": server.url, "checksums": checksum_path}
    with pytest.raises(PipelineError, match=r"(?s)VQA_test\.json.*sha256"):
        open_dataset(**flags).get_questions("test")

    digest = hashlib.sha256((server.root / "VQA_test.json").read_bytes()).hexdigest()
    checksum_path.write_text(f"{checksum_path.read_text()}{digest}  VQA_test.json\n")
    assert open_dataset(**flags).get_annotations("test").answers.shape == (3, 10)


def test_vizwiz_metrics_match_precomputed_values():
    cases = [  # answers, answer type, prediction
        (["2"] * 10, "number", "Two."),  # 100: the prediction is normalized
        (["t-shirt"] * 8 + ["t shirt"] * 2, "other", "t-shirt"),  # 60: the answers are not
        (["unanswerable"] * 3 + ["tea"] * 7, "unanswerable", "unanswerable"),  # 90
        (["tea"] + ["soup"] * 9, "other", "the tea"),  # 30
    ]
    annotations, predictions = [], []
    for index, (answers, answer_type, prediction) in enumerate(cases):
        annotations.append(make_vizwiz_entry(f"{index}.jpg", answers, answer_type))
        predictions.append({"image": f"{index}.jpg", "answer": prediction})
    metrics = score_predictions(annotations, predictions)
    assert (metrics["rule"], metrics["overall"]) == ("vizwiz", 70)
    assert metrics["per_answer_type"] == {"number": 100, "other": 45, "unanswerable": 90}


@settings(max_examples=30)
@given(answers=st.lists(ANSWERS, min_size=10, max_size=10), prediction=ANSWERS)
def test_vizwiz_rule_averages_over_leave_one_out_subsets(answers, prediction):
    content = json.dumps([make_vizwiz_entry("a.jpg", answers)]).encode()
    annotations = parse_annotation_file(content, "a").annotations
    subsets = [answers[:index] + answers[index + 1 :] for index in range(10)]
    match_counts = [subset.count(normalize_answer(prediction)) for subset in subsets]
    expected = np.mean([min(1, count / 3) for count in match_counts])
    [accuracy] = compute_accuracies(annotations, [prediction], annotations.rule)
    assert accuracy == pytest.approx(expected)
