"""Settings and presets of MCAN."""

from vqaflow.models.config.base import ModelSettings


class McanSettings(ModelSettings, frozen=True):
    """The `paper` preset is MCAN-small, whose values are the defaults in presets.toml."""

    presets = {"small": {"dropout": 0.1}}

    model: str = "mcan"
