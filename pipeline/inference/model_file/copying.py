"""Copies a model file without its weights, for an exported directory."""

from pathlib import Path

from vqaflow.pipeline.io.hdf5 import open_hdf5, write_hdf5

EMPTIED_GROUPS = ("weights", "curves")


def copy_without_weights(source_path: Path, target_path: Path) -> None:
    """Copy every entry and attribute, but leave the groups `weights` and `curves` empty."""
    with open_hdf5(source_path) as source, write_hdf5(target_path) as target:
        target.attrs.update(source.attrs)
        for name in source:
            if name in EMPTIED_GROUPS:
                target.create_group(name)
            else:
                source.copy(name, target)
