"""Orders unlabeled images by how much their labels would teach a model.

Each pick is the image that best covers the uncertain images that no earlier pick or label covers.
Without labels all images are equally uncertain, so the first picks are typical and diverse.
"""

import numpy as np

from vqaflow.pipeline.inference.blending.kernel import GaussianKernel
from vqaflow.pipeline.selection.rows import LabeledRows

MAX_CANDIDATES = 4096  # a random sample of this size is scored in each call
SHORTLIST_SIZE = 1024  # the most uncertain candidates, among which the picks are made
MAX_LABELED_IMAGES = 2048
MAX_QUESTIONS = 16
MIN_QUESTION_ROWS = 5
MIN_QUESTION_FRACTION = 0.25  # of the labeled images; a candidate is unlikely to get a rarer one
RIDGE = 0.3
MARGIN_SCALE = 0.2  # the gap between the two best class scores at which uncertainty falls to 1/e
MIN_UNCERTAINTY = 1e-3


def select_images(
    embeddings: np.ndarray, rows: LabeledRows, candidates: np.ndarray, count: int, seed: int = 0
) -> np.ndarray:
    """Return up to `count` of the `candidates` to label next, the most informative first.

    The duration does not depend on the number of candidates.

    Args:
        embeddings: [N, C] the mean region features. Only the rows of `rows` and of `candidates`
            are read, so the other images need not be encoded yet.
        rows: The labels so far, without those that are reserved for scoring.
        candidates: [M] the indices of unlabeled images.
        count: The maximum number of picks.
        seed: Seeds the sampling, which also changes with the number of labels.
    """
    if not len(candidates):
        return np.zeros(0, int)
    rng = np.random.default_rng([seed, len(rows.answers)])
    candidates = rng.permutation(candidates)[: max(count, MAX_CANDIDATES)]
    labeled = np.unique(rows.image_indices).astype(int)
    labeled = np.sort(rng.permutation(labeled)[:MAX_LABELED_IMAGES])
    kernel = GaussianKernel(embeddings[np.concatenate([labeled, candidates])])
    to_labeled = kernel.compute_similarities(embeddings[labeled]).T

    uncertainties = _estimate_uncertainties(to_labeled, rows, labeled)
    shortlist = np.argsort(-uncertainties, stable=True)[: max(count, SHORTLIST_SIZE)]
    # Squaring narrows the kernel, so that an image covers only its near neighbors.
    to_all = kernel.compute_similarities(embeddings[candidates[shortlist]]) ** 2
    similarities = to_all[:, len(labeled) + shortlist]
    coverage = to_all[:, : len(labeled)].max(1, initial=0)
    picks = _select_by_coverage(similarities, coverage, uncertainties[shortlist], count)
    return candidates[shortlist[picks]]


def _estimate_uncertainties(
    kernel: np.ndarray, rows: LabeledRows, labeled: np.ndarray
) -> np.ndarray:
    """Return the [M] candidates' uncertainties, summed over the most frequent questions.

    Args:
        kernel: [L + M, L] between the labeled images, then the candidates, and the labeled images.
        rows: The labels.
        labeled: [L] the sorted indices of the labeled images.
    """
    uncertainties = np.full(len(kernel) - len(labeled), MIN_UNCERTAINTY, np.float32)
    for question_rows in rows.group_by_question()[:MAX_QUESTIONS]:
        _, offsets, columns = np.intersect1d(
            rows.image_indices[question_rows], labeled, return_indices=True
        )
        if len(columns) < MIN_QUESTION_FRACTION * len(labeled):
            break
        answers, classes = rows.encode_answers(question_rows[offsets])
        if len(answers) < 2 or len(columns) < MIN_QUESTION_ROWS:
            uncertainties += 1 / np.e  # as for a margin of `MARGIN_SCALE` on every image
            continue
        targets = np.eye(len(answers), dtype=np.float32)[classes]
        prior = targets.mean(0)
        gram = kernel[np.ix_(columns, columns)] + RIDGE * np.eye(len(columns), dtype=np.float32)
        scores = kernel[len(labeled) :, columns] @ np.linalg.solve(gram, targets - prior) + prior
        second, best = np.sort(scores)[:, -2:].T
        uncertainties += np.exp((second - best) / MARGIN_SCALE)
    return uncertainties


def _select_by_coverage(
    similarities: np.ndarray, coverage: np.ndarray, uncertainties: np.ndarray, count: int
) -> list[int]:
    """Greedily pick `count` of S images, each for the largest gain in weighted coverage.

    Args:
        similarities: [S, S] between the images.
        coverage: [S] each image's similarity to its nearest labeled image.
        uncertainties: [S] the weights of both the covered and the picked images.
        count: The maximum number of picks.
    """
    picks: list[int] = []
    for _ in range(min(count, len(coverage))):
        gains = uncertainties * (np.maximum(similarities - coverage, 0) @ uncertainties)
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarities[picks[-1]])
    return picks
