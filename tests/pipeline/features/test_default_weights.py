import json
import os
from pathlib import Path

import h5py
import pytest

from vqaflow.extract.config import published
from vqaflow.pipeline.features.default_weights import choose_default_weights
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.validation import resolve_detector

DIRECTORY = Path("work/features")


def write_features(name, weights, image_count, mtime=0):
    path = DIRECTORY / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["detector_settings"] = json.dumps({"detector_weights": weights})
        file["counts"] = [100] * image_count + [0] * 9
    os.utime(path, (mtime, mtime))


def test_bottom_up_defaults_to_checksummed_weights_with_100_regions():
    settings = resolve_detector({"detector": "bottom-up", "preset": "paper"})
    assert (settings.detector_weights, settings.regions) == ("vg-36", 100)
    assert settings.weights_urls[0] in published.CHECKSUMS


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([], "vg-36"),
        ([("a.h5", "facebook/detr-resnet-50", 5)], "vg-36"),
        ([("a.h5", "vg-10-100", 5)], "vg-10-100"),
        ([("a.h5.0123abcd.partial/draft.h5", "vg-10-100", 5)], "vg-10-100"),
        ([("a.h5.0123abcd.partial/draft.h5", "vg-10-100", 0)], "vg-36"),
        ([("a.h5", "vg-10-100", 5), ("b.h5", "vg-36", 6)], "vg-36"),
        ([("a.h5", "vg-10-100", 5, 2), ("b.h5", "vg-36", 5, 1)], "vg-36"),
        ([("a.h5", "vg-10-100", 5, 1), ("b.h5", "vg-36", 5, 2)], "vg-10-100"),
    ],
)
def test_choose_default_weights_selects_the_max_image_count(files, expected, capsys):
    for arguments in files:
        write_features(*arguments)
        (DIRECTORY / "corrupt.h5").touch()
    assert choose_default_weights(DIRECTORY) == expected
    is_logged = "Keeping --detector-weights vg-10-100" in capsys.readouterr().err
    assert is_logged == (expected == "vg-10-100")


def test_resolve_settings_keeps_the_weights_of_the_work_directory():
    def resolve_weights(**flags):
        [settings] = resolve_settings({"dataset": "vqa2", **flags})
        return settings.detector.detector_weights

    write_features("a.h5", "vg-10-100", 5)
    assert resolve_weights() == "vg-10-100"
    assert resolve_weights(detector_weights="vg-36") == "vg-36"
    assert resolve_weights(work_dir="other") == "vg-36"
