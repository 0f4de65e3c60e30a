from pathlib import Path

import pytest

from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.components import NETWORKS
from vqaflow.pipeline.settings.validation import resolve_detector
from vqaflow.pipeline.training.optimizer import compute_learning_rate


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ("easy-vqa", "detr", "mlin", "small")),
        ({"dataset": "vqa2"}, ("vqa2", "bottom-up", "mlin", "paper")),
    ],
)
def test_dataset_sets_default_components(flags, expected):
    [run] = resolve_settings(flags)
    assert (run.data.dataset, run.detector.detector, run.model.model, run.preset) == expected


def test_resolve_detector_keeps_paper_region_count():
    [settings] = resolve_settings({"dataset": "vqa2"})
    assert settings.detector.regions == resolve_detector({}).regions == 100


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_preset_resolves_for_every_network_with_same_detector(preset):
    runs = resolve_settings({"model": ", ".join(NETWORKS.built_in), "preset": preset})
    assert [run.model.model for run in runs] == list(NETWORKS.built_in)
    assert len({run.detector for run in runs}) == 1  # so features are extracted once


def test_flags_override_config_file_which_overrides_preset():
    Path("run.toml").write_text(
        'model = "mlin,qbn"\nepochs = 3\nseed = 5\n[qbn]\nblocks = 7', encoding="utf-8-sig"
    )
    mlin, qbn = resolve_settings({"seed": "0", "epochs": None}, "run.toml")
    assert (mlin.training.epochs, mlin.training.seed) == (3, 0)
    assert (mlin.model.blocks, qbn.model.blocks) == (1, 7)


def test_paper_preset_has_published_learning_rates():
    mlin, qbn = resolve_settings({"model": "mlin,qbn", "preset": "paper"})
    assert compute_learning_rate(mlin.training, 499, 0, 10**5) == pytest.approx(0.0025)
    mlin_rates = [compute_learning_rate(mlin.training, 9999, epoch, 10**5) for epoch in range(12)]
    assert mlin_rates == pytest.approx([0.005] * 7 + [0.0005] * 5)
    qbn_factors = [
        compute_learning_rate(qbn.training, 0, epoch, 10**5) / 1e-4 for epoch in range(13)
    ]
    assert qbn_factors == pytest.approx([0.25, 0.5, 0.75] + [1] * 7 + [0.2, 0.2, 0.04])
