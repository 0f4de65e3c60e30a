"""Encodes images in chunks, each an ordinary features file whose rows training reuses."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vqaflow.pipeline.cache.artifact import Artifact
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.features.encoders import make_encoder_key
from vqaflow.pipeline.features.rows import get_feature_width, read_feature_row
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, read_strings
from vqaflow.pipeline.labeling.options import LabelingOptions

if TYPE_CHECKING:
    from vqaflow.extract.image.base import ImageEncoder


class EncodedChunk(NamedTuple):
    """The embeddings of N images."""

    names: list[str]
    embeddings: np.ndarray  # [N, C] fp16, the mean of each image's region features
    is_readable: np.ndarray  # [N]


class ChunkEncoder:
    """Reads and writes the chunks of one directory and one encoder. It runs in a `Worker`."""

    def __init__(self, options: LabelingOptions) -> None:
        self._directory = options.directory
        self._encoder: ImageEncoder | None = None
        self._settings = settings = options.resolve_settings()
        self._features_directory = settings.runtime.work_dir / "features"
        self._features_directory.mkdir(parents=True, exist_ok=True)
        key = make_encoder_key(settings.detector, ContentHasher(None))
        self._prefix = f"labeling-{compute_fingerprint([str(self._directory), key])[:8]}"

    def read_chunks(self) -> list[EncodedChunk]:
        """Return the readable images of earlier sessions that have not been modified since."""
        chunks = []
        for path in self._features_directory.glob(f"{self._prefix}-*.h5"):
            try:
                names, embeddings, is_readable = _read_chunk(path)
            except HDF5_READ_ERRORS:
                continue  # its images are encoded again
            is_current = np.array(self._get_change_times(names)) <= path.stat().st_ctime_ns
            rows = np.flatnonzero(is_readable & is_current)
            chunks.append(
                EncodedChunk([names[row] for row in rows], embeddings[rows], is_readable[rows])
            )
        return chunks

    def encode_chunk(self, names: Sequence[str]) -> EncodedChunk:
        """Write a features file of the images `names`, copying the rows that other files have."""
        from vqaflow.pipeline.features.extraction import Extraction

        settings = self._settings
        extraction = Extraction(
            ImageIndex.from_containers([(self._directory, {name: name for name in names})]),
            settings.detector,
            settings.runtime,
            settings.model.needs_grids,
            settings.runtime.work_dir / "downloads",
            reusable=list(self._features_directory.glob("*.h5")),
            skip_bad_images=True,
        )
        encoder = self._encoder = self._encoder or extraction.load_encoder()
        images_key = compute_fingerprint([self._prefix, names, self._get_change_times(names)])
        path_template = self._features_directory / f"{self._prefix}-{{fingerprint}}.h5"
        artifact = Artifact("features", str(path_template), {"images": images_key})
        artifact.ensure(lambda path: extraction.encode_in_process(path, encoder, create=True))
        return _read_chunk(artifact.path)

    def _get_change_times(self, names: Sequence[str]) -> list[int]:
        paths = (self._directory / name for name in names)
        return [path.stat().st_ctime_ns if path.exists() else 0 for path in paths]


def _read_chunk(path: Path) -> EncodedChunk:
    with open_hdf5(path) as file:
        counts = file["counts"][:]
        embeddings = np.zeros((len(counts), get_feature_width(file)), np.float16)
        datasets = dict(file)
        for index in np.flatnonzero(counts).tolist():
            features = read_feature_row(datasets, index, grids=False)["features"]
            embeddings[index] = features[: counts[index]].mean(0, np.float32)
        return EncodedChunk(list(read_strings(file, "names")), embeddings, counts > 0)
