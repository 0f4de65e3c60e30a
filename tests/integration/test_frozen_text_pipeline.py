"""Training and prediction with frozen text encoders, using the tiny SigLIP and BERT."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import vqaflow
from tests.support.custom_data import LATEST, run_custom
from tests.support.running import read_results, run_stage
from tests.support.shapes import write_csv, write_shape_images
from tests.support.tiny_hub import write_bert, write_siglip
from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.text.encoders import TextModel
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.hdf5 import load_fields


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hub")
    write_siglip(directory / "siglip")
    write_siglip(directory / "other", seed=1)
    write_bert(directory / "bert")
    return directory


@pytest.fixture
def flags(hub):
    write_csv("labels.csv", write_shape_images(Path("mine"), 40))
    shutil.move("labels.csv", "mine")
    encoder = {"detector": "siglip", "detector_weights": str(hub / "siglip"), "image_size": 56}
    return encoder | {"regions": 5, "width": 16, "epochs": 2, "device": "cpu"}


@pytest.fixture
def encoded_texts(monkeypatch):
    """The texts that any text encoder has been called with."""
    texts = []
    encode_texts = TextModel.read

    def record_and_encode(model, batch, max_tokens):
        texts.extend(batch)
        return encode_texts(model, batch, max_tokens)

    monkeypatch.setattr(TextModel, "read", record_and_encode)
    return texts


def train_custom(**flags):
    return vqaflow.train(**{"dataset": "custom", "data_dir": "mine", "vlm": "none"} | flags)


@pytest.mark.parametrize("model", ["mlin", "qbn"])
def test_ask_and_predict_match_stage_and_model_file_excludes_encoder(model, flags):
    run = train_custom(model=model, **flags)
    predictions = load_fields(next(Path("work/predictions").glob("*.h5")))
    questions = load_fields(next(Path("work/questions").glob("custom-val-*.h5")))
    pairs = list(zip(questions["image_names"], questions["questions"], strict=True))
    table = run.model.predict(write_csv("mine/new.txt.csv", [[*pair, "?"] for pair in pairs]))
    assert table.prediction.tolist() == predictions["answers"]
    assert table.sure.tolist() == predictions["sure"].tolist()
    replies = [run.model.ask(f"mine/{image}", question) for image, question in pairs]
    probabilities = [reply.answers[0].probability for reply in replies]
    np.testing.assert_allclose(probabilities, predictions["probabilities"], atol=2e-3)
    with h5py.File(run.folder / "model.h5") as file:
        assert not any("tower" in name or "encoder.layers" in name for name in file["weights"])


def test_text_stage_encodes_each_distinct_text_once_across_runs(flags, encoded_texts):
    assert "states" in run_custom("Predict", **flags)
    assert sorted(encoded_texts) == sorted(set(encoded_texts))
    assert {"What colour is it?", "a photo of red"} <= set(encoded_texts)
    assert run_custom("Predict", **flags, model="mlin") == {"models", "predictions"}
    encoded_texts.clear()
    with open("mine/labels.csv", "a") as table:
        table.writelines(f"photos/{index}.jpg,Is it new?,red\n" for index in range(40))
    run_custom("ScoreModel", **flags)
    assert encoded_texts == ["Is it new?"]
    data_flags = {"dataset": "custom", "data_dir": "mine", "work_dir": "other"}
    expected = json.loads((LATEST / "predictions.json").read_text())
    run_stage(
        **data_flags | dict.fromkeys(flags) | {"word_width": None, "use_model": LATEST / "model.h5"}
    )
    assert json.loads(Path("other/runs/latest/predictions.json").read_text()) == expected


def test_load_accepts_moved_text_model_and_rejects_other_weights(flags, hub):
    shutil.copytree(hub / "bert", "bert")
    path = train_custom(text_model="bert", **flags).folder / "model.h5"
    shutil.move("bert", "moved")
    with pytest.raises(CheckpointError, match="bert"):
        vqaflow.load(path)
    assert vqaflow.load(path, text_model="moved").ask("mine/photos/0.jpg", "why " * 999).unread
    with pytest.raises(PipelineError, match="text model has other weights"):
        vqaflow.load(path, text_model=hub / "other")


def test_fine_tuning_embeds_new_answers_and_keeps_existing_ones(flags):
    base = shutil.copy(train_custom(**flags).folder / "model.h5", "base.h5")
    rows = write_shape_images(Path("more"), 12)
    write_csv(
        "more/train.csv", [[image, question, f"a {label}"] for image, question, label in rows]
    )
    write_csv("more/val.csv", [[rows[0][0], "What is new?", "a red"]])
    old = vqaflow.load(base)
    new = train_custom(data_dir="more", from_model=base, epochs=1).model
    assert new.answers[: len(old.answers)] == old.answers != new.answers
    answer_embeddings = new.network.matching.answers
    torch.testing.assert_close(answer_embeddings[: len(old.answers)], old.network.matching.answers)
    torch.testing.assert_close(answer_embeddings.norm(dim=1), torch.ones(len(new.answers)))


def test_imported_features_apply_presets_of_their_encoder(flags):
    settings = vqaflow.resolve_detector({name: flags[name] for name in list(flags)[:4]})
    vqaflow.extract_folder("mine", "features.h5", settings)
    run_custom(**flags)
    expected = read_results()[0][0]
    train_custom(features="features.h5", width=16, epochs=2, regions=5, device="cpu")
    assert read_results()[0][0] == expected
    vqaflow.export_features("features.h5", "other.tsv", "tsv")
    [tsv_settings] = resolve_settings({"dataset": "custom", "features": "other.tsv"})
    assert tsv_settings.question_model is tsv_settings.answer_model is None
