"""Settings and presets of MLIN."""

from typing import Literal

from pydantic import Field

from vqaflow.models.config.base import ModelSettings


class MlinSettings(ModelSettings, frozen=True):
    """The ablations of the paper's Table 1. The `paper` preset is its training recipe."""

    presets = {
        "question_encoder": "transformer",
        "paper": {
            "blocks": 8,
            "heads": 12,
            "head_width": 128,
            "word_width": 768,
            "glove": "none",
            "masked_words": 0.15,
            "loss": "cross-entropy",
            "epochs": 12,
            "batch_size": 512,
            "optimizer": "adamax",
            "learning_rate": 0.005,
            "beta2": 0.999,
            "epsilon": 1e-8,
            "warmup_steps": 1000,
            "rate_schedule": [1, 1, 1, 1, 1, 1, 1, 0.1],
            "clip_norm": 0.25,
        },
    }

    model: str = "mlin"
    region_summaries: int = Field(
        default=6, ge=1, le=64, description="number of region summary vectors"
    )
    word_summaries: int = Field(
        default=6, ge=1, le=64, description="number of word summary vectors"
    )
    interaction: Literal["product", "concat", "addition", "mutan"] = Field(
        default="product", description="operator that fuses a region and a word summary"
    )
    propagation: Literal["linear", "self-attention", "dual-attention"] = Field(
        default="linear", description="how the latents exchange information"
    )
    gathering: Literal["key-query", "transpose"] = Field(
        default="key-query", description="how words and regions aggregate the latents"
    )
    layer_norm: bool = Field(
        default=True, description="apply layer normalization in the blocks and before the head"
    )


class MlinBertSettings(MlinSettings, frozen=True):
    """MLIN's settings with BERT as the default question encoder."""

    presets = {
        "question_encoder": "bert",
        "max_words": 20,  # word pieces, including [CLS] and [SEP]
        "paper": {"masked_words": 0},
        # A frozen BERT encodes each question only once.
        "small": {"question_encoder": "bert", "bert_rate": 0},
    }

    model: str = "mlin-bert"
