"""The model file. Every release must open tests/data/format-1, so never regenerate those files."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.numpy_backend import build_numpy_predictor
from vqaflow.pipeline.cache.artifact import MAX_FORMAT_VERSION
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.exporting import export_features
from vqaflow.pipeline.inference.model_file import (
    load_attributes,
    load_curves,
    load_model,
    save_model,
)
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.settings.schema import RuntimeSettings

FORMAT_1 = Path(__file__).parents[2] / "data" / "format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())
QUESTIONS = Questions(
    np.arange(len(EXPECTED["questions"])), EXPECTED["questions"], EXPECTED["images"]
)
CPU = RuntimeSettings(device="cpu")
UNCERTAINTY_KEYS = {
    "calibration": {"weights", "kinds"},
    "pictures": {"mean", "scale", "prototypes", "farthest", "knows_blank", "accepts_new"},
    "wording": {"tokens", "pairs", "most_new"},
}


@pytest.fixture
def model_path():
    return Path(shutil.copy(FORMAT_1 / "mlin.h5", "model.h5"))


@pytest.mark.parametrize("name", ["mlin", "qbn"])
def test_format_1_model_reproduces_recorded_predictions(name):
    predictor = Predictor.load(FORMAT_1 / f"{name}.h5", CPU)
    predictions = predictor.predict_split(QUESTIONS, FORMAT_1 / "features.h5")
    assert predictions.answers == EXPECTED[name]["answers"]
    assert predictions.probabilities == pytest.approx(EXPECTED[name]["probabilities"], abs=1e-4)


def test_format_1_features_export():
    assert export_features(FORMAT_1 / "features.h5", Path("out.tsv"), "tsv") == 3


def test_save_model_round_trips_under_format_1_keys():
    metadata = load_model(FORMAT_1 / "mlin.h5").metadata
    uncertainty = build_numpy_predictor().uncertainty
    path = Path("saved.h5")
    save_model(
        path,
        metadata,
        weights={"layer.bias": np.ones(2)},
        parameter_count=2,
        curves={"loss": np.array([2.0, 1.0])},
        attributes={"chosen_epoch": 2},
        uncertainty=uncertainty,
    )
    stored = load_model(path)
    np.testing.assert_equal(stored.weights, {"layer.bias": np.ones(2)})
    np.testing.assert_equal(stored.uncertainty, uncertainty)
    assert stored.metadata.answers == metadata.answers
    assert load_curves(path)["loss"].tolist() == [2, 1]
    assert load_attributes(path).items() > {("parameters", 2), ("chosen_epoch", 2)}
    with h5py.File(path, "r+") as file:
        assert {name: set(group) for name, group in file["doubt"].items()} == UNCERTAINTY_KEYS
        del file["doubt/pictures/knows_blank"]  # older files lack it
    assert not load_model(path).uncertainty.image_detector.accepts_blank


def test_load_model_rejects_newer_format_version(model_path):
    with h5py.File(model_path, "r+") as file:
        file.attrs["format_version"] = MAX_FORMAT_VERSION + 1
    with pytest.raises(PipelineError, match="Upgrade vqaflow"):
        load_model(model_path)


def test_load_model_rejects_mismatched_vocabulary(model_path):
    with h5py.File(model_path, "r+") as file:
        file["words"][3] = "another"
    with pytest.raises(PipelineError, match="tokenizer does not match its vocabulary"):
        load_model(model_path)


def test_load_model_rejects_truncated_file(model_path):
    model_path.write_bytes(model_path.read_bytes()[:5000])
    with pytest.raises(PipelineError, match="not a valid vqaflow model"):
        load_model(model_path)


def test_load_ensemble_rejects_members_with_different_answers(model_path):
    with h5py.File(model_path, "r+") as file:
        file["answers"][0] = "another"
    with pytest.raises(PipelineError, match="different words or answers"):
        Predictor.load_ensemble([FORMAT_1 / "mlin.h5", model_path], CPU)
