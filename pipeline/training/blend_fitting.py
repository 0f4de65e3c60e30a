"""Fits a `Blend` to arrays, and predicts each of its questions without the question's group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.inference.blending.blend import Blend, make_blend_features
from vqaflow.pipeline.inference.blending.kernel import PairKernel, Pairs, predict_held_out
from vqaflow.pipeline.inference.blending.log_linear import AnswerFeatures
from vqaflow.pipeline.inference.blending.prior import AnswerPrior
from vqaflow.pipeline.inference.choices import NO_CLASS
from vqaflow.pipeline.inference.uncertainty.conformal import assign_folds
from vqaflow.pipeline.training.uncertainty import CROSS_FITTING_FOLD_COUNT

RIDGE = 0.3
MAX_SUPPORT_ROWS = 8192  # the Gram matrix takes quadratic memory and cubic time
SAME_PAIR_SIMILARITY = 0.99  # above it, a new label replaces one of the base model's
MIN_COUNT = 1e-3  # a lower difference of counts is a rounding error
INITIAL_WEIGHTS = np.array([1, 0.3, -0.3], np.float32)  # in the order of `make_blend_features`
WEIGHTS_WITHOUT_NETWORK = np.array([1, 0, -0.3], np.float32)
PRIOR_CANDIDATE_COUNT = 64
# With more, the weights fit the tail of the distribution, and the top answer is right less often.
BLEND_CANDIDATE_COUNT = 4


class LabeledPairs(NamedTuple):
    """N training pairs."""

    pairs: Pairs
    targets: np.ndarray  # [N, A] soft scores
    groups: np.ndarray  # [N] keys of the pairs that are held out together
    vlm_outputs: VlmOutputs | None


class KernelFit(NamedTuple):
    """A blend without fitted weights, and its scores for N pairs, each without its group."""

    blend: Blend
    scores: np.ndarray  # [N, A + 1]
    mask: np.ndarray  # [N, A + 1] false where an answer cannot be given
    targets: np.ndarray  # [N, A + 1]

    def compute_features(self, rows: np.ndarray, probabilities: np.ndarray) -> AnswerFeatures:
        """Return the blend's features of R `rows`, given the network's [R, A] `probabilities`."""
        return make_blend_features(self.scores[rows], probabilities, self.mask[rows])


def fit_kernel(data: LabeledPairs, prior: AnswerPrior, base: Blend | None = None) -> KernelFit:
    """Fit the weights of `prior`, and a kernel regression to its residuals.

    With a `base`, `prior` is kept as it is, and the regression also covers the base's pairs.
    """
    row_count = len(data.groups)
    counts = None
    if base is None:
        prior = replace(prior, counts=data.targets.sum(0))
        counts = _count_other_groups(data.targets, data.groups)
    features = prior.compute_features(row_count, data.vlm_outputs, counts)
    targets = _append_free_text_targets(data, prior, features.mask)
    if base is None:
        weights = features.fit_weights(targets, prior.weights, PRIOR_CANDIDATE_COUNT)
        prior = replace(prior, weights=weights)
    prior_probabilities = features.compute_probabilities(prior.weights)

    support, residuals = data.pairs, targets - prior_probabilities
    if base:
        base_pairs, base_residuals = _restore_residuals(base, data.pairs, targets.shape[1])
        support = support.concatenate(base_pairs)
        residuals = np.concatenate([residuals, base_residuals])
    inverse = _compute_gram_inverse(PairKernel(support).compute_similarities(support))
    coefficients = inverse @ residuals
    new = slice(row_count)
    corrections = predict_held_out(
        inverse[new, new], coefficients[new], residuals[new], data.groups
    )

    weights = base.weights if base else INITIAL_WEIGHTS
    blend = Blend(prior, support, coefficients.astype(np.float16), weights)
    return KernelFit(
        blend, prior_probabilities + corrections, features.mask, targets * features.mask
    )


def predict_with_cross_fitting(
    features: Sequence[AnswerFeatures], targets: np.ndarray, groups: np.ndarray, initial: np.ndarray
) -> list[np.ndarray]:
    """Return [N, A + 1] probabilities for each of `features`, from weights of other `groups`.

    The weights are fitted to `features[0]` and the [N, A + 1] `targets`.
    """
    folds = assign_folds(groups, CROSS_FITTING_FOLD_COUNT)
    results = [np.zeros(targets.shape, np.float32) for _ in features]
    for fold in np.unique(folds):
        mask = folds == fold
        weights = (
            features[0]
            .select_rows(~mask)
            .fit_weights(targets[~mask], initial, BLEND_CANDIDATE_COUNT)
        )
        for result, part in zip(results, features, strict=True):
            result[mask] = part.select_rows(mask).compute_probabilities(weights)
    return results


def _count_other_groups(targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return [N, A] sums of `targets` over the rows outside each row's group."""
    keys, group_indices = np.unique(groups, return_inverse=True)
    group_counts = np.zeros((len(keys), targets.shape[1]), np.float32)
    rows, classes = np.nonzero(targets)
    np.add.at(group_counts, (group_indices[rows], classes), targets[rows, classes])
    counts = group_counts.sum(0) - group_counts
    return np.where(counts > MIN_COUNT, counts, 0)[group_indices]


def _append_free_text_targets(
    data: LabeledPairs, prior: AnswerPrior, mask: np.ndarray
) -> np.ndarray:
    """Return [N, A + 1] targets. A free-text answer is right if it spells a masked class."""
    targets = np.pad(data.targets, ((0, 0), (0, 1)))
    if data.vlm_outputs is not None:
        classes = prior.find_classes(data.vlm_outputs)
        for row in np.flatnonzero(mask[:, -1] & (classes != NO_CLASS)):
            # In new data, an answer that is not a class is given in the VLM's own spelling.
            if fold_case(data.vlm_outputs.answers[row]) == fold_case(prior.answers[classes[row]]):
                targets[row, -1] = targets[row, classes[row]]
    return targets


def _restore_residuals(base: Blend, pairs: Pairs, width: int) -> tuple[Pairs, np.ndarray]:
    """Return the pairs of `base` that `pairs` do not replace, with their [N, `width`] residuals."""
    is_replaced = base.kernel.compute_similarities(pairs).max(0) > SAME_PAIR_SIMILARITY
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~is_replaced))
    rows = np.sort(rows[: max(MAX_SUPPORT_ROWS // 2, MAX_SUPPORT_ROWS - len(pairs.image_indices))])
    kept = base.support.select_rows(rows)
    coefficients = base.coefficients.astype(np.float32)
    residuals = base.kernel.compute_similarities(kept) @ coefficients + RIDGE * coefficients[rows]
    new_columns = [-1] * (width - residuals.shape[1])  # before the free-text answer
    return kept, np.insert(residuals, new_columns, 0, axis=1)


def _compute_gram_inverse(gram: np.ndarray) -> np.ndarray:
    """Return the inverse of the [N, N] `gram` plus the ridge, which is added in place."""
    gram[np.diag_indices_from(gram)] += RIDGE
    return torch.cholesky_inverse(torch.linalg.cholesky(torch.from_numpy(gram))).numpy()
