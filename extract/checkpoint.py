"""Loads a model's model.safetensors into our own modules, without importing transformers."""

from collections.abc import Callable, Mapping

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.hub import WEIGHTS_FILENAME, fetch_hub_file, make_corrupt_file_error


def read_tensors(
    name: str, convert_tensor: Callable[[str, Tensor], dict[str, Tensor]], prefix: str = ""
) -> dict[str, Tensor]:
    """Return memory-mapped tensors by state dict key.

    Args:
        name: A hub model or a directory.
        convert_tensor: Returns the state dict entries for a checkpoint key and its tensor.
        prefix: Only keys that start with it are read, and it is removed from them.

    Raises:
        CheckpointError: The file is missing or corrupt.
    """
    path = fetch_hub_file(name, WEIGHTS_FILENAME)
    tensors: dict[str, Tensor] = {}
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 (the file is not iterable)
                if key.startswith(prefix):
                    tensors |= convert_tensor(key.removeprefix(prefix), file.get_tensor(key))
    except SafetensorError as error:
        raise make_corrupt_file_error(path, error) from error
    return tensors


def assign_tensors(
    network: nn.Module, tensors: Mapping[str, Tensor], name: str, architecture: str, part: str
) -> None:
    """Replace the parameters of `network`, which may be on the meta device, with `tensors`.

    Raises:
        CheckpointError: A tensor is missing or has the wrong shape. The message gives the model's
            `name`, its expected `architecture`, and the `part` of it that `network` is.
    """
    state_dict = {}
    for key, parameter in network.state_dict().items():
        if key not in tensors or tensors[key].shape != parameter.shape:
            raise CheckpointError(
                f"{name} is not a complete {architecture}: its {WEIGHTS_FILENAME} has no tensor of "
                f"shape {tuple(parameter.shape)} for {key} of the {part}. "
                "Check that config.json and the weights belong to the same model."
            )
        state_dict[key] = tensors[key]
    network.load_state_dict(state_dict, assign=True)
