"""Estimates the true class of rows with noisy labels, from their out-of-fold class scores.

The true class follows a softmax of the scaled scores. With some probability, the noise rate, the
label is instead drawn at random. The scale and the rate are unknown, and are averaged over by their
likelihood, so few labels are doubted where the scores are poor or the labels are consistent.
"""

import numpy as np

SCALES = np.geomspace(1, 32, 11, dtype=np.float32)
NOISE_RATES = np.geomspace(0.001, 0.3, 9)
MIN_RECOGNIZED_ROWS = 3


def infer_true_classes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the [N] posterior probabilities that the top-scoring classes are the true ones.

    Args:
        scores: [N, A] regressions of one-hot labels, each from a model without the row's group.
        labels: [N] the labeled classes.
    """
    rows = np.arange(len(labels))
    top_classes = scores.argmax(1)
    gaps = scores - scores[rows, top_classes, None]
    noise_distribution = _estimate_noise_distribution(top_classes, labels)
    noise = NOISE_RATES[:, None] * noise_distribution[labels]  # [rates, N]
    retained = 1 - NOISE_RATES[:, None]

    log_likelihoods, posteriors = [], []
    for scale in SCALES:
        top_probabilities = 1 / np.exp(scale * gaps).sum(1)
        label_probabilities = top_probabilities * np.exp(scale * gaps[rows, labels])
        likelihoods = retained * label_probabilities + noise
        log_likelihoods.append(np.log(likelihoods).sum(1))
        joint = top_probabilities * (noise + retained * (labels == top_classes))
        posteriors.append(joint / likelihoods)
    weights = np.exp(log_likelihoods - np.max(log_likelihoods))
    return np.tensordot(weights / weights.sum(), posteriors)


def _estimate_noise_distribution(top_classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the probability of each class as a random label, given [N] predictions and labels.

    It is halfway between the class's frequency and uniform. A class that the predictions do not
    recognize keeps its frequency: otherwise all labels of a rare, hard class would pass for noise.
    """
    frequencies = np.bincount(labels) / len(labels)
    correct_counts = np.bincount(labels, top_classes == labels)
    is_recognized = correct_counts >= MIN_RECOGNIZED_ROWS
    weights = np.where(is_recognized, (frequencies + 1 / len(frequencies)) / 2, frequencies)
    return weights / weights.sum()
