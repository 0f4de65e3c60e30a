"""Writes the features file of a table's images with an exported image encoder."""

from collections.abc import Callable, Mapping
from pathlib import Path

from PIL.Image import Image

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image, is_blank
from vqaflow.extract.image.high_bit_depth import DECODER_VERSION
from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.datasets.image_index import ImageIndex, report_unreadable_images
from vqaflow.pipeline.features.reuse import ReusableFeatures
from vqaflow.pipeline.features.writer import FeatureRow, FeatureWriter, RowLayout
from vqaflow.pipeline.io.fingerprints import hash_content
from vqaflow.pipeline.io.iteration import prefetch_map

SHARD_SIZE = 64  # images per write, which an interruption loses at most
THREAD_COUNT = 2  # one thread decodes an image while the other encodes one


def write_features(
    images: ImageIndex,
    path: Path,
    reusable_paths: list[Path],
    *,
    encode_image: Callable[[Image], FeatureRow],
    layout: RowLayout,
    provenance: Mapping[str, str],
    skip_bad_images: bool,
) -> None:
    """Write a row of `layout` for each of `images` to a new file at `path`.

    Args:
        images: The images to encode.
        path: The file to create.
        reusable_paths: The files of earlier attempts, whose rows are copied.
        encode_image: Returns the features of an RGB image.
        layout: The shape and dtype of a row in each dataset.
        provenance: The attributes that identify the encoder.
        skip_bad_images: Whether an unreadable image gets a row without regions.

    Raises:
        BadImagesError: Some images are unreadable, and `skip_bad_images` is false.
    """
    attributes = {**provenance, "decoder": str(DECODER_VERSION)}
    writer = FeatureWriter.open_or_create(path, images.names, layout, attributes)
    read_image = images.make_reader()
    causes: dict[str, str] = {}

    def compute_row(index: int) -> FeatureRow:
        try:
            data = read_image(index)
            image_hash = hash_content(data)
            if reused_row := reusable.find_row(image_hash, data):
                return reused_row
            image = decode_image(data)
        except UnreadableImageError as error:
            causes[images.names[index]] = str(error)
            return {}
        return {**encode_image(image), "image_hashes": image_hash, "blank": is_blank(image)}

    with (
        ReusableFeatures(reusable_paths, layout, provenance) as reusable,
        make_progress_bar("Extracting", "image", total=len(images.names)) as bar,
    ):
        for shard in writer.iter_pending_shards(SHARD_SIZE):
            rows = {}
            results = prefetch_map(compute_row, shard, ahead=THREAD_COUNT)
            for index, row in zip(shard, results, strict=True):
                rows[index] = row
                bar.update()
            writer.write(rows)
    report_unreadable_images(causes, len(images.names), skip_bad_images=skip_bad_images)
