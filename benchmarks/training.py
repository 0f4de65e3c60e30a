"""Training throughput, from stored features to the optimizer step."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.synthetic_data import (
    ANSWER_COUNT,
    QUESTIONS_PER_IMAGE,
    WORD_COUNT,
    evict_from_page_cache,
    make_image_names,
    make_labeled_split,
    write_features,
)
from benchmarks.timing import BenchmarkContext, BenchmarkResult
from vqaflow.pipeline.data.loading.loader import Batch
from vqaflow.pipeline.data.text.training_set import TrainingSet, tokenize_questions
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.training.step import TrainStep
from vqaflow.pipeline.training.train import train_model

EAGER_FP32_FLAGS = {"precision": "fp32", "compile": False}


class MeasurementComplete(BaseException):
    """Stops training. An Exception would instead trigger the fallback to another step mode."""


class ProgressSample(NamedTuple):
    """The number of questions that training has processed at a point in time."""

    time: float
    question_count: float


def benchmark_training(
    context: BenchmarkContext, model: str, preset: str, batch_size: int
) -> BenchmarkResult:
    """Time the training stage in steady state, against eager fp32 steps."""
    flags = {"model": model, "preset": preset, "batch_size": batch_size, "epochs": 200}
    settings = make_settings(context, **flags)
    image_count = context.scale_count(4096 if context.uses_gpu else 512, 2 * batch_size)
    features_path = write_features(
        context.directory, image_count, settings.detector.regions, grids=settings.model.needs_grids
    )
    data = make_training_set(settings, image_count, round(QUESTIONS_PER_IMAGE * image_count))
    rate, seconds, warm_up_seconds = _measure_steady_state(
        context, settings, data, features_path, target_seconds=10
    )
    # With one question per image, every question needs a separate read.
    baseline_data = make_training_set(settings, image_count, image_count)
    baseline_settings = make_settings(context, **flags | EAGER_FP32_FLAGS)
    baseline_rate, _, _ = _measure_steady_state(
        context, baseline_settings, baseline_data, features_path, target_seconds=3
    )
    return BenchmarkResult(
        work=f"Train {model}, {preset}, batch {batch_size}",
        unit="questions",
        rate=rate,
        baseline_rate=baseline_rate,
        baseline="fp32, eager, one read per question",
        seconds=seconds,
        warm_up_seconds=warm_up_seconds,
    )


def make_settings(context: BenchmarkContext, **flags: Any) -> Settings:
    """Resolve `flags` for VQA v2, without GloVe vectors or a validation set."""
    defaults = {"dataset": "vqa2", "glove": "none", "held_out": 0, "device": context.device}
    return resolve_settings(defaults | flags)[0]


def make_training_set(settings: Settings, image_count: int, question_count: int) -> TrainingSet:
    """Return a synthetic training set, with its vocabularies padded to the sizes of VQA v2's."""
    split = make_labeled_split(make_image_names(image_count), question_count)
    data = tokenize_questions([split], settings.text)
    return replace(
        data,
        words=_pad_vocabulary(data.words, WORD_COUNT),
        answers=_pad_vocabulary(data.answers, ANSWER_COUNT),
        lengths=np.append(data.lengths[:-1], data.tokens.shape[1]),  # one of the maximum length
    )


def _pad_vocabulary(entries: list[str], size: int) -> list[str]:
    return entries + [str(index) for index in range(size - len(entries))]


def _measure_steady_state(
    context: BenchmarkContext,
    settings: Settings,
    data: TrainingSet,
    features_path: Path,
    target_seconds: float,
) -> tuple[float, float, float]:
    """Run the training stage through its warm-up, then for `target_seconds` times the scale.

    Returns:
        The questions per second including data stalls, the measured seconds and the warm-up
        seconds.
    """
    run_step = TrainStep.train_step
    warm_up_steps = 8 if context.uses_gpu else 1
    duration = target_seconds * context.scale
    samples: list[ProgressSample] = []  # at the end of the warm-up, and of the measurement

    def run_timed_step(trainer: TrainStep, batch: Batch) -> None:
        run_step(trainer, batch)
        is_expired = bool(samples) and time.perf_counter() - samples[0].time > duration
        if is_expired or trainer.step in (warm_up_steps, trainer.total_steps):
            question_count = float(trainer.curves["questions"].sum())  # synchronizes the device
            samples.append(ProgressSample(time.perf_counter(), question_count))
        if len(samples) == 2:
            raise MeasurementComplete

    runtime = settings.runtime.model_copy(update={"checkpoint_seconds": torch.inf})
    settings = settings.model_copy(update={"runtime": runtime})
    model_path = context.directory / "model.h5"
    evict_from_page_cache(features_path)
    start_time = time.perf_counter()
    with patch.object(TrainStep, "train_step", run_timed_step), suppress(MeasurementComplete):
        train_model(model_path, data, [features_path], settings, context.directory / "logs")
    first, last = samples
    seconds = last.time - first.time
    return (last.question_count - first.question_count) / seconds, seconds, first.time - start_time
