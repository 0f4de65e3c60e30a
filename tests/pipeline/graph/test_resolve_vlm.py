from pathlib import Path

import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel
from vqaflow.pipeline.settings.schema import DEFAULT_VLM

MODEL_WITHOUT_VLM = Path(__file__).parents[2] / "data" / "format-1" / "mlin.h5"


def resolve_vlm_names(**flags):
    return [settings.vlm.vlm for settings in resolve_settings(flags)]


@pytest.mark.parametrize(
    ("vlm", "expected"),
    [("none", ["none", DEFAULT_VLM]), ("auto", ["auto", DEFAULT_VLM]), ("a/b", ["a/b", "a/b"])],
)
def test_zero_shot_uses_the_default_vlm_unless_one_is_named(vlm, expected):
    assert resolve_vlm_names(model="mcan,zero-shot", vlm=vlm) == expected


@pytest.mark.parametrize("flag", ["use_model", "from_model"])
@pytest.mark.parametrize("vlm", [None, "auto"])
def test_stored_model_without_vlm_gets_none(flag, vlm):
    assert resolve_vlm_names(vlm=vlm, **{flag: str(MODEL_WITHOUT_VLM)}) == ["none"]


def test_use_model_rejects_a_vlm_that_the_model_lacks():
    with pytest.raises(PipelineError, match="--vlm a/b: --use-model needs none"):
        resolve_vlm_names(use_model=str(MODEL_WITHOUT_VLM), vlm="a/b")


def test_use_model_inherits_the_vlm_of_a_zero_shot_model():
    ZeroShotModel("a/b@1").save(Path("model.h5"))
    assert resolve_vlm_names(use_model="model.h5") == ["a/b@1"]
    assert resolve_vlm_names(use_model="model.h5", vlm="moved") == ["moved"]
    with pytest.raises(PipelineError, match="--use-model needs zero-shot"):
        resolve_vlm_names(use_model="model.h5", model="mcan")
