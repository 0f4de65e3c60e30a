"""Untrained model files around tiny encoders, for the tests of export."""

import os

import pytest
import torch

from tests.support.networks import TINY_BERT_CONFIG, TINY_FLAGS
from vqaflow.models.config.base import DataSizes
from vqaflow.pipeline.data.text.tokenizer import get_vocabulary, train_word_tokenizer
from vqaflow.pipeline.features.encoders import load_encoder
from vqaflow.pipeline.features.text_embeddings import open_text_model
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.inference.backends.torch_network import save_network
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.settings.networks import build_network

ANSWERS = ["red", "green", "blue"]
QUESTIONS = ["what color is it?", "is it red?", "what color is the shape at the left of it?"]

# Tracing a graph takes seconds, so the default run covers each code path only once.
long_export_test = pytest.mark.skipif(
    not os.environ.get("VQAFLOW_EXPORT_ALL"), reason="set VQAFLOW_EXPORT_ALL=1 to run it"
)


def write_untrained_model(path, **flags):
    """Write a model file with seeded random weights for the settings `flags`. Return `path`."""
    [settings] = resolve_settings(TINY_FLAGS | {"model": "butd", "blocks": 1} | flags)
    detector = settings.detector
    encoder = load_encoder(detector, detector.detector_weights, torch.device("cpu"), torch.float32)
    tokenizer = train_word_tokenizer(QUESTIONS, 1)
    words = get_vocabulary(tokenizer)
    text_name = settings.model.questions.frozen_model
    text_model = open_text_model(text_name, "cpu", "fp32") if text_name else None
    sizes = DataSizes(
        tokens=len(words),
        positions=12,
        answers=len(ANSWERS),
        feature_width=detector.feature_width,
        state_width=text_model and text_model.width,
        pretrained_config=TINY_BERT_CONFIG,
    )
    metadata = ModelMetadata(
        network=settings.model.model_dump() | settings.model.questions.model_dump(),
        sizes=sizes,
        detector=detector.model_dump() | {"weights_id": encoder.weights_id},
        tokenizer=tokenizer.to_str(),
        words=words,
        answers=ANSWERS,
        text_model={"name": text_name, "weights_id": text_model.weights_id} if text_model else {},
    )
    torch.manual_seed(0)
    save_network(path, build_network(settings.model, sizes), metadata, curves={}, attributes={})
    return path
