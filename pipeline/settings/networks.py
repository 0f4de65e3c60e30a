"""Builds the built-in or custom network that settings name."""

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import CustomNetworkSizes, DataSizes, ModelSettings
from vqaflow.models.questions.registry import register_question_encoder
from vqaflow.models.text_similarity import count_extra_outputs
from vqaflow.pipeline.settings.components import NETWORKS, QUESTION_ENCODERS


def build_network(settings: ModelSettings, sizes: DataSizes) -> VqaModel:
    """Return the network `settings.model`, initialized from torch's global random generator.

    `sizes.answers` is the number of answer classes, and the network's `sizes` equals `sizes`.
    """
    encoder_name = settings.questions.question_encoder
    register_question_encoder(encoder_name, QUESTION_ENCODERS.load(encoder_name))
    if settings.model not in NETWORKS.built_in:
        output_count = count_extra_outputs(settings) + sizes.answers
        sizes = CustomNetworkSizes.from_data_sizes(sizes, output_count)
    return NETWORKS.load(settings.model)(settings, sizes)
