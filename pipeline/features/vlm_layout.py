"""The layout of a VLM outputs file. Imports no torch.

The file has one row per question. Rows are grouped by image, which is the unit of completion:
image `i` has the rows `starts[i]:starts[i + 1]`, and question `q` of the split has row `rows[q]`.
"""

from pathlib import Path
from typing import Any

import numpy as np

from vqaflow.extract.vlm.outputs import MAX_ANSWER_BYTES, TOP_TOKEN_COUNT
from vqaflow.pipeline.io.partial_file import PartialFile

PROVENANCE_ATTRIBUTE = "origin"
# The value of each dataset's entries in the row of a skipped image, and of padding. Others are 0.
FILL_VALUES = {
    "token_ids": -1,
    "token_log_probabilities": -np.inf,
    "answers": b"",
    "answer_log_probabilities": -np.inf,
    "option_indices": -1,
    "option_log_probabilities": -np.inf,
}


def make_row_dtype(hidden_width: int, image_width: int, option_count: int = 0) -> np.dtype[Any]:
    """Return a structured dtype with one field for each of the file's per-question datasets."""
    fields: list[Any] = [
        ("keys", "<u8"),  # a hash of the image's content and the question; 0 for a skipped image
        ("hidden_states", "<f2", (hidden_width,)),
        ("token_ids", "<i4", (TOP_TOKEN_COUNT,)),
        ("token_log_probabilities", "<f4", (TOP_TOKEN_COUNT,)),
        ("answers", f"S{MAX_ANSWER_BYTES}"),
        ("answer_log_probabilities", "<f4"),
        ("image_embeddings", "<f2", (image_width,)),
    ]
    if option_count:
        fields += [
            ("option_keys", "<u8"),  # `keys` combined with the options; 0 without options
            ("option_indices", "<i4", (option_count,)),
            ("option_log_probabilities", "<f4", (option_count,)),
        ]
    return np.dtype(fields)


def make_empty_rows(row_dtype: np.dtype[Any], row_count: int) -> dict[str, np.ndarray]:
    """Return each dataset's values for `row_count` unanswered questions."""
    return {
        name: np.full((row_count, *dtype.shape), FILL_VALUES.get(name, 0), dtype.base)
        for name, (dtype, *_) in (row_dtype.fields or {}).items()
    }


def get_partial_file(path: Path) -> PartialFile:
    """Return the partial file at `path`, whose flags are where `vqaflow status` reads them."""
    return PartialFile(path, flags_path=path.with_name("done"))
