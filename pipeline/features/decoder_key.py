"""The part of the features' cache key that identifies how their images are decoded.

It is empty unless an image has a high bit depth, so a change to the tone mapping does not
invalidate the features of 8-bit images.
"""

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.high_bit_depth import DECODER_VERSION, has_high_bit_depth
from vqaflow.pipeline.data.datasets.dataset import Dataset
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.datasets.sources import LocalSource
from vqaflow.pipeline.io.iteration import prefetch_map
from vqaflow.pipeline.settings.components import DATASETS

PREFETCHED_IMAGES = 16


def make_decoder_key(images: ImageIndex) -> dict[str, int]:
    """Return the decoder's version if any of `images` has a high bit depth, or else {}."""
    read_image = images.make_reader()

    def is_tone_mapped(row: int) -> bool:
        try:
            return has_high_bit_depth(read_image(row))
        except UnreadableImageError:  # extraction reports it
            return False

    results = prefetch_map(is_tone_mapped, range(len(images.names)), ahead=PREFETCHED_IMAGES)
    return {"decoder": DECODER_VERSION} if any(results) else {}


def make_split_decoder_key(dataset: Dataset, split: str, images_fingerprint: str) -> dict[str, int]:
    """Return `make_decoder_key` of a split's images, memoized by `images_fingerprint`.

    The built-in benchmarks have 8-bit images only, and planning downloads no remote image.
    """
    if not dataset.reads_tables:
        is_local = all(
            isinstance(item.source, LocalSource) for item in dataset.get_image_sources(split)
        )
        if dataset.settings.dataset in DATASETS.built_in or not is_local:
            return {}
    key: dict[str, int] = dataset.locator.hasher.get_or_compute(
        [],
        f"decoder {DECODER_VERSION} {images_fingerprint}",
        lambda: make_decoder_key(dataset.fetch_images(split)),
    )
    return key
