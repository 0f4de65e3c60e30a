"""Builds the metadata that a model file stores beside its weights."""

from vqaflow.extract.hub import pin_revision
from vqaflow.models.config.base import DataSizes
from vqaflow.pipeline.data.loading.stores import RegionStore
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.features.text_embeddings import TextEmbeddingStore
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.settings.components import NETWORKS, QUESTION_ENCODERS
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.settings.serialization import hash_network_code, serialize_settings

MAX_EXAMPLES = 6


def build_model_metadata(
    settings: Settings,
    sizes: DataSizes,
    data: TrainingSet,
    features: RegionStore,
    question_embeddings: TextEmbeddingStore | None,
) -> ModelMetadata:
    """Describe a network of `sizes` that is trained on `data`, `features` and any embeddings."""
    question_settings = settings.model.questions
    network_values = serialize_settings(NETWORKS, settings.model)
    for name, value in serialize_settings(QUESTION_ENCODERS, question_settings).items():
        if name not in question_settings.recipe:  # those affect only the training
            network_values[name] = value

    text_model = {}
    if question_embeddings and settings.question_model:
        pinned_name = pin_revision(settings.question_model)
        text_model = {"name": pinned_name, "weights_id": question_embeddings.weights_id}
        if question_settings.frozen_model:
            network_values["text_model"] = pinned_name

    repeated_questions = data.list_repeated_questions()
    return ModelMetadata(
        network_values,
        sizes,
        features.detector,
        data.tokenizer,
        data.words,
        data.answers,
        prior=dict(zip(data.question_types, data.best_answers, strict=True)),
        code=hash_network_code(settings.model),
        text_model=text_model,
        examples=repeated_questions[:MAX_EXAMPLES],
        repeated_questions=repeated_questions,
        untrained_answers=data.list_untrained_answers(),
    )
