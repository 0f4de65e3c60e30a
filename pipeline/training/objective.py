"""The training loss."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.data.loading.loader import Batch
from vqaflow.pipeline.data.text.tokenizer import MASK
from vqaflow.pipeline.data.text.training_set import TrainingSet


class Supervision(NamedTuple):
    """The targets of Q training questions, with up to A answers each."""

    classes: np.ndarray  # [Q, A] the class index of each answer
    scores: np.ndarray  # [Q, A] the soft score of each answer
    mask_token: int  # the token ID that replaces a masked word

    @classmethod
    def from_training_set(cls, data: TrainingSet) -> Self:
        return cls(data.target_classes, data.target_scores, data.words.index(MASK))


class Objective(nn.Module):
    """A model's loss, summed over questions so that micro-batches and ranks can be added."""

    def __init__(
        self, model: VqaModel, supervision: Supervision, loss_name: str, device: torch.device
    ) -> None:
        super().__init__()
        self.model = model
        self.loss_name = loss_name
        self.target_classes = torch.tensor(supervision.classes, dtype=torch.long, device=device)
        self.target_scores = torch.tensor(supervision.scores, device=device)
        self.mask_token = supervision.mask_token

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Compute the loss and metrics of `batch`, ignoring its padding rows.

        Returns:
            The scalar loss, including any masked-word loss, and [3] sums for reporting: the
            answer loss, the accuracy and the question count.
        """
        logits = self.model(*batch.inputs).float()
        targets = torch.zeros_like(logits).scatter_add_(
            1, self.target_classes[batch.questions], self.target_scores[batch.questions]
        )
        if self.loss_name == "cross-entropy":
            losses = F.cross_entropy(logits, targets, reduction="none")
        else:
            losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)
        accuracies = targets.gather(1, logits.argmax(1, keepdim=True))[:, 0]
        metrics = torch.stack([losses.detach(), accuracies, torch.ones_like(accuracies)])
        if self.model.settings.masked_words:
            losses = losses + self.model.compute_masked_word_losses(batch.tokens, self.mask_token)
        return (losses * batch.is_real).sum(), (metrics * batch.is_real).sum(1)
