"""The settings of --model zero-shot, which trains no network."""

from vqaflow.models.config.base import ModelSettings
from vqaflow.pipeline.settings.schema import DEFAULT_VLM

ZERO_SHOT = "zero-shot"


class ZeroShotSettings(ModelSettings, frozen=True):
    """Accepts the settings of a network, so that `--model mcan,zero-shot` can share its flags."""


def choose_zero_shot_vlm(vlm: str) -> str:
    """Return the VLM that answers for this value of --vlm: the default one, unless it names one."""
    return DEFAULT_VLM if vlm in ("auto", "none") else vlm
