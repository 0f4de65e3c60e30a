"""Orders the queue and finds label errors, from the labels and the embeddings so far."""

import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vqaflow.pipeline.data.labels.rows import Label
from vqaflow.pipeline.labeling.background import BackgroundTask
from vqaflow.pipeline.labeling.encoding import EncodingTask
from vqaflow.pipeline.labeling.image_queue import ImageQueue
from vqaflow.pipeline.labeling.store import LabelStore
from vqaflow.pipeline.selection.label_errors import find_label_errors
from vqaflow.pipeline.selection.ordering import select_images
from vqaflow.pipeline.selection.rows import LabeledRows

RANKING_LENGTH = 24
CHANGES_PER_RANKING = 8


class RankingTask(BackgroundTask):
    """Updates `ImageQueue.ranking` after every few labels, and when more images are encoded."""

    name = "ranking"

    def __init__(
        self,
        log_directory: Path,
        store: LabelStore,
        queue: ImageQueue,
        encoding: EncodingTask,
        lock: threading.RLock,
    ) -> None:
        super().__init__(log_directory)
        self._store = store
        self._queue = queue
        self._encoding = encoding
        self._lock = lock
        self._ranked_version: object = None

    def run_step(self) -> bool:
        store, queue, catalog = self._store, self._queue, self._store.catalog
        with self._lock:
            is_exhausted = not any(map(queue.list_open_questions, queue.ranking))
            revision_step = store.revision // CHANGES_PER_RANKING
            version = revision_step, len(self._encoding.encoded), is_exhausted
            if version == self._ranked_version:
                return False
            self._ranked_version = version
            labels = list(store.labels.values())
            images = self._encoding.encoded.difference(queue.list_leased_images())
        # Without the lock, a candidate may be outdated, which the queue checks again.
        candidates = [
            catalog.index_by_name[image]
            for image in images
            if not store.is_scored(image) and queue.list_open_questions(image)
        ]
        _, rows = self._make_rows(label for label in labels if label.split == "train")
        picks = select_images(self._encoding.embeddings, rows, np.sort(candidates), RANKING_LENGTH)
        queue.ranking = [catalog.names[index] for index in picks]
        return True

    def find_label_errors(self) -> tuple[list[tuple[Label, str]], int]:
        """Return each probably wrong label with a better answer, and the number of checked ones."""
        with self._lock:
            all_labels = list(self._store.labels.values())
        labels, rows = self._make_rows(all_labels)
        errors = find_label_errors(self._encoding.embeddings, rows) if labels else []
        return [(labels[error.row], error.answer) for error in errors], len(labels)

    def _make_rows(self, labels: Iterable[Label]) -> tuple[list[Label], LabeledRows]:
        """Return the labels whose image is encoded, and their rows."""
        labels = [label for label in labels if label.image in self._encoding.encoded]
        index_by_name = self._store.catalog.index_by_name
        return labels, LabeledRows(
            np.array([index_by_name[label.image] for label in labels], int),
            [label.question for label in labels],
            [label.answer for label in labels],
        )
