"""The result of asking one question."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from vqaflow.pipeline.inference.attribution import Evidence, Explainer


class Answer(NamedTuple):
    """A candidate answer and its probability, which is calibrated if the model is.

    The probability is 0 if the reply is `out_of_distribution`.
    """

    answer: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The answers to one question, with the reasons to abstain and the evidence."""

    question: str
    answers: list[Answer]  # by descending probability
    doubts: list[str]  # the reasons not to rely on the first answer, as sentences
    unknown_words: list[str]  # the question's out-of-vocabulary words
    unread: str  # the end of the question that exceeds the model's maximum length
    explainer: Explainer
    out_of_distribution: bool = False  # if so, the answers are ranked but have no probabilities
    nearest_question: str | None = None  # a similar training question, if this one is unlike them

    @property
    def answer(self) -> str:
        """The most probable answer."""
        return self.answers[0].answer

    @property
    def sure(self) -> bool:
        """Whether the answer is in distribution, and probable enough for the risk bound."""
        return not self.doubts

    @property
    def boxes(self) -> np.ndarray:
        """The [K, 4] regions, as x1, y1, x2, y2 in image pixels."""
        return self.explainer.boxes

    @property
    def classes(self) -> np.ndarray:
        """The detector's [K] class indices, or -1 where its confidence is low."""
        return self.explainer.classes

    @property
    def attention(self) -> dict[str, np.ndarray]:
        """The network's attention maps by name, each with [K] weights that sum to 1."""
        return self.explainer.attention

    @property
    def has_evidence(self) -> bool:
        """Whether `evidence` has any areas. Reading this runs no model."""
        return self.explainer.has_evidence

    @property
    def is_evidence_slow(self) -> bool:
        """Whether `evidence` takes so long that it should be computed only on request."""
        return self.explainer.is_slow

    @cached_property
    def evidence(self) -> Evidence:
        """The image areas that the answer depends on. The first access reruns the model."""
        return self.explainer.compute_evidence()

    def copy_without_occlusion(self) -> Self:
        """Return a copy whose `evidence` masks regions, if any, and so needs no image encoder."""
        return replace(self, explainer=replace(self.explainer, rescore_images=None))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable fields, without the regions and the evidence."""
        return {
            "question": self.question,
            "sure": self.sure,
            "doubts": self.doubts,
            "out_of_distribution": self.out_of_distribution,
            "answers": [answer._asdict() for answer in self.answers],
            "unknown_words": self.unknown_words,
            "unread": self.unread,
            "nearest_question": self.nearest_question,
        }
