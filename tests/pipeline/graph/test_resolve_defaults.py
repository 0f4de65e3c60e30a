"""Settings that follow from stored files, nested tables and other settings."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from vqaflow.extract.config.siglip import SiglipSettings
from vqaflow.extract.image.siglip import Siglip
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.encoders import make_encoder_key
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.settings.changes import find_changed_settings
from vqaflow.pipeline.settings.validation import build_settings, restore_detector

STORED_FILES = Path(__file__).parents[2] / "data/format-1"
SIGLIP_2 = "google/siglip2-base-patch16-224"


def resolve_run(config_text="", **flags):
    Path("run.toml").write_text(config_text)
    [settings] = resolve_settings(flags, "run.toml")
    return settings


def write_siglip_features(path, **settings):
    """Write the header of a features file. Without `resample`, it is an earlier release's."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    settings = {"detector": "siglip", "detector_weights": SIGLIP_2} | settings
    with h5py.File(path, "w") as file:
        file.attrs.update(kind="features", fingerprint="0", detector_settings=json.dumps(settings))


@pytest.mark.parametrize("table", ["easy-vqa", "small", "qbn"])
@pytest.mark.parametrize("setting", ["from_model", "use_model"])
def test_resolve_settings_inherits_in_nested_table(setting, table):
    line = f"{setting} = '{STORED_FILES}/qbn.h5'"
    flags = {"model": "qbn"} if table == "qbn" else {}
    assert resolve_run(f"[{table}]\n{line}", **flags) == resolve_run(line)
    with pytest.raises(PipelineError, match=r"--width 96: .* needs"):
        resolve_run(f"[{table}]\n{line}", width=96, **flags)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"dataset": "custom"}, "mcan"),
        ({"dataset": "custom", "preset": "paper"}, "mlin"),
        ({"dataset": "vqa2"}, "mlin"),
        ({}, "mlin"),
    ],
)
def test_resolve_settings_chooses_default_model(flags, expected):
    assert resolve_settings(flags) == resolve_settings(flags | {"model": expected})


def test_resolve_settings_gives_each_model_its_base():
    names = ["mlin", "qbn"]
    lines = [f"from_model = '{STORED_FILES}/{name}.h5'" for name in names]
    expected = [resolve_run(line) for line in lines]
    Path("run.toml").write_text(f"[mlin]\n{lines[0]}\n[qbn]\n{lines[1]}")
    assert resolve_settings({"model": "mlin,qbn"}, "run.toml") == expected


def test_resolve_settings_reads_features_in_nested_table():
    write_siglip_features("old.h5")
    settings = resolve_run("[mlin]\nfeatures = 'old.h5'")
    assert settings == resolve_run(features="old.h5")
    assert (settings.detector.detector, settings.detector.resample) == ("siglip", "bicubic")


@pytest.mark.parametrize("url", ["s3://bucket/a", "https://example.invalid/a", Path("gs://bucket")])
def test_resolve_settings_rejects_url_as_data_dir(url):
    with pytest.raises(PipelineError, match=f"--data-dir {url}: this is a URL"):
        resolve_run(dataset="custom", data_dir=url)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, 0.005),
        ({"batch_size": "128"}, 0.00125),
        ({"batch_size": 128, "model": "mlin-bert"}, 0.00125),
        ({"batch_size": 128, "learning_rate": 0.005}, 0.005),
        ({"batch_size": 128, "model": "qbn"}, 1e-4),
        ({"batch_size": 128, "preset": "small"}, 1e-3),
    ],
)
def test_resolve_settings_scales_paper_mlin_learning_rate(flags, expected):
    settings = resolve_run(**{"dataset": "vqa2", "preset": "paper"} | flags)
    assert settings.training.learning_rate == expected
    assert ("learning_rate" in find_changed_settings(settings)) == ("learning_rate" in flags)


def test_resolve_settings_follows_preprocessor_config():
    assert resolve_run(detector="siglip").detector.resample == "bilinear"
    Path("weights").mkdir()
    assert resolve_run(detector="siglip", detector_weights="weights").detector.resample == "bicubic"
    Path("weights/preprocessor_config.json").write_text('{"resample": 2}')
    assert (
        resolve_run(detector="siglip", detector_weights="weights").detector.resample == "bilinear"
    )


@pytest.mark.parametrize("name", ["a.h5", "a.h5.01234567.partial/draft.h5"])
def test_resolve_settings_keeps_bicubic_features(name, caplog):
    write_siglip_features("work/features/other.h5", detector_weights="owner/other")
    assert resolve_run(detector="siglip").detector.resample == "bilinear"
    write_siglip_features(f"work/features/{name}")
    assert resolve_run(detector="siglip").detector.resample == "bicubic"
    assert "Keeping --resample bicubic" in caplog.text
    assert resolve_run(detector="siglip", resample="bilinear").detector.resample == "bilinear"


def test_stored_settings_without_resample_are_bicubic():
    values = resolve_run(detector="siglip").to_flat_dict()
    del values["resample"]
    assert build_settings(values).detector.resample == "bicubic"
    assert restore_detector({"detector": "siglip"}).resample == "bicubic"


def test_make_encoder_key_omits_bicubic():
    def make_key(resample):
        settings = resolve_run(detector="siglip", resample=resample).detector
        return make_encoder_key(settings, ContentHasher(None))

    assert "resample" not in make_key("bicubic")
    assert make_key("bilinear") == make_key("bicubic") | {"resample": "bilinear"}


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
def test_siglip_prepare_resizes_with_resample(resample):
    encoder = Siglip.__new__(Siglip)  # `prepare` needs no weights
    encoder.settings = SiglipSettings(detector="siglip", image_size=32, resample=resample)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8))
    expected = np.asarray(image.resize((32, 32), Image.Resampling[resample.upper()])) / 127.5 - 1
    prepared = encoder.prepare(image)
    np.testing.assert_allclose(prepared.pixels.permute(1, 2, 0), expected, atol=1e-6)
    assert prepared.size == (50, 70)
