"""One end-to-end run on a toy version of each benchmark data set."""

import hashlib
from pathlib import Path

import h5py

from tests.support.custom_data import LATEST, read_latest_json
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.tdiuc import write_tdiuc
from tests.support.toy_benchmarks import (
    make_jpeg,
    make_okvqa_files,
    score_predictions,
    write_genome,
    write_gqa,
    write_vizwiz,
    write_vqa_cp,
    write_zip,
)
from tests.support.toy_vqa import write_checksums, zip_toy_vqa
from vqaflow.extract.image.detr import Detr


def assert_score_command_reproduces_metrics(annotations):
    """Score the latest run's predictions.json with `vqaflow score`, and compare the metrics."""
    run_metrics = read_latest_json("metrics.json")
    metrics = score_predictions(annotations, read_latest_json("predictions.json"))
    assert metrics.keys() >= {"overall", "rule", "interval"}
    assert metrics == {name: run_metrics[name] for name in metrics}


def read_features(dataset):
    """Return the raw bytes of a data set's extracted features, by image name."""
    features = {}
    for path in Path("work/features").glob(f"{dataset}-*.h5"):
        with h5py.File(path) as file:
            features |= zip(file["names"].asstr(), map(bytes, file["features"][:]), strict=True)
    return features


def test_gqa_scores_testdev_and_writes_a_submission(server, tiny_detr, monkeypatch):
    files = write_gqa(server.root)
    flags = {"dataset": "gqa", "mirror": server.url, "detector_weights": tiny_detr}
    run_stage(**flags)
    metrics = read_latest_json("metrics.json")
    assert (metrics["split"], metrics["rule"]) == ("testdev", "exact")
    assert list(metrics["per_answer_type"]) == ["binary", "open"]
    predictions = read_latest_json("predictions.json")
    assert [entry["questionId"] for entry in predictions] == ["050", "051", "060", "061"]
    assert_score_command_reproduces_metrics(files["testdev_balanced_questions.json"])

    monkeypatch.setattr(Detr, "encode_batch", None)  # testdev's features must be reused
    run_stage("Predict", eval_split="submission", **flags)
    submission = read_latest_json("predictions.json")
    assert [entry["questionId"] for entry in submission] == ["007", "7"]
    assert {tuple(entry) for entry in submission} == {("questionId", "prediction")}
    assert sorted(path for path, _ in server.requests) == ["/images.zip", "/questions1.2.zip"]


def test_vizwiz_scores_the_test_split(server):
    entries = write_vizwiz(server.root)
    checksum_path = write_checksums(server.root)
    digest = hashlib.sha256((server.root / "VQA_test.json").read_bytes()).hexdigest()
    checksum_path.write_text(f"{checksum_path.read_text()}{digest}  VQA_test.json\n")
    flags = WEIGHTLESS_FLAGS | {"dataset": "vizwiz", "train_splits": "train+val"}
    run_stage(mirror=server.url, checksums=checksum_path, **flags)

    metrics = read_latest_json("metrics.json")
    assert (metrics["split"], metrics["rule"]) == ("test", "vizwiz")
    predictions = read_latest_json("predictions.json")
    assert [row["image"] for row in predictions] == [row["image"] for row in entries["test"]]
    assert {tuple(row) for row in predictions} == {("image", "answer")}
    assert_score_command_reproduces_metrics(entries["test"])


def test_tdiuc_reports_mean_per_type_metrics(server, capsys):
    write_tdiuc(server.root)
    flags = WEIGHTLESS_FLAGS | {"epochs": 30, "warmup_steps": 0, "learning_rate": 0.01}
    flags |= {"dataset": "tdiuc", "mirror": server.url, "checksums": write_checksums(server.root)}
    run_stage(**flags)
    metrics = read_latest_json("metrics.json")
    assert metrics["per_question_type"] == {"absurd": 100, "counting": 100}
    assert metrics["mean_per_type"]["normalised_harmonic"] == 100
    assert "H-NMPT" in capsys.readouterr().out
    with h5py.File(LATEST / "model.h5") as file:
        assert sorted(file["answers"].asstr()) == ["doesnotapply", "two"]


def test_vqa2_with_visual_genome_predicts_the_test_split(server, toy):
    write_genome(server.root)
    run_stage(data_dir=toy, mirror=server.url, train_splits="train+val+vg", **WEIGHTLESS_FLAGS)
    assert len(read_latest_json("predictions.json")) == 4


def test_okvqa_and_vqa_cp_reuse_the_images_and_features_of_vqa2(
    server, toy, tiny_detr, monkeypatch
):
    for index, path in enumerate(sorted(toy.glob("val2014/*")), start=6):
        path.write_bytes(make_jpeg(index))  # the toy's val images are copies of train images
    zip_toy_vqa(toy, server.root)
    okvqa_files = make_okvqa_files()
    for name, content in okvqa_files.items():
        write_zip(server.root / f"{name}.zip", {name: content})
    flags = {"mirror": server.url, "checksums": write_checksums(server.root)}
    flags |= {"detector_weights": tiny_detr}
    run_stage("ExtractFeatures", **flags)
    server.requests.clear()
    monkeypatch.setattr(Detr, "encode_batch", None)

    run_stage("ScoreModel", dataset="okvqa", **flags)  # a report would encode occluded images
    requested_paths = sorted(path for path, _ in server.requests)
    assert requested_paths == sorted(f"/{name}.zip" for name in okvqa_files)
    assert list(read_latest_json("metrics.json")["per_question_type"]) == ["Objects"]
    assert_score_command_reproduces_metrics(okvqa_files["mscoco_val2014_annotations.json"])
    assert len(read_features("okvqa")) == 5
    assert read_features("okvqa").items() <= read_features("vqa2").items()

    server.requests.clear()
    test_annotations = write_vqa_cp(toy, Path("cp"))
    run_stage("ScoreModel", dataset="vqa-cp2", data_dir="cp", **flags)
    assert server.requests == []
    metrics = read_latest_json("metrics.json")
    assert (metrics["split"], metrics["questions"]) == ("test", 9)
    assert_score_command_reproduces_metrics(test_annotations)
    assert read_features("vqa-cp2") == read_features("vqa2")
