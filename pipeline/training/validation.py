"""Scores weights on held-out questions of the training data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.inference.backends.torch_network import NetworkRunner
from vqaflow.pipeline.inference.uncertainty.calibration import encode_answer_types
from vqaflow.pipeline.inference.uncertainty_fitting import compute_calibration_features
from vqaflow.pipeline.training.question_split import Holdout

MASKED_LOGIT = -1e4
TOP_CLASS_COUNT = 16


class ValidationResult(NamedTuple):
    """A network's results on the Q held-out questions, in the order of their indices."""

    scores: np.ndarray  # [Q] the soft score of the top answer
    losses: np.ndarray  # [Q] the cross-entropy
    calibration_features: np.ndarray  # [Q, 5]
    top_classes: np.ndarray  # [Q, K] the most probable classes, in descending order
    top_probabilities: np.ndarray  # [Q, K]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Validator:
    """Scores weights on held-out questions.

    Args:
        runner: Runs a copy of the network, whose weights `evaluate` overwrites.
        loader: All questions of `data`.
        holdout: The questions that the weights are trained on, and the sorted ones to score.
        data: The training set.
    """

    def __init__(
        self, runner: NetworkRunner, loader: BatchLoader, holdout: Holdout, data: TrainingSet
    ) -> None:
        self.runner = runner
        self.loader = loader.copy_with_dtype(runner.dtype)
        self.question_indices = holdout.held_out
        self.answer_types = encode_answer_types(data.answers)
        device = loader.device
        self._target_classes = torch.tensor(data.target_classes, dtype=torch.long, device=device)
        self._target_scores = torch.tensor(data.target_scores, device=device)
        # An answer that only held-out questions have counts as out of vocabulary, as one that
        # occurs only in new data would.
        class_totals = data.is_inherited_class.astype(float)
        rows = holdout.training
        np.add.at(class_totals, data.target_classes[rows], data.target_scores[rows])
        self._is_unseen_class = torch.tensor(class_totals == 0, device=device)

    def evaluate(self, weights: Mapping[str, Tensor]) -> ValidationResult:
        """Load the state dict `weights`, and score every held-out question."""
        self.runner.network.load_state_dict(weights)
        indices, scores, losses, features, tops = [], [], [], [], []
        for batch, logits in self.runner.iter_logits(self.loader, self.question_indices):
            indices.append(batch.questions)
            target_classes = self._target_classes[batch.questions]
            is_seen = ~self._is_unseen_class[target_classes]
            target_scores = self._target_scores[batch.questions] * is_seen
            masked_logits = logits.float().masked_fill(self._is_unseen_class, MASKED_LOGIT)
            log_probabilities = masked_logits.log_softmax(1)
            top_classes = log_probabilities.argmax(1, keepdim=True)
            scores.append((target_scores * (target_classes == top_classes)).sum(1))
            target_losses = -(target_scores * log_probabilities.gather(1, target_classes))
            losses.append(target_losses.sum(1))
            probabilities = log_probabilities.exp()
            features.append(compute_calibration_features(probabilities, self.answer_types))
            tops.append(probabilities.topk(min(TOP_CLASS_COUNT, probabilities.shape[1])))
        order = torch.cat(indices).argsort()
        return ValidationResult(
            scores=torch.cat(scores)[order].cpu().numpy(),
            losses=torch.cat(losses)[order].cpu().numpy(),
            calibration_features=torch.cat(features)[order].cpu().numpy(),
            top_classes=torch.cat([top.indices for top in tops])[order].int().cpu().numpy(),
            top_probabilities=torch.cat([top.values for top in tops])[order].half().cpu().numpy(),
        )
