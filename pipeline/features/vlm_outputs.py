"""Writing of one VLM outputs file, by any number of cooperating processes."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vqaflow.extract.config.vlm import read_output_widths
from vqaflow.extract.vlm.outputs import MAX_SCORED_OPTIONS
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.vlm_layout import (
    PROVENANCE_ATTRIBUTE,
    get_partial_file,
    make_row_dtype,
)
from vqaflow.pipeline.features.vlm_loading import OUT_OF_MEMORY_ADVICE, LazyVlm
from vqaflow.pipeline.features.vlm_worker import ImageQuestions, VlmWorker
from vqaflow.pipeline.io.files import check_free_space
from vqaflow.pipeline.io.hdf5 import open_hdf5
from vqaflow.pipeline.io.locks import acquire_lock
from vqaflow.pipeline.io.partial_file import PartialFileWriter
from vqaflow.pipeline.runtime.devices import use_device
from vqaflow.pipeline.runtime.processes import launch_processes


@dataclass(frozen=True)
class VlmJob:
    """The inputs and options of one VLM outputs file."""

    vlm: LazyVlm  # loaded only if a row is in none of the `reusable` files
    questions: Questions  # any subset of a split
    images: ImageIndex  # must contain the image of each question
    reusable: Sequence[Path] = ()  # finished or partial VLM outputs files to copy rows from
    skip_bad_images: bool = False  # store the questions of unreadable images as unanswered
    scores_options: bool = False  # also rank the options of each question that has any
    answer_list: Sequence[str] = ()  # ranked for each other question
    label: str = "Running the VLM"  # of the progress bar
    process_count: int = 1

    def write(self, output_path: Path) -> None:
        """Write the file, resuming from the shards that are already in `output_path`.

        The directory of `output_path` receives the completion flags and locks, so it must hold no
        other partial file.

        Raises:
            BadImagesError: Some images are unreadable, and `skip_bad_images` is false.
        """
        with acquire_lock(output_path, quiet=True):
            if not get_partial_file(output_path).can_resume("image_names"):
                self._create_file(output_path)
        if _has_pending_images(output_path):
            launch_processes(partial(self._run_worker, output_path), self.process_count)

    def join_workers(self, output_path: Path) -> None:
        """Answer unclaimed shards of the file that another run is writing at `output_path`."""
        if _has_pending_images(output_path):
            launch_processes(partial(self._run_secondary_worker, output_path), self.process_count)

    @cached_property
    def _indices_by_image(self) -> dict[str, list[int]]:
        """The indices of each image's questions, in row order. Copies have their first name."""
        indices_by_key = defaultdict(list)
        for index, key in enumerate(self.questions.image_keys.tolist()):
            indices_by_key[key].append(index)
        names = self.questions.image_names
        return {names[indices[0]]: indices for indices in indices_by_key.values()}

    @cached_property
    def _row_dtype(self) -> np.dtype[Any]:
        options = map(self._get_options, range(len(self.questions.questions)))
        option_count = min(MAX_SCORED_OPTIONS, max(map(len, options), default=0))
        return make_row_dtype(*read_output_widths(self.vlm.name), option_count)

    def _get_options(self, question_index: int) -> Sequence[str]:
        choices = self.questions.get_choices(question_index) if self.scores_options else ()
        return choices or self.answer_list

    def _create_file(self, output_path: Path) -> None:
        provenance = self.vlm.provenance
        groups = self._indices_by_image.values()
        question_indices = np.fromiter(chain.from_iterable(groups), np.int64)  # by row
        get_partial_file(output_path).create(
            len(groups),
            datasets={
                name: ((len(question_indices), *dtype.shape), dtype.base)
                for name, (dtype, *_) in (self._row_dtype.fields or {}).items()
            },
            attributes={PROVENANCE_ATTRIBUTE: json.dumps(provenance)},
            fields={
                "image_names": list(self._indices_by_image),
                "starts": np.cumsum([0, *map(len, groups)]),
                "question_ids": self.questions.question_ids,
                "rows": np.argsort(question_indices),
            },
        )

    def _open_writer(self, output_path: Path) -> PartialFileWriter:
        with open_hdf5(output_path) as file:
            starts = file["starts"][:]
            stored = json.loads(file.attrs[PROVENANCE_ATTRIBUTE])
        if stored != self.vlm.provenance:
            raise PipelineError(
                f"The partial VLM outputs in {output_path.parent} were started with other weights "
                f"or in another dtype ({stored['dtype']}, and here {self.vlm.dtype}). Continue on "
                "the type of device that started them, or delete that directory to start again."
            )
        names = self._row_dtype.names or ()
        partial_file = get_partial_file(output_path)
        writer = PartialFileWriter(partial_file, names, dict.fromkeys(names, starts))
        check_free_space(output_path.parent, writer.count_pending_bytes(), "Running the VLM")
        return writer

    def _run_secondary_worker(self, output_path: Path) -> None:
        try:
            self._run_worker(output_path)
        except OSError:
            # The error is expected if the primary run has finished the file and moved it.
            if _has_pending_images(output_path):
                raise

    def _run_worker(self, output_path: Path) -> None:
        names = list(self._indices_by_image)
        row_by_name = {name: row for row, name in enumerate(self.images.names)}
        read_image = self.images.make_reader()

        def get_questions(image_index: int) -> ImageQuestions:
            name = names[image_index]
            indices = self._indices_by_image[name]
            return ImageQuestions(
                name,
                partial(read_image, row_by_name[name]),
                [self.questions.questions[index] for index in indices],
                [self._get_options(index) for index in indices],
            )

        reusable_paths = set(self.reusable) - {output_path}
        writer = self._open_writer(output_path)
        with (
            use_device(self.vlm.device, self.vlm.dtype, OUT_OF_MEMORY_ADVICE),
            VlmWorker(self.vlm, writer, self._row_dtype, reusable_paths) as worker,
        ):
            worker.run(get_questions, len(names), self.label, self.skip_bad_images)


def _has_pending_images(path: Path) -> bool:
    fraction = get_partial_file(path).get_completed_fraction()
    return fraction is not None and fraction < 1
