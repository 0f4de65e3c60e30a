"""Batch prediction throughput, from stored features to answers."""

from unittest.mock import patch

from benchmarks.synthetic_data import (
    FEATURE_WIDTH,
    make_image_names,
    make_labeled_split,
    write_features,
)
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from benchmarks.training import EAGER_FP32_FLAGS, make_settings, make_training_set
from vqaflow.pipeline.inference.backends.torch_backend import TorchBackend
from vqaflow.pipeline.inference.backends.torch_network import BATCH_SIZES
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.training.initialization import initialize_model

VAL_QUESTION_COUNT = 214_354
VAL_IMAGE_COUNT = 40_504


def benchmark_prediction(context: BenchmarkContext, preset: str) -> BenchmarkResult:
    """Time MLIN on VQA v2's val split, or on a subset with the preset "paper" (17 GB in full)."""
    settings = make_settings(context, model="mlin", preset=preset)
    subset_count = 4096 if context.uses_gpu else 128
    image_count = context.scale_count(VAL_IMAGE_COUNT if preset == "small" else subset_count, 8)
    features_path = write_features(
        context.directory, image_count, settings.detector.regions, grids=False
    )
    data = make_training_set(settings, image_count, image_count)
    network = initialize_model(settings, data, FEATURE_WIDTH)
    metadata = ModelMetadata(
        {}, network.sizes, {"weights_id": "none"}, data.tokenizer, data.words, data.answers
    )
    predictor = Predictor(TorchBackend(network, metadata, settings.runtime))
    image_names = make_image_names(image_count)
    question_count = round(image_count * VAL_QUESTION_COUNT / VAL_IMAGE_COUNT)
    questions, _ = make_labeled_split(image_names, question_count)
    seconds = measure_seconds(lambda: predictor.predict_split(questions, features_path))

    baseline_count = min(image_count, 2048)
    baseline_questions, _ = make_labeled_split(image_names, baseline_count)
    baseline = Predictor(
        TorchBackend(network, metadata, make_settings(context, **EAGER_FP32_FLAGS).runtime)
    )
    with patch.dict(BATCH_SIZES, cpu=1, cuda=1):
        baseline_seconds = measure_seconds(
            lambda: baseline.predict_split(baseline_questions, features_path)
        )
    return BenchmarkResult(
        work=f"Predict, mlin, {preset}, {question_count:,} questions",
        unit="questions",
        rate=question_count / seconds,
        baseline_rate=baseline_count / baseline_seconds,
        baseline="fp32, one question and one read at a time",
        seconds=seconds,
    )
