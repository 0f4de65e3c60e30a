"""Storing torch tensors in HDF5 groups."""

from collections.abc import Mapping

import h5py
import torch
from torch import Tensor

from vqaflow.pipeline.io.hdf5 import read_fields, write_fields


def write_tensors(group: h5py.Group, tensors: Mapping[str, Tensor]) -> None:
    """Create one dataset per tensor."""
    write_fields(group, {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})


def read_tensors(group: h5py.Group) -> dict[str, Tensor]:
    """Read every dataset directly in `group` as a CPU tensor."""
    return {name: torch.as_tensor(array) for name, array in read_fields(group).items()}
