"""The initial weights of a network: random, pretrained, or copied from a base model."""

from typing import Any

import numpy as np
import torch

from vqaflow.extract.hub import load_pretrained
from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes, QuestionSettings
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.components import QUESTION_ENCODERS
from vqaflow.pipeline.settings.networks import build_network
from vqaflow.pipeline.settings.schema import Settings


def expand_model(base: VqaModel, settings: Settings, data: TrainingSet) -> VqaModel:
    """Return a copy of `base` with seeded rows for the new words, answers and positions."""
    new_sizes = {
        "tokens": len(data.words),
        "answers": len(data.answers),
        "positions": max(base.sizes.positions, settings.text.max_words),
    }
    torch.manual_seed(settings.training.seed)
    model = build_network(settings.model, base.sizes.model_copy(update=new_sizes))
    base_weights = base.state_dict()
    for name, weights in model.state_dict().items():
        if name in base_weights:
            base_region = tuple(slice(size) for size in base_weights[name].shape)
            weights[base_region] = base_weights[name]
    return model


def initialize_model(
    settings: Settings,
    data: TrainingSet,
    feature_width: int,
    state_width: int | None = None,
    text_width: int | None = None,
) -> VqaModel:
    """Build a seeded network, and load any GloVe or pretrained weights into its question encoder.

    Args:
        settings: The run's settings.
        data: The training set, which provides the vocabularies and the GloVe vectors.
        feature_width: The channels of the image features.
        state_width: The channels of a frozen text model's hidden states, if the network reads them.
        text_width: The channels of the answer embeddings, if the network uses them.

    Raises:
        PipelineError: The question encoder has no embedding layer that fits the GloVe vectors.
    """
    pretrained = load_pretrained_encoder(settings.model.questions)
    word_vectors = data.word_vectors
    sizes = DataSizes(
        tokens=len(data.words),
        positions=max(settings.text.max_words, data.tokens.shape[1]),
        answers=len(data.answers),
        feature_width=feature_width,
        state_width=state_width,
        text_width=text_width,
        word_vector_width=None if word_vectors is None else word_vectors.shape[1],
        pretrained_config=pretrained.config.to_json_string() if pretrained else None,
    )
    torch.manual_seed(settings.training.seed)
    model = build_network(settings.model, sizes)
    encoder: Any = model.question_encoder
    if pretrained:
        encoder.pretrained.load_state_dict(pretrained.state_dict())
    if word_vectors is not None:
        _load_word_vectors(encoder, word_vectors)
    return model


def _load_word_vectors(encoder: Any, word_vectors: np.ndarray) -> None:
    """Copy the [tokens, C] GloVe vectors into `encoder.embedding`."""
    embedding: Any = getattr(encoder, "embedding", None)
    width = word_vectors.shape[1]
    if getattr(embedding, "embedding_dim", None) != width:
        raise PipelineError(
            f"The GloVe vectors cannot be loaded: {type(encoder).__name__} has no `embedding` "
            f"layer with `sizes.word_vector_width` ({width}) channels. Use --glove none."
        )
    embedding.load_state_dict({"weight": torch.from_numpy(word_vectors)})


def load_pretrained_encoder(settings: QuestionSettings) -> Any:
    """Return the transformers model that initializes the question encoder, or None."""
    if not settings.pretrained:
        return None
    import transformers

    encoder_class = QUESTION_ENCODERS.load(settings.question_encoder)
    architecture = getattr(transformers, encoder_class.architecture)
    return load_pretrained(architecture, settings.pretrained, **encoder_class.options)
