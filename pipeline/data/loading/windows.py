"""Grouping of questions into windows and batches.

A window is a set of images that are on the device together, with all questions about them.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from vqaflow.pipeline.distributed import DistributedContext

PADDING_INDEX = -1  # fills the unused positions of a batch


def plan_windows(
    image_indices: np.ndarray, window_size: int, rng: np.random.Generator | None
) -> list[np.ndarray]:
    """Partition the images into windows of nearly equal size.

    Args:
        image_indices: [Q] the image of each question.
        window_size: The maximum number of images in a window.
        rng: Shuffles the images and the questions. If None, both keep their order.

    Returns:
        For each window, its question indices in the order in which to use them.
    """
    images, image_by_question = np.unique(image_indices, return_inverse=True)
    window_count = -(-len(images) // window_size)
    image_ranks = rng.permutation(len(images)) if rng else np.arange(len(images))
    window_by_image = image_ranks * window_count // len(images)
    questions = rng.permutation(len(image_indices)) if rng else np.arange(len(image_indices))
    window_by_question = window_by_image[image_by_question[questions]]
    grouped_questions = questions[np.argsort(window_by_question, kind="stable")]
    return np.split(grouped_questions, np.bincount(window_by_question).cumsum()[:-1])


def count_batches(window: np.ndarray, batch_size: int) -> int:
    """Return the number of batches in `window`, including a final partial one."""
    return -(-len(window) // batch_size)


def iter_batch_indices(
    windows: Iterable[np.ndarray], batch_size: int, context: DistributedContext, skip: int = 0
) -> Iterator[np.ndarray]:
    """Yield, for each window, the [steps, B] question indices of this process.

    `PADDING_INDEX` fills a window's last batch, and every batch if the process count does not
    divide `batch_size`.

    Args:
        windows: The result of `plan_windows`.
        batch_size: The questions per step, over all processes.
        context: The rank of this process and the process count.
        skip: The number of leading batches to omit, when resuming.
    """
    for window in windows:
        padded = np.pad(window, (0, -len(window) % batch_size), constant_values=PADDING_INDEX)
        batches = padded.reshape(-1, batch_size)
        column_padding = (0, -batch_size % context.size)
        batches = np.pad(batches, ((0, 0), column_padding), constant_values=PADDING_INDEX)
        if skip < len(batches):
            yield batches[skip:, context.rank :: context.size]
        skip = max(0, skip - len(batches))


def shuffle_images(image_indices: np.ndarray) -> np.ndarray:
    """Map the [Q] `image_indices` through one seeded random cycle, so that every image changes."""
    cycle = np.random.default_rng(0).permutation(np.unique(image_indices))
    replacements = np.zeros(cycle.max() + 1, int)
    replacements[cycle] = np.roll(cycle, 1)
    return replacements[image_indices]
