"""Scores one answer again on modified inputs, from which attribution computes its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL.Image import Image

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.answer_scoring import AnswerScorer
from vqaflow.pipeline.inference.attribution import (
    Explainer,
    are_regions_local,
    compute_answer_support,
)
from vqaflow.pipeline.inference.backends.base import Backend
from vqaflow.pipeline.inference.image_cache import ImageFeatureCache

if TYPE_CHECKING:
    from vqaflow.pipeline.inference.vlm_runner import VlmRunner

MIN_PROBABILITY = 1e-9  # keeps the logit of a masked answer finite


@dataclass(frozen=True, kw_only=True)
class AnswerRescorer:
    """One answer of a model to one question."""

    backend: Backend
    scorer: AnswerScorer
    image_cache: ImageFeatureCache
    vlm_runner: "VlmRunner | None"
    question: str
    question_values: np.ndarray  # of its `EncodedQuestion`
    features: FeatureRow
    answer_index: int  # a column of the model's `AnswerDistribution`
    free_text: str
    has_probability: bool  # if not, the evidence reports the probability 0

    def make_explainer(
        self, image: Image, attention: dict[str, np.ndarray], *, allow_occlusion: bool
    ) -> Explainer:
        """Return the explainer for `image`. A VLM has no regions to mask, so it needs occlusion."""
        features, runner = self.features, self.vlm_runner
        uses_occlusion = allow_occlusion and (
            runner is not None or not are_regions_local(features, self.backend.image_size)
        )
        region_count = int(features["counts"])
        has_class = features["scores"] >= self.backend.min_class_confidence
        return Explainer(
            image=image,
            boxes=features["boxes"][:region_count],
            classes=np.where(has_class, features["classes"], -1)[:region_count],
            attention=attention,
            rescore_masks=None if runner else self.rescore_masks,
            rescore_images=self.rescore_images if uses_occlusion else None,
            is_slow=runner is not None and runner.vlm.device.type == "cpu",
        )

    def rescore_masks(self, region_masks: np.ndarray) -> np.ndarray:
        """Return the [N, 3] support with only the regions that [N, K] `region_masks` keep."""
        return self._compute_support(self.features, region_masks)

    def rescore_images(self, images: Sequence[Image]) -> np.ndarray:
        """Return the [N, 3] support on N other images."""
        supports = []
        for image, features in zip(images, self.image_cache.encode_batch(images), strict=True):
            runner = self.vlm_runner
            outputs = runner.generate_pair_answers([image], [self.question]) if runner else None
            supports.append(self._compute_support(features, vlm_outputs=outputs))
        return np.vstack(supports)

    def _compute_support(
        self,
        features: FeatureRow,
        region_masks: np.ndarray | None = None,
        vlm_outputs: VlmOutputs | None = None,
    ) -> np.ndarray:
        logits, softmax = self.backend.rescore_question(
            self.question_values, features, region_masks
        )
        if self.scorer.blend:
            embeddings = _pool_regions(features, region_masks)
            softmax, free_texts = self.scorer.compute_distribution(
                softmax, embeddings, [self.question] * len(softmax), vlm_outputs
            )
            is_other_text = [text != self.free_text for text in free_texts]
            softmax[is_other_text, -1] = 0
            logits = np.log(softmax + MIN_PROBABILITY)
        probabilities = self.scorer.calibrate(softmax) * self.has_probability
        return compute_answer_support(self.answer_index, logits, probabilities)


def _pool_regions(features: FeatureRow, region_masks: np.ndarray | None) -> np.ndarray:
    """Return the [N, C] means of the regions that [N, K] masks keep, or the [1, C] mean of all."""
    regions = features["features"][: int(features["counts"])].astype(np.float32)
    if region_masks is None:
        return regions.mean(0, keepdims=True)
    return region_masks @ regions / region_masks.sum(1, keepdims=True)
