"""Feature extraction for a directory of images, outside the pipeline."""

import zlib
from dataclasses import replace
from pathlib import Path

from vqaflow.extract.config.base import IMAGE_SUFFIXES, EncoderSettings
from vqaflow.pipeline.cache.artifact import (
    PARTIAL_FILE_NAME,
    Artifact,
    list_partial_directories,
    read_header,
)
from vqaflow.pipeline.data.datasets.image_index import Checksums, ImageIndex
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.decoder_key import make_decoder_key
from vqaflow.pipeline.features.encoders import make_encoder_key
from vqaflow.pipeline.features.precision import make_precision_key
from vqaflow.pipeline.io.containers import list_files
from vqaflow.pipeline.io.files import StrPath, get_user_cache_directory
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint
from vqaflow.pipeline.settings.schema import RuntimeSettings


def extract_folder(
    images: StrPath,
    out: StrPath,
    settings: EncoderSettings,
    runtime: RuntimeSettings | None = None,
    *,
    grids: bool = False,
    skip_bad_images: bool = False,
) -> int:
    """Write the region features of a directory's images to an HDF5 file.

    An interrupted call resumes, and a repeated call does nothing.

    Args:
        images: A directory, which is searched recursively, or one image file.
        out: The features file to write.
        settings: The image encoder's settings, as `resolve_detector` returns them.
        runtime: The device, the precisions of the encoder and of the file, and the process count.
        grids: Also store each region's 2x2 grid.
        skip_bad_images: Store unreadable images without regions instead of raising an error.

    Returns:
        The number of images.

    Raises:
        PipelineError: `out` exists and is not a features file, there are no images, an image is
            unreadable, or the encoder does not support `grids`.
    """
    settings.check_installed()
    if grids and not settings.has_grids:
        raise PipelineError(f"--detector {settings.detector} produces no grids. Remove --grids.")
    runtime = runtime or RuntimeSettings()
    output_path = Path(out).absolute()
    if output_path.exists() and (read_header(output_path) or {}).get("kind") != "features":
        raise PipelineError(
            f"{output_path} exists and is not a features file. Choose another --out."
        )
    root, names = find_images(Path(images).absolute())
    index = ImageIndex.from_containers([(root, {name: name for name in names})])
    hasher = ContentHasher(memo_directory=None)
    checksums = hasher.read_checksums([root / name for name in names])
    cache_key = make_encoder_key(settings, hasher) | {
        **make_decoder_key(index),
        **make_precision_key(runtime.feature_precision),
        "precision": runtime.precision,
        "skip_bad_images": skip_bad_images,
        "images": compute_fingerprint([names, compute_fingerprint(checksums)]),
    }

    def write_features(partial_path: Path) -> None:
        from vqaflow.pipeline.features.extraction import Extraction

        crc_by_name = {name: crc for name, (_, crc) in zip(names, checksums, strict=True)}
        earlier_partial_paths = [
            directory / PARTIAL_FILE_NAME for directory in list_partial_directories(output_path)
        ]
        extraction = Extraction(
            replace(index, checksums=Checksums(zlib.crc32, crc_by_name)),
            settings,
            runtime,
            grids,
            get_user_cache_directory(),
            reusable=[output_path, *earlier_partial_paths],
            skip_bad_images=skip_bad_images,
        )
        extraction.write(partial_path)

    extras = {"grids": True} if grids else {}
    Artifact("features", str(output_path), cache_key, extras=extras).ensure(write_features)
    return len(names)


def find_images(path: Path) -> tuple[Path, list[str]]:
    """Return a root directory, and the relative paths of the images at or below `path`."""
    if path.is_file():
        return path.parent, [path.name]
    names = [name for name in list_files(path) if Path(name).suffix.lower() in IMAGE_SUFFIXES]
    if not names:
        suffixes = ", ".join(sorted(IMAGE_SUFFIXES))
        raise PipelineError(f"{path} contains no images ({suffixes}). Check the path.")
    return path, names
