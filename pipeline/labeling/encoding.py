"""Encodes images in the background, for the ordering, the label errors and training."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from vqaflow.pipeline.labeling.background import BackgroundTask
from vqaflow.pipeline.labeling.feature_chunks import ChunkEncoder, EncodedChunk
from vqaflow.pipeline.labeling.image_queue import ImageQueue
from vqaflow.pipeline.labeling.options import LabelingOptions
from vqaflow.pipeline.labeling.store import LabelStore
from vqaflow.pipeline.selection.ordering import MAX_CANDIDATES

# A small first chunk orders the queue early, and large later ones keep the number of files low.
MIN_CHUNK_SIZE = 32
MAX_CHUNK_SIZE = 256


class EncodingTask(BackgroundTask):
    """Encodes the labeled images, and as many unlabeled ones as the ordering compares.

    The time and the disk space therefore do not depend on the size of the directory.

    Attributes:
        embeddings: [N, C] by catalog index, valid for the images of `encoded`.
        encoded: The names of the encoded images.
        pending_count: The number of images that remain to be encoded.
    """

    name = "encoding"
    niceness = 19

    def __init__(
        self,
        log_directory: Path,
        options: LabelingOptions,
        store: LabelStore,
        queue: ImageQueue,
        lock: threading.RLock,
    ) -> None:
        super().__init__(log_directory)
        self.embeddings = np.zeros((0, 0), np.float16)
        self.encoded: set[str] = set()
        self.pending_count = len(store.catalog.names)
        self._options = options
        self._store = store
        self._queue = queue
        self._lock = lock
        self._chunk_finished = threading.Condition(lock)
        self._chunk_names: list[str] = []
        self._has_read_chunks = False
        self._is_paused = False

    @contextmanager
    def block_chunks(self) -> Iterator[None]:
        """Start no chunk, and wait for one that has labeled images, so that none is done twice."""
        with self._lock:
            self._is_paused = True
            labeled = self._get_labeled_images()
            self._chunk_finished.wait_for(lambda: labeled.isdisjoint(self._chunk_names))
        try:
            yield
        finally:
            self._is_paused = False
            self.notify()

    def run_step(self) -> bool:
        worker = self.worker or self.start_worker(partial(ChunkEncoder, self._options))
        if not self._has_read_chunks:
            for chunk in worker.call(ChunkEncoder.read_chunks):
                self._add_chunk(chunk)
            self._has_read_chunks = True
        with self._lock:
            self._chunk_names = [] if self._is_paused else self._select_chunk()
        if not self._chunk_names:
            return False
        try:
            self._add_chunk(worker.call(ChunkEncoder.encode_chunk, self._chunk_names))
        finally:
            with self._lock:
                self._chunk_names = []
                self._chunk_finished.notify_all()
        return True

    def _select_chunk(self) -> list[str]:
        """Return the next images: labeled ones, and others in the catalog's random order."""
        catalog = self._store.catalog
        finished = self.encoded | self._queue.unreadable
        if len(finished) == len(catalog.names):
            self.pending_count = 0
            return []
        labeled = self._get_labeled_images()
        missing_labeled = sorted((labeled - finished) & catalog.index_by_name.keys())
        deficit = MAX_CANDIDATES - len(self.encoded - labeled)
        if not missing_labeled and deficit < MAX_CHUNK_SIZE and not self.pending_count:
            return []  # wait until a whole chunk is needed
        unlabeled = (name for name in catalog.names if name not in finished and name not in labeled)
        missing_unlabeled = list(islice(unlabeled, max(0, deficit)))
        self.pending_count = len(missing_labeled) + len(missing_unlabeled)
        size = min(max(len(self.encoded) // 2, MIN_CHUNK_SIZE), MAX_CHUNK_SIZE)
        labeled_count = max(size // 2, size - len(missing_unlabeled))
        return (missing_labeled[:labeled_count] + missing_unlabeled)[:size]

    def _get_labeled_images(self) -> set[str]:
        return set().union(*self._store.image_label_counts.values())

    def _add_chunk(self, chunk: EncodedChunk) -> None:
        index_by_name = self._store.catalog.index_by_name
        with self._lock:
            if not self.embeddings.size:  # the system commits only the pages that are written
                shape = len(index_by_name), chunk.embeddings.shape[1]
                self.embeddings = np.zeros(shape, np.float16)
            for name, embedding, is_readable in zip(*chunk, strict=True):
                if not is_readable:
                    self._queue.unreadable.add(name)
                elif name in index_by_name:
                    self.embeddings[index_by_name[name]] = embedding
                    self.encoded.add(name)
