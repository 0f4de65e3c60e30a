import json
import shutil
from pathlib import Path

from tests.support.tdiuc import write_tdiuc
from tests.support.toy_benchmarks import (
    make_okvqa_annotations,
    make_okvqa_entry,
    make_okvqa_files,
    open_dataset,
    score_predictions,
)


def test_okvqa_metrics_match_precomputed_values():
    entries = [
        make_okvqa_entry(1, ["race", "race", "race", "ride", "motocross"]),
        make_okvqa_entry(2, ["race", "race", "race", "ride", "motocross"]),
        make_okvqa_entry(3, ["apple"] * 5, "five"),
    ]
    predictions = [
        {"question_id": 15, "answer": "race"},  # 100
        {"question_id": 25, "answer": "ride"},  # 60
        {"question_id": 35, "answer": "apples"},  # 0: raw answers are ignored
    ]
    metrics = score_predictions(make_okvqa_annotations(entries), predictions)
    assert metrics["overall"] == 53.33
    assert metrics["per_question_type"] == {"Food": 0, "Objects": 80}


def test_okvqa_and_tdiuc_files_are_distinguished_by_content(server):
    write_tdiuc(server.root)
    shutil.unpack_archive(server.root / "TDIUC.zip", "data")
    Path("data/train2014").mkdir()
    Path("data/val2014").mkdir()
    flags = {"data_dir": "data", "mirror": server.url}
    okvqa = open_dataset(dataset="okvqa", **flags)
    assert "downloads" in okvqa.get_question_file("val").source.path.parts
    assert "downloads" in okvqa.get_annotation_file("val").source.path.parts

    for name, content in make_okvqa_files().items():
        Path("data", name).write_text(json.dumps(content))  # shallower than TDIUC's files
    assert open_dataset(dataset="okvqa", **flags).get_annotations("val").answers.shape == (2, 10)
    assert open_dataset(dataset="tdiuc", **flags).get_annotations("val").answers.shape == (8, 1)
    assert server.requests == []
