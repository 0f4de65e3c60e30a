"""Labels replayed rows with a base model's soft answers, so that fine-tuning preserves them."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.answers.classes import SoftTargets
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.loading.question_inputs import QuestionInputs
from vqaflow.pipeline.data.text.replay_rows import (
    append_replayed_rows,
    repeat_labeled_rows,
    select_replay_pairs,
)
from vqaflow.pipeline.data.text.tokenizer import encode_questions
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.features.store import FeatureStore
from vqaflow.pipeline.features.text_embeddings import TextEmbeddingStore
from vqaflow.pipeline.inference.backends.torch_network import NetworkRunner, restore_network
from vqaflow.pipeline.inference.model_file import load_model
from vqaflow.pipeline.settings.schema import Settings

MAX_TARGET_CLASSES = 16  # the most probable classes of each replayed row
MIN_REFIT_STEPS = 300


def replay_base_model(
    data: TrainingSet,
    feature_paths: Sequence[Path],
    embeddings_path: Path | None,
    settings: Settings,
) -> TrainingSet:
    """Return `data` followed by the rows that the model of --from-model labels, and its repeats.

    Args:
        data: The user's rows, with the questions to replay.
        feature_paths: The features files that together contain the images of `data`.
        embeddings_path: The embeddings of `data.replay_questions`, if the network reads them.
        settings: The run's settings.

    Raises:
        PipelineError: The base model was trained with other encoders.
    """
    assert settings.training.from_model
    base = load_model(settings.training.from_model)
    if not data.replay_questions:
        log.warning(
            "%s stores no questions to replay, so fine-tuning may make it forget them. Add rows "
            "of its questions to the training table.",
            base.path.name,
        )
    with ExitStack() as stack:
        store = stack.enter_context(FeatureStore(feature_paths, grids=settings.model.needs_grids))
        base.metadata.check_detector(store.weights_id, "The features")
        base.metadata.check_feature_width(store.feature_width, "The features")
        image_indices = store.find_rows(data.image_names)
        usable_rows = np.flatnonzero(store.get_usable_mask(image_indices))
        pairs = select_replay_pairs(data, store.hashes[image_indices], usable_rows)
        if not pairs.questions:
            return data

        if embeddings_path:
            embeddings = stack.enter_context(TextEmbeddingStore(embeddings_path))
            base.metadata.check_text_model(embeddings.weights_id)
            texts = QuestionInputs.from_embeddings(embeddings, pairs.questions)
        else:
            tokenizer = Tokenizer.from_str(base.metadata.tokenizer)
            max_tokens = base.metadata.sizes.positions
            tokens = encode_questions(tokenizer, pairs.questions, max_tokens, quiet=True)
            texts = QuestionInputs.from_tokens(tokens)
        runner = NetworkRunner(restore_network(base, settings.components), settings.runtime)
        loader = BatchLoader(
            store, image_indices[pairs.source_rows], texts, runner.device, runner.dtype
        )
        targets = _compute_soft_targets(runner, loader, settings.training.loss)
    log.info(
        "Replaying %d answers of the base model to %d questions",
        len(pairs.questions),
        len(set(pairs.questions)),
    )
    return repeat_labeled_rows(append_replayed_rows(data, pairs, targets))


def choose_refit_epochs(
    data: TrainingSet, batch_size: int, best_epoch: int, max_epochs: int
) -> int:
    """Return `best_epoch`, raised to `MIN_REFIT_STEPS` steps if `data` has replayed rows.

    The epoch in which a new question is learned varies between fits. A refit that stops at the
    first fit's best epoch may end before it.
    """
    if not data.replayed_count:
        return best_epoch
    steps_per_epoch = math.ceil(len(data.questions) / batch_size)
    return min(max_epochs, max(best_epoch, math.ceil(MIN_REFIT_STEPS / steps_per_epoch)))


def _compute_soft_targets(
    runner: NetworkRunner, loader: BatchLoader, loss_name: str
) -> SoftTargets:
    """Return the top probabilities for each question of `loader`.

    They use the link function of `loss_name`, so that the base model's weights minimize that loss.
    """
    shape = len(loader.image_indices), min(MAX_TARGET_CLASSES, runner.network.sizes.answers)
    targets = SoftTargets(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    for batch, logits in runner.iter_logits(loader, np.arange(shape[0])):
        logits = logits.float()
        probabilities = logits.softmax(1) if loss_name == "cross-entropy" else logits.sigmoid()
        scores, classes = probabilities.topk(shape[1])
        rows = batch.questions.cpu().numpy()
        targets.classes[rows] = classes.cpu().numpy()
        targets.scores[rows] = scores.cpu().numpy()
    return targets
