"""The images of the directory in a fixed random order, and those that are drawn for scoring."""

import os
from collections.abc import Collection
from pathlib import Path

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.splitting import VAL_HASH_MODULUS
from vqaflow.pipeline.errors import format_items
from vqaflow.pipeline.features.directory import find_images
from vqaflow.pipeline.io.fingerprints import hash_content
from vqaflow.pipeline.io.hdf5 import INVALID_TEXT_PATTERN


class ImageCatalog:
    """Lists the images of `directory` other than `excluded_names`, without opening any.

    The order and the draw depend only on each image's path, so they are the same after a restart,
    and neither a model nor an added image changes them.

    Attributes:
        names: The relative POSIX paths, in random order.
        index_by_name: The inverse of `names`.
        drawn_names: The random fifth of `names` that is reserved for scoring.
    """

    def __init__(self, directory: Path, excluded_names: Collection[str] = ()) -> None:
        self.directory = directory
        _, names = find_images(directory)
        if invalid_names := [name for name in names if not _is_valid_cell(name)]:
            log.warning(
                "Ignoring %s. Rename each without backslashes, leading spaces or invalid UTF-8.",
                format_items([ascii(name) for name in invalid_names]),
            )
        hashes = {name: hash_content(os.fsencode(name)) for name in names}
        self.names = sorted(
            hashes.keys() - invalid_names - set(excluded_names), key=hashes.__getitem__
        )
        self.index_by_name = {name: index for index, name in enumerate(self.names)}
        self.drawn_names = {name for name in self.names if hashes[name] % VAL_HASH_MODULUS == 0}


def _is_valid_cell(name: str) -> bool:
    """Return whether a table's image cell can refer to the file `name`."""
    return name == name.strip() and "\\" not in name and not INVALID_TEXT_PATTERN.search(name)
