"""Fits the statistics of the training data that a network stores in its buffers."""

from math import prod

import numpy as np
import torch

from vqaflow.models.base import VqaModel
from vqaflow.models.questions.frozen import FrozenQuestions
from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.text.training_set import TrainingSet

# The statistics come from a sample of the training data, with these limits.
MAX_FEATURE_VALUES = 1 << 25
MIN_IMAGES = 64  # takes precedence over `MAX_FEATURE_VALUES`
MAX_TEXTS = 4096
ANSWER_SIGNS = {"yes": 1, "no": -1}


def sample_image_indices(
    loader: BatchLoader, question_indices: np.ndarray, max_count: int
) -> np.ndarray:
    """Return the feature-store rows of up to `max_count` evenly spaced images of the questions."""
    return _sample_evenly(np.unique(loader.image_indices[question_indices]), max_count)


@torch.no_grad()
def fit_input_statistics(
    model: VqaModel, loader: BatchLoader, question_indices: np.ndarray
) -> None:
    """Fit `model`'s normalization of image features and text states on `question_indices` only."""
    _fit_region_statistics(model, loader, question_indices)
    _fit_question_statistics(model, loader, question_indices)


def _fit_region_statistics(
    model: VqaModel, loader: BatchLoader, question_indices: np.ndarray
) -> None:
    standardize = model.region_encoder.standardise
    if not (standardize or model.matching):
        return
    max_images = max(MIN_IMAGES, MAX_FEATURE_VALUES // prod(loader.store.row_shape))
    image_indices = sample_image_indices(loader, question_indices, max_images)
    regions = loader.store.read(image_indices).pool_cells()
    features = regions.values[regions.mask].to(loader.device, torch.float32)
    if standardize:
        standardize.fit(features)
    if model.matching:
        model.matching.fit_regions(features)


def _fit_question_statistics(
    model: VqaModel, loader: BatchLoader, question_indices: np.ndarray
) -> None:
    encoder = model.question_encoder
    if not isinstance(encoder, FrozenQuestions):
        return
    texts = loader.texts
    text_indices = np.unique(_sample_evenly(texts.text_indices[question_indices], MAX_TEXTS))
    hidden_states = torch.from_numpy(texts.read(text_indices)).to(loader.device, torch.float32)
    encoder.standardise.fit(hidden_states)
    if model.matching and model.matching.reads_question:
        # The last hidden state of each text is the embedding of the whole text.
        is_last_state = torch.zeros(len(hidden_states), dtype=torch.bool)
        is_last_state[texts.lengths[text_indices].cumsum() - 1] = True
        model.matching.fit_questions(hidden_states[is_last_state])


@torch.no_grad()
def fit_answer_statistics(
    model: VqaModel,
    data: TrainingSet,
    question_indices: np.ndarray,
    answer_embeddings: np.ndarray | None,
    *,
    is_new: bool,
) -> None:
    """Give `model`'s text-similarity head, if it has one, the answers' embeddings and frequencies.

    Args:
        model: The network, on its training device.
        data: The training set.
        question_indices: The questions of `data` whose answers are counted.
        answer_embeddings: [A, C], one per answer class. Required if `model` has the head.
        is_new: False if `model` continues from a base model.
    """
    if not model.matching:
        return
    assert answer_embeddings is not None
    classes = data.target_classes[question_indices]
    scores = data.target_scores[question_indices]
    counts = np.bincount(classes.ravel(), scores.ravel(), len(data.answers))
    signs = [ANSWER_SIGNS.get(answer.casefold(), 0) for answer in data.answers]
    device = next(model.parameters()).device
    model.matching.fit_answers(
        torch.tensor(answer_embeddings, device=device).float(),
        torch.tensor(counts, device=device).float(),
        torch.tensor(signs, device=device).float(),
        is_new=is_new,
    )


def _sample_evenly(items: np.ndarray, max_count: int) -> np.ndarray:
    positions = np.linspace(0, len(items) - 1, min(max_count, len(items)))
    return items[positions.round().astype(int)]
