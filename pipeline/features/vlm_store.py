"""Random access to the questions of one or more VLM outputs files. Imports no torch."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from vqaflow.extract.vlm.outputs import OptionScores, VlmOutputs
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.features.vlm_layout import FILL_VALUES, PROVENANCE_ATTRIBUTE
from vqaflow.pipeline.io.hdf5 import open_hdf5
from vqaflow.pipeline.io.raw_datasets import RawDatasetReader


class VlmOutputStore(ExitStack):
    """The concatenated questions of finished VLM outputs files, as a context manager.

    A question's index is its position in the `Questions` for which its file was written.

    Attributes:
        weights_id: The `weights_id` of the VLM.
        hidden_width: H, the width of `VlmOutputs.hidden_states`.
        is_answered: [Q], false where the image was skipped. Such a question has hidden states of
            zero, token IDs of -1, log-probabilities of -inf and an empty answer.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        """Open one or more `paths`. Raise `PipelineError` if different VLMs wrote them."""
        super().__init__()
        self._files = [self.enter_context(open_hdf5(path)) for path in paths]
        weights_ids = {
            json.loads(file.attrs[PROVENANCE_ATTRIBUTE])["weights_id"] for file in self._files
        }
        if len(weights_ids) > 1:
            self.close()
            raise PipelineError(
                f"{format_items(paths)} were written with different weights of --vlm. "
                "Run RunVlm with --force."
            )
        self.weights_id: str = weights_ids.pop()
        self.hidden_width: int = self._files[0]["hidden_states"].shape[1]
        rows_by_file = [file["rows"][:] for file in self._files]
        self._rows = np.concatenate(rows_by_file)
        self._file_indices = np.repeat(np.arange(len(paths)), list(map(len, rows_by_file)))
        self.is_answered: np.ndarray = np.concatenate(
            [file["keys"][:][file["rows"][:]] != 0 for file in self._files]
        )

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, question_indices: np.ndarray | None = None) -> VlmOutputs:
        """Return the outputs for `question_indices`, or by default for every question."""
        arrays = {name: self._read_dataset(name, question_indices) for name in VlmOutputs._fields}
        arrays["answers"] = np.array([answer.decode() for answer in arrays["answers"]], object)
        return VlmOutputs(**arrays)

    def read_options(self, question_indices: np.ndarray | None = None) -> OptionScores:
        """Return the [Q, M] best options for `question_indices`. M is 0 if no row has options."""
        if not any("option_keys" in file for file in self._files):
            shape = len(self if question_indices is None else question_indices), 0
            return OptionScores(np.empty(shape, np.int32), np.empty(shape, np.float32))
        return OptionScores(
            self._read_dataset("option_indices", question_indices),
            self._read_dataset("option_log_probabilities", question_indices),
        )

    def _read_dataset(self, name: str, question_indices: np.ndarray | None) -> np.ndarray:
        """Return a dataset's rows, padded to the widest of the files."""
        selection = slice(None) if question_indices is None else np.asarray(question_indices, int)
        rows, file_indices = self._rows[selection], self._file_indices[selection]
        datasets = {index: file[name] for index, file in enumerate(self._files) if name in file}
        widest = max(datasets.values(), key=lambda dataset: dataset.shape[1:])
        values = np.full((len(rows), *widest.shape[1:]), FILL_VALUES.get(name, 0), widest.dtype)
        for index, dataset in datasets.items():
            is_selected = file_indices == index
            if is_selected.any():
                starts = rows[is_selected]
                target = (is_selected, *map(slice, dataset.shape[1:]))
                values[target] = RawDatasetReader(dataset).read_ranges(starts, starts + 1)
        return values
