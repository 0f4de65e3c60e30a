"""The loop of one process that fills a partial VLM outputs file."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.extract.image.high_bit_depth import DECODER_VERSION, has_high_bit_depth
from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.data.datasets.image_index import make_bad_images_error
from vqaflow.pipeline.features.vlm_layout import make_empty_rows
from vqaflow.pipeline.features.vlm_loading import LazyVlm
from vqaflow.pipeline.features.vlm_reuse import ReusableRows
from vqaflow.pipeline.io.fingerprints import hash_content
from vqaflow.pipeline.io.iteration import prefetch_map
from vqaflow.pipeline.io.partial_file import PartialFileWriter

SHARD_SIZE = 32  # images per shard: about 30 seconds of BLIP-VQA on one CPU core
PREFETCHED_IMAGES = 4
POLL_SECONDS = 0.2
OPTION_DATASETS = ("option_indices", "option_log_probabilities")


class ImageQuestions(NamedTuple):
    """One image with its Q questions."""

    name: str
    read: Callable[[], bytes]  # returns the image file's content
    questions: list[str]  # [Q]
    options: list[Sequence[str]]  # [Q] the options to rank, if any


class _LoadedImage(NamedTuple):
    """An image whose reusable rows have been copied."""

    rows: dict[str, np.ndarray]  # [Q, ...] values by dataset name
    unanswered_rows: Sequence[int] = ()
    unranked_rows: Sequence[int] = ()
    prepared: Any = None  # from `prepare_image`, if any row is unanswered or unranked
    error: UnreadableImageError | None = None


class VlmWorker(ExitStack):
    """Claims, answers and writes shards of images, as a context manager."""

    def __init__(
        self,
        vlm: LazyVlm,
        writer: PartialFileWriter,
        row_dtype: np.dtype[Any],
        reusable_paths: Collection[Path],
    ) -> None:
        super().__init__()
        self._vlm = vlm
        self._writer = writer
        self._row_dtype = row_dtype
        self._loading_lock = Lock()
        self.callback(writer.release_all_shards)
        self._reusable_outputs = self.enter_context(
            ReusableRows(reusable_paths, vlm.provenance, "keys", VlmOutputs._fields)
        )
        self._reusable_options = self.enter_context(
            ReusableRows(reusable_paths, vlm.provenance, "option_keys", OPTION_DATASETS)
        )

    def run(
        self,
        get_questions: Callable[[int], ImageQuestions],
        image_count: int,
        label: str,
        skip_bad_images: bool,
    ) -> None:
        """Work until this or another worker has written every readable image.

        Args:
            get_questions: Returns the image with an index from 0 to `image_count` - 1.
            image_count: The number of images in the file.
            label: The label of the progress bar.
            skip_bad_images: Store the questions of an unreadable image as unanswered.

        Raises:
            BadImagesError: Some images are unreadable, and `skip_bad_images` is false.
        """
        find_pending = self._writer.partial_file.find_pending
        error_by_index: dict[int, UnreadableImageError] = {}
        completed_count = image_count - len(find_pending())
        with make_progress_bar(label, "image", total=image_count, initial=completed_count) as bar:
            while True:
                for shard in self._writer.claim_shards(SHARD_SIZE, excluded=error_by_index):
                    images = [get_questions(index) for index in shard]
                    loaded_images = prefetch_map(self._load_image, images, PREFETCHED_IMAGES)
                    items = {}
                    for index, image, loaded in zip(shard, images, loaded_images, strict=True):
                        if loaded.error:
                            error_by_index[index] = loaded.error
                        if skip_bad_images or not loaded.error:
                            items[index] = self._fill_rows(image, loaded)
                        bar.update()
                    self._writer.write(items)
                    self._writer.release_shard(shard)
                    # Include the progress of the other workers.
                    bar.update(max(0, image_count - len(find_pending()) - bar.n))
                if error_by_index.keys() >= set(find_pending().tolist()):
                    break
                # Other workers hold the remaining shards, which become free if those workers die.
                time.sleep(POLL_SECONDS)
        causes = {get_questions(index).name: str(error) for index, error in error_by_index.items()}
        if causes and not skip_bad_images:
            raise make_bad_images_error(causes, image_count)
        for name, cause in causes.items():
            log.warning("The VLM skipped %s: %s", name, cause)

    def _load_image(self, image: ImageQuestions) -> _LoadedImage:
        """Copy an image's reusable rows, and prepare its pixels unless those are all its rows."""
        rows = make_empty_rows(self._row_dtype, len(image.questions))
        try:
            data = image.read()
            unanswered_rows, unranked_rows = self._reuse_rows(image, data, rows)
            if not (unanswered_rows or unranked_rows):
                return _LoadedImage(rows)
            pixels = decode_image(data)
            with self._loading_lock:
                model = self._vlm.model
            return _LoadedImage(rows, unanswered_rows, unranked_rows, model.prepare_image(pixels))
        except UnreadableImageError as error:
            return _LoadedImage(make_empty_rows(self._row_dtype, len(image.questions)), error=error)

    def _reuse_rows(
        self, image: ImageQuestions, data: bytes, rows: dict[str, np.ndarray]
    ) -> tuple[list[int], list[int]]:
        """Set the keys of `rows`, and return the rows whose outputs and options no file has."""
        image_key = hash_content(data), DECODER_VERSION if has_high_bit_depth(data) else None
        unanswered_rows, unranked_rows = [], []
        for row, (question, options) in enumerate(zip(image.questions, image.options, strict=True)):
            rows["keys"][row] = key = _hash_values(image_key, question)
            if not self._reusable_outputs.copy_row(key, rows, row):
                unanswered_rows.append(row)
            if options:
                rows["option_keys"][row] = key = _hash_values(key, _hash_options(tuple(options)))
                if not self._reusable_options.copy_row(key, rows, row):
                    unranked_rows.append(row)
        return unanswered_rows, unranked_rows

    def _fill_rows(self, image: ImageQuestions, loaded: _LoadedImage) -> dict[str, np.ndarray]:
        """Encode the image once, if necessary, and compute the rows that were not copied."""
        rows = loaded.rows
        if loaded.prepared is None:
            return rows
        model = self._vlm.model
        state = model.encode_prepared(loaded.prepared)
        if loaded.unanswered_rows:
            texts = np.array(image.questions, object)[loaded.unanswered_rows]
            distinct_texts, text_indices = np.unique(texts, return_inverse=True)
            outputs = model.generate_answers(state, distinct_texts.tolist())
            outputs = outputs._replace(answers=np.array([a.encode() for a in outputs.answers]))
            for name, values in outputs._asdict().items():
                rows[name][loaded.unanswered_rows] = values[text_indices]
        for row in loaded.unranked_rows:
            scores = model.rank_options(state, image.questions[row], image.options[row])
            for name, values in zip(OPTION_DATASETS, scores, strict=True):
                rows[name][row, : len(values)] = values
        return rows


def _hash_values(*values: object) -> int:
    return hash_content(json.dumps(values).encode())


@lru_cache(maxsize=4)  # an answer list is the same for every question
def _hash_options(options: tuple[str, ...]) -> int:
    return _hash_values(*options)
