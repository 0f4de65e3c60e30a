"""The back end that averages the probabilities of several trainings of one network."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.backends.torch_backend import NetworkInputs, TorchBackend
from vqaflow.pipeline.inference.backends.torch_network import restore_network
from vqaflow.pipeline.inference.model_file import ComponentOverrides, StoredModel
from vqaflow.pipeline.settings.schema import RuntimeSettings


class EnsembleBackend(TorchBackend):
    """Returns the normalized mean of its members' calibrated probabilities.

    Every member receives the same batch. The encoders and the attention are the first member's.
    """

    is_calibrated = True

    def __init__(
        self,
        members: Sequence[StoredModel],
        runtime: RuntimeSettings,
        overrides: ComponentOverrides,
    ) -> None:
        """Raise `PipelineError` unless all `members` have the same words and answers."""
        first, *others = members
        for other in others:
            has_same_words = other.metadata.words == first.metadata.words
            if not has_same_words or other.metadata.answers != first.metadata.answers:
                raise PipelineError(
                    f"{first.path} and {other.path} have different words or answers, so they "
                    "cannot form an ensemble. Train both on the same data with the same settings."
                )
        super().__init__(restore_network(first, overrides), first.metadata, runtime, overrides)
        self._estimators = [member.uncertainty for member in members]
        self._other_networks = [
            restore_network(other, overrides).to(self.runner.device).eval() for other in others
        ]

    def _postprocess_logits(self, logits: Tensor, inputs: NetworkInputs) -> Tensor:
        member_logits = [logits, *(network(*inputs) for network in self._other_networks)]
        total = torch.zeros(logits.shape, dtype=torch.float32)
        for values, estimator in zip(member_logits, self._estimators, strict=True):
            probabilities = values.float().softmax(-1).cpu()
            if estimator is not None:
                calibrated = estimator.calibration.calibrate(probabilities.numpy())
                probabilities = torch.from_numpy(calibrated)
            total += probabilities
        return total.log()
