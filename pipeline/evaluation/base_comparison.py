"""What a fine-tuned model is compared with: the answers of its base model."""

from dataclasses import dataclass

import numpy as np

from vqaflow.pipeline.data.records import Record
from vqaflow.pipeline.evaluation.accuracy import Metrics, to_percent


@dataclass(frozen=True)
class BaseComparison(Record):
    """A base model's answers on the evaluation split. The field names are HDF5 keys.

    The scored questions may all be new to the base model. To reveal forgetting, both models also
    answer P probes, which ask the base model's own questions about the split's images.
    """

    answers: list[str]  # [Q] to the scored questions
    agreement: np.ndarray  # [P] true where both models give the same answer to a probe

    def summarize_agreement(self) -> Metrics:
        """Return the "agreement" entry of the metrics, or {} if there are no probes."""
        if not len(self.agreement):
            return {}
        percent = to_percent(self.agreement.mean())
        return {"agreement": {"questions": len(self.agreement), "percent": percent}}
