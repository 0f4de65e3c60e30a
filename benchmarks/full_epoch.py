"""One epoch of the CPU recipe at the size of VQA v2's train and val, on synthetic features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.synthetic_data import make_image_names, make_labeled_split, write_features
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from vqaflow.extract.text.encoders import TextModel
from vqaflow.pipeline.data.text.training_set import TrainingSet, tokenize_questions
from vqaflow.pipeline.features.text_embeddings import make_answer_prompts, write_text_embeddings
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.training.train import TextEmbeddingPaths, train_model

QUESTION_COUNT = 658_111
IMAGE_COUNT = 123_287
TEXT_WIDTH = 768


class RandomTextModel(TextModel):
    """Random hidden states with SigLIP 2's token count: one per word, "?" and end of text."""

    width = TEXT_WIDTH
    weights_id = "none"

    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.dtype = torch.float32
        self.noise = torch.randn(1024, self.width).half()

    def count_rows(self, texts: Sequence[str], max_tokens: int) -> list[int]:
        return [min(max_tokens, text.count(" ") + 3) + 1 for text in texts]

    def read(self, texts: Sequence[str], max_tokens: int) -> list[Tensor]:
        lengths = self.count_rows(texts, max_tokens)
        return [self.noise[index % 512 :][:length] for index, length in enumerate(lengths)]


def benchmark_full_epoch(context: BenchmarkContext) -> BenchmarkResult:
    """Run the training stage, including validation, mainly to measure its peak memory."""
    flags = {"dataset": "vqa2", "detector": "siglip", "preset": "small", "model": "mcan"}
    [settings] = resolve_settings(flags | {"epochs": 1, "device": context.device})
    directory = context.directory
    image_count = context.scale_count(IMAGE_COUNT, 64)
    question_count = context.scale_count(QUESTION_COUNT, 256)
    features_path = write_features(directory, image_count, 14, grids=False, width=2 * TEXT_WIDTH)
    data = _make_paired_training_set(settings, image_count, question_count)
    questions_path = directory / "questions.h5"
    answers_path = directory / "answers.h5"
    max_words = settings.text.max_words
    write_text_embeddings(questions_path, RandomTextModel(), data.questions, max_words)
    answer_prompts = make_answer_prompts(data.answers)
    write_text_embeddings(answers_path, RandomTextModel(), answer_prompts, max_words)

    model_path = directory / "full-epoch.h5"
    embeddings = TextEmbeddingPaths(questions_path, answers_path)
    log_directory = directory / "logs"
    seconds = measure_seconds(
        lambda: train_model(model_path, data, [features_path], settings, log_directory, embeddings)
    )
    artifacts = (features_path, questions_path, answers_path, model_path)
    gigabytes = sum(path.stat().st_size for path in artifacts) / 1e9
    return BenchmarkResult(
        work=f"Train mcan, siglip, {question_count:,} questions, {gigabytes:.1f} GB of artifacts",
        unit="questions",
        rate=question_count / seconds,
        baseline_rate=None,
        baseline="",
        seconds=seconds,
    )


def _make_paired_training_set(
    settings: Settings, image_count: int, question_count: int
) -> TrainingSet:
    """Return a training set in which, as in VQA v2, each question is asked about two images."""
    questions, annotations = make_labeled_split(make_image_names(image_count), question_count)
    text_indices = np.random.default_rng(0).permutation(question_count) // 2
    texts = [questions.questions[index] for index in text_indices.tolist()]
    questions = replace(questions, questions=texts)
    return tokenize_questions([(questions, annotations)], settings.text)
