"""--vlm, --blend and --distill in the pipeline, with a tiny BLIP-VQA and a weightless encoder."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vqaflow
from tests.support.custom_data import LATEST, make_plan, read_latest_json
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.scenes import list_base_rows, list_new_rows, write_scene, write_table
from tests.support.tiny_vlm import write_blip
from vqaflow.extract.vlm.base import VisionLanguageModel
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.answerer import AskRequest
from vqaflow.pipeline.inference.model_file import load_model
from vqaflow.pipeline.inference.model_file.blend import read_held_out_answers
from vqaflow.pipeline.inference.uncertainty.abstention import IMAGE_NOT_TRAINED_ON
from vqaflow.pipeline.settings import schema

FLAGS = WEIGHTLESS_FLAGS | {
    "dataset": "custom",
    "data_dir": "mine",
    "detector": f"{Path(__file__).parents[1]}/support/centroid_encoder.py:Centroid",
    "regions": 1,
    "model": "butd",
    "precision": "fp32",
    "batch_size": 128,  # with one epoch, the network learns nothing
}


@pytest.fixture(scope="module")
def vlm(tmp_path_factory):
    return str(write_blip(tmp_path_factory.mktemp("models") / "blip"))


def list_rows(scene):
    return list_base_rows(scene)[:2]


def write_splits(list_rows=list_rows, image_count=48):
    write_table(Path("mine/train.csv"), range(image_count), list_rows)
    write_table(Path("mine/val.csv"), range(100, 112), list_rows)


def read_decisions():
    return " ".join(read_latest_json("metrics.json")["decisions"])


def test_blended_model_answers_alike_in_pipeline_ask_and_predict(vlm, tmp_path):
    write_splits()
    assert "vlm" in run_stage(**FLAGS | {"vlm": vlm})
    metrics = read_latest_json("metrics.json")
    assert metrics["overall"] >= 85
    assert metrics["controls"]["shuffled_images"]["overall"] <= 65
    assert metrics["controls"]["shuffled_questions"]["overall"] <= 10
    assert not run_stage(**FLAGS | {"vlm": vlm})

    table = pd.read_csv(LATEST / "predictions.csv")
    shutil.copy(LATEST / "model.h5", "model.h5")
    model = vqaflow.load("model.h5", detector=FLAGS["detector"])
    requests = [AskRequest(f"mine/{row.image}", row.question) for row in table.itertuples()]
    replies = model.ask_many(requests)
    frame = model.predict("mine/val.csv")
    assert [reply.answer for reply in replies] == list(table.prediction) == list(frame.prediction)
    assert [reply.sure for reply in replies] == list(table.sure)
    probabilities = [reply.answers[0].probability for reply in replies]
    np.testing.assert_allclose(probabilities, table.probability, atol=5e-3)
    np.testing.assert_allclose(frame.probability, table.probability, atol=5e-3)
    assert replies[0].evidence.weights.sum() == pytest.approx(1)

    other_vlm = write_blip(tmp_path / "other", seed=1)
    with pytest.raises(PipelineError, match="The VLM has other weights"):
        vqaflow.load("model.h5", detector=FLAGS["detector"], vlm=other_vlm)
    with pytest.raises(PipelineError, match="--from-model needs"):
        make_plan(**FLAGS, from_model="model.h5")

    write_table(Path("new/train.csv"), range(200, 248), list_new_rows)
    write_table(Path("new/val.csv"), range(100, 112), lambda s: list_rows(s) + list_new_rows(s))
    run_stage("ScoreModel", **FLAGS | {"vlm": None, "data_dir": "new"}, from_model="model.h5")
    tuned = read_latest_json("metrics.json")
    assert tuned["base_model"]["overall"] == pytest.approx(metrics["overall"] * 2 / 3, abs=0.01)
    assert min(tuned["per_question_type"].values()) >= 75


def test_auto_loads_no_vlm_for_an_easy_task(monkeypatch):
    monkeypatch.setattr(schema, "DEFAULT_VLM", "missing/directory/name")
    write_splits(image_count=72)
    run_stage("ScoreModel", **FLAGS | {"vlm": None})
    assert "A kernel regression is used" in read_decisions()
    assert "No VLM is used: the cross-validated score is" in read_decisions()
    assert not load_model(LATEST / "model.h5").metadata.vlm


@pytest.mark.parametrize("is_informative", [True, False])
def test_auto_uses_a_vlm_only_if_it_helps(vlm, monkeypatch, is_informative):
    monkeypatch.setattr(schema, "DEFAULT_VLM", vlm)
    generate_answers = VisionLanguageModel.generate_answers

    def generate_parity_outputs(self, state, questions):
        """Put the parity of the number in each question into its hidden states."""
        outputs = generate_answers(self, state, questions)
        labels = [int(question.split("x")[1]) % 2 * is_informative for question in questions]
        states = np.zeros_like(outputs.hidden_states) + np.array(labels, np.float16)[:, None]
        return outputs._replace(hidden_states=states)

    def list_rows(scene):
        numbers = [int(scene.name[:-4]) * 4 + offset for offset in range(4)]
        if is_informative:
            return [[scene.name, f"x{n}x", "ab"[n % 2]] for n in numbers]
        return [[scene.name, f"x{n}x", "b" if n % 8 == 0 else "a"] for n in numbers]

    monkeypatch.setattr(VisionLanguageModel, "generate_answers", generate_parity_outputs)
    write_splits(list_rows, 32)
    run_stage("ScoreModel", **FLAGS | {"vlm": "auto"})
    assert f"The VLM {vlm} is {'used' if is_informative else 'not used'}" in read_decisions()
    assert bool(load_model(LATEST / "model.h5").metadata.vlm) == is_informative
    if is_informative:
        assert read_latest_json("metrics.json")["overall"] == 100


def test_auto_continues_without_a_vlm_that_cannot_be_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr(schema, "DEFAULT_VLM", str(tmp_path / "missing"))
    write_splits(lambda scene: [[scene.name, "Which shape?", scene.shape]], 12)
    run_stage("ScoreModel", **FLAGS | {"vlm": "auto"})
    assert "could not be loaded" in read_decisions()


def test_blend_ignores_a_network_that_too_few_images_cannot_validate(vlm):
    write_splits(image_count=12)
    vlm = str(shutil.copytree(vlm, "relative"))
    run_stage("ScoreModel", **FLAGS | {"vlm": vlm})
    model = load_model(LATEST / "model.h5")
    assert model.metadata.vlm["name"] == str(Path(vlm).resolve())
    blend = model.blend
    assert (blend.weights[1], blend.calibration) == (0, None)

    [path] = [path for path in Path("work/models").glob("*.h5") if load_model(path).blend]
    path.unlink()
    assert run_stage("ScoreModel", **FLAGS | {"vlm": vlm}) == {"models", "predictions", "scores"}


def test_distill_learns_from_unlabeled_rows_and_needs_no_vlm(vlm):
    def list_partly_labeled_rows(scene):
        if int(scene.name[:-4]) >= 48:
            return [[*row[:2], ""] for row in list_rows(scene)]
        return [*list_rows(scene), [scene.name, "Which file is it?", scene.name]]

    write_splits()
    with pytest.raises(PipelineError, match="--distill needs rows without an answer"):
        vqaflow.train(**FLAGS, distill=True)
    write_table(Path("mine/train.csv"), range(104), list_partly_labeled_rows)
    flags = {
        "vlm": vlm,
        "epochs": 30,
        "learning_rate": 0.01,
        "warmup_steps": 0,
        "standardise": True,
        "classifier_dropout": 0,
        "dropout": 0,
    }
    run_stage("ScoreModel", **FLAGS | flags, distill=True)

    data = TrainingSet.load(*Path("work/distillation").glob("*.h5"))
    assert data.image_names[144:] == [f"{seed}.png" for seed in range(48, 100) for _ in range(2)]
    expected = [
        row[2] for seed in range(48, 100) for row in list_rows(write_scene(Path("x"), seed))
    ]
    labels = np.array(data.answers)[data.target_classes[data.is_replayed, 0]]
    assert (labels == expected).mean() >= 0.85
    assert read_held_out_answers(LATEST / "model.h5").question_indices.max() < 144
    for is_withheld in data.withheld_masks:  # no target may be a label of a withheld row alone
        rows = np.flatnonzero(is_withheld)
        withheld = data.exclude_labels(rows)
        classes = withheld.target_classes[144:][withheld.target_scores[144:] > 0]
        file_answers = {data.answers[index] for index in classes} & set(data.image_names)
        assert file_answers
        assert file_answers.isdisjoint(data.image_names[row] for row in rows)
    metrics = read_latest_json("metrics.json")
    assert (metrics["questions"], metrics["vlm"]) == (24, vlm)
    assert metrics["overall"] >= 85
    assert "104 unlabeled rows" in read_decisions()
    assert vqaflow.load(LATEST / "model.h5", detector=FLAGS["detector"]).vlm_runner is None


def test_validation_holds_out_questions_if_scored_images_are_trained_on():
    write_table(Path("mine/train.csv"), range(24), lambda scene: list_base_rows(scene)[1:])
    write_table(Path("mine/val.csv"), range(24), lambda scene: list_base_rows(scene)[:1])
    run_stage("ScoreModel", **FLAGS)
    assert "Validation holds out questions" in read_decisions()
    model = vqaflow.load(LATEST / "model.h5", detector=FLAGS["detector"])
    scenes = [write_scene(Path("all"), seed) for seed in range(60)]
    is_new = [
        IMAGE_NOT_TRAINED_ON in model.ask(f"all/{s.name}", "Is it red?").doubts for s in scenes
    ]
    assert not any(is_new[:24])
    layouts = [(scene.color, scene.row, scene.side) for scene in scenes]  # all that Centroid sees
    assert {
        new for new, layout in zip(is_new, layouts, strict=True) if layout not in layouts[:24]
    } == {True}
