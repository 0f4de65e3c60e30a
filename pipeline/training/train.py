"""The entry point of training: from tokenized questions and image features to model.h5."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.loading.question_inputs import QuestionInputs
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.features.store import FeatureStore
from vqaflow.pipeline.features.text_embeddings import TextEmbeddingStore
from vqaflow.pipeline.runtime.devices import choose_device, choose_training_dtype, use_device
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.training.job import TrainingJob
from vqaflow.pipeline.training.network_factory import NetworkFactory
from vqaflow.pipeline.training.retry import launch_with_retries
from vqaflow.pipeline.training.step import StepMode


class TextEmbeddingPaths(NamedTuple):
    """The files of a frozen text model's hidden states. Each is None if the network needs none."""

    questions: Path | None = None
    answers: Path | None = None


def train_model(
    model_path: Path,
    data: TrainingSet,
    feature_paths: Sequence[Path],
    settings: Settings,
    log_directory: Path,
    embedding_paths: TextEmbeddingPaths = TextEmbeddingPaths(),  # noqa: B008
    *,
    scores_training_images: bool = False,
) -> None:
    """Train a model and write it to `model_path`, resuming from any checkpoint in its directory.

    If an optimized step fails or memory runs out, training resumes in a fallback step mode.

    Args:
        model_path: The model file to write.
        data: The tokenized training questions and their targets.
        feature_paths: The features files that together contain the images of `data`.
        settings: The run's settings.
        log_directory: Where to write TensorBoard events.
        embedding_paths: The text embeddings that the network needs.
        scores_training_images: Whether the scored split asks about the training images.
            Validation then holds out questions, and not images.

    Raises:
        PipelineError: Training diverged, lacks memory or disk space, or has incompatible inputs.
    """
    train = partial(
        _run_job,
        model_path,
        data,
        feature_paths,
        settings,
        log_directory,
        embedding_paths,
        scores_training_images,
    )
    launch_with_retries(train, settings.runtime.processes or 1)


def _run_job(
    model_path: Path,
    data: TrainingSet,
    feature_paths: Sequence[Path],
    settings: Settings,
    log_directory: Path,
    embedding_paths: TextEmbeddingPaths,
    scores_training_images: bool,
    mode: StepMode | None,
) -> None:
    """Select this process's device, open the input files and run the `TrainingJob`."""
    device = choose_device(settings.runtime.device)
    dtype = choose_training_dtype(settings.runtime.precision, device)
    with use_device(device, dtype, "lower --micro-batch or --window"), ExitStack() as stack:
        store = stack.enter_context(FeatureStore(feature_paths, grids=settings.model.needs_grids))
        if embedding_paths.questions:
            embeddings = stack.enter_context(TextEmbeddingStore(embedding_paths.questions))
            texts = QuestionInputs.from_embeddings(embeddings, data.questions)
        else:
            embeddings = None
            texts = QuestionInputs.from_tokens(data.encoded)
        loader = BatchLoader(store, store.find_rows(data.image_names), texts, device, dtype)
        factory = NetworkFactory(settings, data, loader, embeddings, embedding_paths.answers)
        TrainingJob(model_path, log_directory, factory, scores_training_images).run(mode)
