"""Loads the published checkpoint layouts (MILVLG and UNC) without executing pickled code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vqaflow.extract.errors import CheckpointError, get_first_line
from vqaflow.extract.image.bottom_up.network import ANCHOR_COUNT, FasterRcnn

# Applied in order, these turn a checkpoint key into a state dict key of `FasterRcnn`.
KEY_REPLACEMENTS = {
    "proposal_generator.anchor_generator.cell_anchors.0": "cell_anchors",
    "proposal_generator.": "",
    "roi_heads.box_predictor.": "",
    "roi_heads.": "",
    "cls_embedding.": "cls_embed.",
    "fc_attr.": "attr_linear1.",
    "attr_score.": "attr_linear2.",
}
UNC_MARKER_KEY = "roi_heads.box_predictor.cls_embedding.weight"
BACKGROUND_ROW_PREFIXES = ("cls_score.", "cls_embed.", "attr_linear2.")
# A region's box is its proposal, so the second box regression is unused.
UNUSED_SUFFIXES = ("bbox_pred.weight", "bbox_pred.bias", ".num_batches_tracked")
MAX_REPORTED_ERRORS = 5


class ArrayUnpickler(pickle.Unpickler):
    """Unpickles NumPy arrays, and rejects every other class or function."""

    ALLOWED_GLOBALS = frozenset(
        {
            "collections.OrderedDict",
            "_codecs.encode",
            "numpy.dtype",
            "numpy.ndarray",
            "numpy._core.multiarray._reconstruct",
            "numpy._core.multiarray.scalar",
            "numpy._core.numeric._frombuffer",
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # its name before NumPy 2
        if f"{module}.{name}" not in self.ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"unpickling would call {module}.{name}")
        return super().find_class(module, name)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a torch file or a pickle of NumPy arrays, and return its tensors by key.

    Raises:
        CheckpointError: The file is corrupt, or contains objects other than arrays.
    """
    with path.open("rb") as file:
        try:
            is_zip = zipfile.is_zipfile(path)
            content = None if is_zip else ArrayUnpickler(file, encoding="latin1").load()
            # torch's legacy format starts with a pickled magic number.
            if is_zip or content == torch.serialization.MAGIC_NUMBER:
                content = torch.load(path, map_location="cpu", weights_only=True)
            arrays = content.get("model", content)  # type: ignore[union-attr]
            return {key: torch.asarray(array, copy=True) for key, array in arrays.items()}
        except Exception as error:  # a corrupt pickle can raise any exception class
            first_sentence = get_first_line(error).partition(". ")[0]
            raise CheckpointError(
                f"{path} is not a checkpoint of plain arrays ({first_sentence}). "
                "Pass another file as --detector-weights."
            ) from error


def load_network(path: Path) -> FasterRcnn:
    """Load a checkpoint of either layout as a frozen fp32 network on the CPU.

    Raises:
        CheckpointError: The file is unreadable, or a tensor is missing, unknown or misshapen.
    """
    with torch.device("meta"):
        network = FasterRcnn()
    expected_shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
    tensors = read_tensors(path)
    convert_tensor = _convert_unc_tensor if UNC_MARKER_KEY in tensors else _convert_milvlg_tensor
    state_dict = {}
    errors = []
    for checkpoint_key, tensor in tensors.items():
        if checkpoint_key.endswith(UNUSED_SUFFIXES):
            continue
        key = _convert_key(checkpoint_key)
        converted = convert_tensor(key, tensor)
        if key not in expected_shapes:
            errors.append(f"{checkpoint_key} is unknown")
        elif converted.shape != expected_shapes[key]:
            errors.append(f"{checkpoint_key} has the wrong shape, {tuple(tensor.shape)}")
        state_dict[key] = converted.float()
    errors += [f"{key} is missing" for key in expected_shapes if key not in state_dict]
    if errors:
        raise CheckpointError(
            f"{path} is not a checkpoint of the bottom-up detector: {_summarize_errors(errors)}. "
            "Pass another file as --detector-weights."
        )
    network.load_state_dict(state_dict, assign=True)
    return network.eval().requires_grad_(False)


def _summarize_errors(errors: list[str]) -> str:
    summary = "; ".join(errors[:MAX_REPORTED_ERRORS])
    if len(errors) > MAX_REPORTED_ERRORS:
        summary += f", and {len(errors) - MAX_REPORTED_ERRORS} more errors"
    return summary


def _convert_key(key: str) -> str:
    for old, new in KEY_REPLACEMENTS.items():
        key = key.replace(old, new)
    return key


def _convert_unc_tensor(key: str, tensor: Tensor) -> Tensor:
    """Move the background row from the last index to the first."""
    return tensor.roll(1, dims=0) if key.startswith(BACKGROUND_ROW_PREFIXES) else tensor


def _convert_milvlg_tensor(key: str, tensor: Tensor) -> Tensor:
    """Replace each anchor's two objectness logits with their difference, which ranks the same."""
    if key.startswith("rpn_head.objectness_logits.") and len(tensor) == 2 * ANCHOR_COUNT:
        return tensor[ANCHOR_COUNT:] - tensor[:ANCHOR_COUNT]
    return tensor
