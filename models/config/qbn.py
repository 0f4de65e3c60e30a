"""Settings and presets of QBN."""

from pydantic import Field

from vqaflow.models.config.base import ModelSettings


class QbnSettings(ModelSettings, frozen=True):
    """The ablations of the paper's Table 2. The `paper` preset trains with MCAN's recipe."""

    presets = {
        "region_scaling": "cell",
        # Grids take four times the memory of features, so a shuffle window holds fewer images.
        "paper": {"blocks": 4, "heads": 16, "head_width": 32, "window": 1024},
        "small": {"dropout": 0.1},
    }

    model: str = "qbn"
    content_learning: bool = Field(
        default=True, description="add the RNN summary Multi_q to the words"
    )
    relationship_learning: bool = Field(
        default=True, description="gate attention by the Hamilton product"
    )
    renormalise_gate: bool = Field(
        default=False, description="renormalize gated attention weights to sum to 1"
    )
