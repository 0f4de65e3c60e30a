"""Write a bottom-up detector checkpoint with seeded weights in a published layout.

    python -m benchmarks.seeded_checkpoint OUT [--seed N] [--layout milvlg|unc]

For a given seed, both layouts describe the same network. If OUT ends in .pkl, it is
a pickle of NumPy arrays. Otherwise it is a torch file.
"""

import argparse
import pickle
import zlib
from pathlib import Path

import numpy as np
import torch

Tensors = dict[str, np.ndarray]
RPN = "proposal_generator.rpn_head."
HEAD = "roi_heads.box_predictor."
BLOCK_COUNTS = {"backbone.res2": 3, "backbone.res3": 4, "backbone.res4": 23, "roi_heads.res5": 3}


def make_caffe_anchors() -> np.ndarray:
    """Return the [12, 4] cell anchors in ratio-major order, with inclusive corners."""
    sizes = [(w * s, h * s) for w, h in ((23, 12), (16, 16), (11, 22)) for s in (4, 8, 16, 32)]
    half = (np.array(sizes, np.float32) - 1) / 2
    return np.concatenate([7.5 - half, 7.5 + half], axis=1)


def make_milvlg_checkpoint(seed: int) -> Tensors:
    """Return seeded tensors under the keys that bottom-up-attention.pytorch uses."""
    tensors: Tensors = {}

    def add_tensor(name: str, shape: tuple[int, ...], std: float, mean: float = 0.0) -> None:
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        tensors[name] = (mean + std * rng.standard_normal(shape)).astype(np.float32)

    def add_conv_norm(
        name: str, out_channels: int, in_channels: int, kernel_size: int, gain: float = 1.0
    ) -> None:
        shape = (out_channels, in_channels, kernel_size, kernel_size)
        add_tensor(f"{name}.weight", shape, gain * (2 / (in_channels * kernel_size**2)) ** 0.5)
        for suffix, mean in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            add_tensor(f"{name}.norm.{suffix}", (out_channels,), 0.05, mean)

    def add_layer(name: str, shape: tuple[int, ...], gain: float) -> None:
        add_tensor(f"{name}.weight", shape, gain / float(np.prod(shape[1:])) ** 0.5)
        add_tensor(f"{name}.bias", shape[:1], 0.01)

    add_conv_norm("backbone.stem.conv1", 64, 3, 7, gain=0.02)
    in_channels = 64
    for (stage, block_count), width in zip(BLOCK_COUNTS.items(), (64, 128, 256, 512), strict=True):
        add_conv_norm(f"{stage}.0.shortcut", 4 * width, in_channels, 1, gain=0.7)
        for block in range(block_count):
            add_conv_norm(f"{stage}.{block}.conv1", width, in_channels, 1)
            add_conv_norm(f"{stage}.{block}.conv2", width, width, 3)
            add_conv_norm(f"{stage}.{block}.conv3", 4 * width, width, 1, gain=0.15)
            in_channels = 4 * width
    add_layer(RPN + "conv", (512, 1024, 3, 3), 1.0)
    add_layer(RPN + "objectness_logits", (24, 512, 1, 1), 1.0)
    add_layer(RPN + "anchor_deltas", (48, 512, 1, 1), 0.2)
    add_layer(HEAD + "cls_score", (1601, 2048), 2.0)
    add_layer(HEAD + "bbox_pred", (6404, 2048), 0.05)
    add_tensor(HEAD + "cls_embed.weight", (1601, 256), 1.0)
    add_layer(HEAD + "attr_linear1", (512, 2304), 1.0)
    add_layer(HEAD + "attr_linear2", (401, 512), 2.0)
    tensors["proposal_generator.anchor_generator.cell_anchors.0"] = make_caffe_anchors()
    return tensors


def make_unc_checkpoint(seed: int) -> Tensors:
    """Return the same network in the UNC layout.

    That layout has the background class last, one objectness logit per anchor, and the box
    regression weights (10, 10, 5, 5).
    """
    tensors = make_milvlg_checkpoint(seed)
    tensors[HEAD + "cls_embedding.weight"] = np.roll(
        tensors.pop(HEAD + "cls_embed.weight"), -1, axis=0
    )
    box_weights = np.tile(np.array([10, 10, 5, 5], np.float32), 1600)
    for suffix in ("weight", "bias"):
        logits = tensors[f"{RPN}objectness_logits.{suffix}"]
        tensors[f"{RPN}objectness_logits.{suffix}"] = logits[12:] - logits[:12]
        tensors[f"{HEAD}cls_score.{suffix}"] = np.roll(
            tensors[f"{HEAD}cls_score.{suffix}"], -1, axis=0
        )
        foreground_deltas = tensors[f"{HEAD}bbox_pred.{suffix}"][4:]
        tensors[f"{HEAD}bbox_pred.{suffix}"] = (foreground_deltas.T * box_weights).T.copy()
        tensors[f"{HEAD}fc_attr.{suffix}"] = tensors.pop(f"{HEAD}attr_linear1.{suffix}")
        tensors[f"{HEAD}attr_score.{suffix}"] = np.roll(
            tensors.pop(f"{HEAD}attr_linear2.{suffix}"), -1, axis=0
        )
    return tensors


def write_checkpoint(path: Path, seed: int = 0, layout: str = "milvlg") -> Path:
    """Write a checkpoint with seeded weights in `layout`, "milvlg" or "unc", and return `path`."""
    arrays = make_milvlg_checkpoint(seed) if layout == "milvlg" else make_unc_checkpoint(seed)
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps({"model": arrays}))
    else:
        state = {name: torch.from_numpy(array) for name, array in arrays.items()}
        torch.save({"model": state} if layout == "milvlg" else state, path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="OUT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--layout", choices=("milvlg", "unc"), default="milvlg")
    write_checkpoint(**vars(parser.parse_args()))
