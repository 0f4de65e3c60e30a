"""Reporting and prevention of overlap between the training data and the evaluation data."""

import shutil
from html import unescape
from pathlib import Path

import h5py
from PIL import Image

from tests.support.custom_data import (
    LATEST,
    make_plan,
    read_latest_json,
    read_split_questions,
    run_custom,
)
from tests.support.edge_case_datasets import write_case
from tests.support.running import WEIGHTLESS_FLAGS
from tests.support.shapes import write_csv, write_shape_images
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.stages.data_check import DataCheckStage

WEIGHTLESS_DETECTOR = WEIGHTLESS_FLAGS["detector"]
# None overrides the test defaults, so that these settings come from the base model.
INHERITED_FLAGS = dict.fromkeys(["image_size", "regions", "width", "word_width"])


def test_data_check_precedes_extraction_and_results_repeat_its_findings(capsys):
    rows = write_shape_images(Path("mine"), 6)
    conflicting_row = [*rows[0][:2], "mauve"]
    out_of_vocabulary_row = [*rows[11][:2], "a shape with four corners"]
    write_csv("mine/train.csv", [*rows[:7], conflicting_row])
    write_csv("mine/dev.csv", [*rows[6:11], out_of_vocabulary_row])

    run_custom(rule="exact", detector=WEIGHTLESS_DETECTOR)

    stdout, stderr = capsys.readouterr()
    log_before_extraction = stderr[: stderr.index("ExtractFeatures wrote")]
    report = unescape((LATEST / "report.html").read_text())
    for line in (
        "train: 6 questions on 3 images, from train.csv (image, question, answer)",
        "val: 6 questions on 3 images, from dev.csv",
        "1 training question(s) are also scored",
        'conflicting answers: "What colour is it?" on photos/0.jpg (mauve or red)',
        "50.00% of the scored questions have an answer that is not among",
    ):
        assert line in log_before_extraction
        assert line in report
    assert "50.00% of the scored questions" in stdout
    metrics = read_latest_json("metrics.json")
    assert metrics["outside_classes"] == 50
    assert metrics["rule"] == "exact"
    assert "overlap" not in metrics

    # Add a renamed copy of a training image to the validation set, and run again.
    shutil.copy("mine/photos/0.jpg", "mine/copy.jpg")
    write_csv("mine/dev.csv", [["copy.jpg", "Which hue?", "red"], *rows[7:]])

    run_custom(rule="exact", detector=WEIGHTLESS_DETECTOR)

    stdout, stderr = capsys.readouterr()
    assert "2 of the 4 val images are also in train." in stderr
    with h5py.File(LATEST / "scores.h5") as file:
        unseen_accuracy = round(100 * file["accuracy"][0, 2:].mean(), 2)
    assert read_latest_json("metrics.json")["overlap"] == {
        "images": 2,
        "scored_images": 4,
        "questions": 2,
        "unseen_questions": 4,
        "unseen_overall": unseen_accuracy,
    }
    for text in (stdout, (LATEST / "report.html").read_text()):
        assert "2 of the 4 val images (50.0%) are also in the training set" in text
        assert f"unseen images, the score is {unseen_accuracy:.2f}" in text


def test_fine_tuning_excludes_base_training_images_from_validation(edge_case_directory, tiny_detr):
    moved_directory = edge_case_directory / "base-moved"

    def get_val_image_indices(model_path):
        questions = read_split_questions(moved_directory, from_model=model_path)["val"]
        return {int(Path(name).stem) for name in questions.image_names}

    shutil.copytree(edge_case_directory / "base", "base")
    Path("base/t.csv").rename("base/train.csv")  # so that all 40 images are training images
    write_csv("base/val.csv", [["0.png", "Other?", "A"]])
    run_custom("TrainModel", "base", max_words=14, detector_weights=tiny_detr)
    [base_model] = Path("work/models").glob("*.h5")

    expected = get_val_image_indices(base_model)
    assert min(get_val_image_indices(None)) < 40 <= min(expected)
    corrections = make_plan(edge_case_directory / "base", from_model=base_model).dataset
    assert corrections.find_seen_questions("val").all()

    # A fine-tuned model also records its base model's images, and has its own token limit.
    run_custom("TrainModel", moved_directory, **INHERITED_FLAGS, from_model=base_model)
    [fine_tuned_model] = set(Path("work/models").glob("*.h5")) - {base_model}
    assert get_val_image_indices(fine_tuned_model) == expected
    assert ModelMetadata.load(fine_tuned_model).sizes.positions == 256

    # Without that record, the images are recovered from the model's features while they exist.
    with h5py.File(base_model, "r+") as file:
        del file["training_images"]
    assert get_val_image_indices(base_model) == expected
    shutil.rmtree("work/features")
    plan = make_plan(moved_directory, from_model=base_model)
    letters_note, finding = DataCheckStage.get(plan).make_key()["notes"]
    assert "are letters" in letters_note
    assert "does not record its training" in finding


def test_near_duplicates_are_scored_apart_and_remembered_by_the_model():
    directory = write_case("near-duplicates", root=Path())
    flags = {"detector": WEIGHTLESS_DETECTOR, "epochs": 8}
    run_custom("ScoreModel", directory, **flags)
    metrics = read_latest_json("metrics.json")
    assert metrics["images"] == 4 * metrics["groups"]
    low, high = metrics["interval"]
    assert low < 50 < high  # the labels are random
    assert "overlap" not in metrics

    # New crops of the same scenes are overlap if their scene was trained on.
    training_names = read_split_questions(directory)["train"].image_names
    Path("crops").mkdir()
    names = [f"{4 * scene}.jpg" for scene in range(20)]
    for name in names:
        Image.open(directory / name).crop((12, 0, 256, 244)).save(f"crops/{name}")
    write_csv("crops/val.csv", [[name, "Is it faulty?", "yes"] for name in names])
    shutil.copy(LATEST / "model.h5", "base.h5")
    dataset = make_plan("crops", use_model="base.h5", detector=WEIGHTLESS_DETECTOR).dataset
    expected = [name in training_names for name in names]
    assert dataset.find_seen_questions("val").tolist() == expected
    assert 0 < sum(expected) < len(names)
