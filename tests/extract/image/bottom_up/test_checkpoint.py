import os
import pickle
from pathlib import Path

import pytest
import torch

pytest.importorskip("detectron2")

from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.image.bottom_up.checkpoint import read_tensors


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize("file_format", ["zip", "legacy", 2, 4, 5])  # numbers are pickle protocols
def test_read_tensors_detects_format_from_content(file_format, is_nested):
    path = Path("download")
    weight = torch.arange(6.0).view(2, 3)
    is_pickle = isinstance(file_format, int)
    state_dict = {"weight": weight.numpy() if is_pickle else weight}
    content = {"model": state_dict, "__author__": "x"} if is_nested else state_dict
    if is_pickle:
        path.write_bytes(pickle.dumps(content, protocol=file_format))
    else:
        torch.save(content, path, _use_new_zipfile_serialization=file_format == "zip")
    torch.testing.assert_close(read_tensors(path), {"weight": weight})


class MkdirOnUnpickle:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize("save", [torch.save, pickle.dump], ids=["torch", "pickle"])
def test_read_tensors_rejects_pickled_code(save):
    with open("weights", "wb") as file:
        save({"model": MkdirOnUnpickle()}, file)
    with pytest.raises(CheckpointError, match="not a checkpoint of plain arrays"):
        read_tensors(Path("weights"))
    assert not Path("executed").exists()
