"""Fits the blend of a trained model file, and scores it on the network's held-out questions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.features.store import FeatureStore
from vqaflow.pipeline.features.vlm_loading import load_answer_tokenizer
from vqaflow.pipeline.inference.blending.blend import Blend
from vqaflow.pipeline.inference.blending.kernel import Pairs
from vqaflow.pipeline.inference.blending.prior import FREQUENCY_WEIGHTS, VLM_WEIGHTS, AnswerPrior
from vqaflow.pipeline.inference.model_file import load_model
from vqaflow.pipeline.inference.model_file.blend import read_held_out_answers
from vqaflow.pipeline.inference.uncertainty.calibration import TopClasses, encode_answer_types
from vqaflow.pipeline.inference.uncertainty.question_novelty import QuestionNovelty
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.training.blend_fitting import (
    BLEND_CANDIDATE_COUNT,
    MAX_SUPPORT_ROWS,
    WEIGHTS_WITHOUT_NETWORK,
    KernelFit,
    LabeledPairs,
    fit_kernel,
    predict_with_cross_fitting,
)
from vqaflow.pipeline.training.question_split import get_image_groups, make_question_groups
from vqaflow.pipeline.training.uncertainty import (
    HeldOutPredictions,
    calibrate_predictions,
    embed_images,
)


class BlendResult(NamedTuple):
    """A fitted blend, and its cross-validated score."""

    blend: Blend
    accuracy: float  # from 0 to 1
    question_count: int  # on which `accuracy` is measured


class BlendTrainer:
    """Fits blends for the network in `model_path`, which was trained on `data`.

    Args:
        model_path: The network's model file.
        data: Its training set.
        feature_paths: The features files that together contain the images of `data`.
        settings: The run's settings.
    """

    def __init__(
        self, model_path: Path, data: TrainingSet, feature_paths: Sequence[Path], settings: Settings
    ) -> None:
        self.data = data
        self.settings = settings
        self.held_out = read_held_out_answers(model_path)
        self._feature_paths = feature_paths
        with self._open_features() as store:
            self._image_indices = store.find_rows(data.image_names)
            self.is_usable = store.get_usable_mask(self._image_indices)
            self._image_groups = get_image_groups(data, store.hashes[self._image_indices])
        if settings.training.from_model:  # the base's own pairs take the role of replayed rows
            self.is_usable &= ~data.is_replayed

    @cached_property
    def base(self) -> Blend | None:
        """The blend of --from-model, if it has one."""
        path = self.settings.training.from_model
        return load_model(path).blend if path else None

    def select_rows(self, max_images: int = MAX_SUPPORT_ROWS) -> np.ndarray:
        """Return the sorted questions to fit to: all those of at most `max_images` images.

        Images with held-out questions come first. The order is otherwise that of the group keys,
        so that a few new labels change few of the images.
        """
        rows = np.flatnonzero(self.is_usable)
        held_out_rows = self.held_out.question_indices if self.held_out else rows
        images = self._image_indices[rows]
        is_unscored = ~np.isin(images, self._image_indices[held_out_rows])
        order = np.lexsort((images, self._image_groups[rows], is_unscored))
        image_ranks = np.cumsum(np.diff(images[order], prepend=-1) != 0)
        return np.sort(rows[order][image_ranks <= max_images][:MAX_SUPPORT_ROWS])

    def score_network(self, rows: np.ndarray) -> float | None:
        """Return the network's accuracy on the held-out ones of `rows`, or None without any."""
        if self.held_out is None:
            return None
        mask = np.isin(self.held_out.question_indices, rows)
        indices = self.held_out.question_indices[mask]
        is_top = self.data.target_classes[indices] == self.held_out.classes[mask, :1]
        return float((self.data.target_scores[indices] * is_top).sum(1).mean())

    def fit_blend(self, rows: np.ndarray, vlm_outputs: VlmOutputs | None = None) -> BlendResult:
        """Fit a blend to the sorted questions `rows`, with the VLM's outputs for them if given."""
        prior = self._make_prior(has_vlm=vlm_outputs is not None)
        fit = fit_kernel(self._load_pairs(rows, vlm_outputs), prior, self.base)
        return self._fit_weights(fit, rows) if self.held_out else self._score_kernel(fit, rows)

    def fit_regression(self, rows: np.ndarray, vlm_outputs: VlmOutputs | None) -> Blend:
        """Return a blend that ignores the network, and so knows only the labels of `rows`."""
        prior = self._make_prior(has_vlm=vlm_outputs is not None)
        blend = fit_kernel(self._load_pairs(rows, vlm_outputs), prior).blend
        return replace(blend, weights=WEIGHTS_WITHOUT_NETWORK)

    def _score_kernel(self, fit: KernelFit, rows: np.ndarray) -> BlendResult:
        """Return the result for a network without held-out answers, from the regression's alone."""
        blend = fit.blend
        if self.settings.training.held_out and not self.base:
            # A network with too few groups to validate has only memorized them.
            blend = replace(blend, weights=WEIGHTS_WITHOUT_NETWORK)
        top_classes = np.where(fit.mask, fit.scores, -np.inf).argmax(1)
        scores = fit.targets[np.arange(len(rows)), top_classes][~self.data.is_replayed[rows]]
        return BlendResult(blend, float(scores.mean()), len(scores))

    def _fit_weights(self, fit: KernelFit, rows: np.ndarray) -> BlendResult:
        """Fit the weights and the calibration, on predictions that did not choose the weights."""
        held_out = self.held_out
        assert held_out
        mask = np.isin(held_out.question_indices, rows)
        indices = held_out.question_indices[mask]
        offsets = np.searchsorted(rows, indices)
        class_count = len(self.data.answers)
        features = [
            fit.compute_features(offsets, _make_dense(classes[mask], values[mask], class_count))
            for classes, values in (
                (held_out.classes, held_out.probabilities),
                (held_out.final_classes, held_out.final_probabilities),
            )
        ]
        targets, groups = fit.targets[offsets], self._image_groups[indices]
        initial = fit.blend.weights
        fold, final = predict_with_cross_fitting(features, targets, groups, initial)
        top = TopClasses.from_probabilities(fold)
        scores = targets[np.arange(len(targets)), top.classes]
        final_scores = targets[np.arange(len(targets)), final.argmax(1)]

        answer_types = encode_answer_types([*self.data.answers, ""])
        calibration, record = calibrate_predictions(
            HeldOutPredictions(
                indices,
                top.compute_features(answer_types),
                scores,
                np.minimum(scores, final_scores) * held_out.discounts[mask],
            ),
            groups,
            QuestionNovelty(indices, held_out.is_repeated[mask], held_out.is_in_distribution[mask]),
            answer_types,
        )
        weights = features[0].fit_weights(targets, initial, BLEND_CANDIDATE_COUNT)
        blend = replace(fit.blend, weights=weights, calibration=calibration, record=record)
        return BlendResult(blend, float(scores.mean()), len(scores))

    def _make_prior(self, *, has_vlm: bool) -> AnswerPrior:
        """Return the initial prior, or that of the base model with any new classes added."""
        answers = self.data.answers
        counts = np.zeros(len(answers), np.float32)
        weights = VLM_WEIGHTS if has_vlm else FREQUENCY_WEIGHTS
        allows_free_text = not self.settings.text.answer_list
        if self.base:
            counts[: len(self.base.prior.counts)] = self.base.prior.counts
            weights = self.base.prior.weights
            allows_free_text &= self.base.prior.allows_free_text
        if not has_vlm:
            return AnswerPrior(answers, counts, weights)
        assert self.settings.vlm.model_name
        sequences = load_answer_tokenizer(self.settings.vlm.model_name)(answers)
        first_tokens = np.array([sequence[0] if sequence else -1 for sequence in sequences])
        token_counts = np.array(list(map(len, sequences)))
        return AnswerPrior(answers, counts, weights, first_tokens, token_counts, allows_free_text)

    def _load_pairs(self, rows: np.ndarray, vlm_outputs: VlmOutputs | None) -> LabeledPairs:
        data = self.data
        images, offsets = np.unique(self._image_indices[rows], return_inverse=True)
        with self._open_features() as store:
            embeddings = embed_images(store, images).half().numpy()
        texts = [data.questions[row] for row in rows]
        hidden_states = None if vlm_outputs is None else vlm_outputs.hidden_states
        groups = self._image_groups[rows]
        if self.held_out and self.held_out.holds_out_questions:
            groups = make_question_groups(groups, texts)
        return LabeledPairs(
            Pairs.from_questions(embeddings[offsets], texts, hidden_states),
            _make_dense(data.target_classes[rows], data.target_scores[rows], len(data.answers)),
            groups,
            vlm_outputs,
        )

    def _open_features(self) -> FeatureStore:
        return FeatureStore(self._feature_paths, grids=False)


def _make_dense(classes: np.ndarray, values: np.ndarray, class_count: int) -> np.ndarray:
    """Return the [N, `class_count`] fp32 sums of [N, K] `values` by their `classes`."""
    matrix = np.zeros((len(classes), class_count), np.float32)
    np.add.at(matrix, (np.arange(len(classes))[:, None], classes), values.astype(np.float32))
    return matrix
