"""Hashes of pretrained weights. They are stored as `weights_id`, so they must never change."""

import hashlib

from torch import nn

from vqaflow.extract.hub import is_unused_weight
from vqaflow.extract.weights_hash import hash_file

__all__ = ["hash_file", "hash_parameters"]


def hash_parameters(network: nn.Module) -> str:
    """Return a SHA-256 of the parameters' fp32 values.

    Names and order are ignored, because transformers changes them between releases.
    """
    digests = []
    for name, parameter in network.named_parameters():
        if not is_unused_weight(name):
            values = parameter.detach().float().contiguous().numpy()
            digests.append(hashlib.sha256(values.data).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
