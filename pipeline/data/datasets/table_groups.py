"""Builds the image groups of a table's examples."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from vqaflow.pipeline.data.datasets.examples import TableExample
from vqaflow.pipeline.data.datasets.image_index import Checksums
from vqaflow.pipeline.data.datasets.image_resolver import ResolvedImage, build_image_index
from vqaflow.pipeline.data.grouping.groups import ImageGroups
from vqaflow.pipeline.data.grouping.thumbnail_cache import ImageReader
from vqaflow.pipeline.io.fingerprints import ContentHasher, hash_content


def build_image_groups(
    examples: Iterable[TableExample], hasher: ContentHasher, *, find_near_duplicates: bool = True
) -> ImageGroups:
    """Return the groups of the images of `examples`. A missing image is grouped only by label."""
    images: dict[int, ResolvedImage] = {}
    labels = set()
    for example in examples:
        image = example.image
        if find_near_duplicates and image.member:
            images.setdefault(image.content_hash, image)
        for entry in example.entries:
            if entry.group is not None:
                labels.add((image.content_hash, entry.group))
    return ImageGroups(list(images), labels, partial(_open_reader, list(images.values())), hasher)


def _open_reader(images: Sequence[ResolvedImage]) -> ImageReader:
    checksums = Checksums(hash_content, {image.name: image.content_hash for image in images})
    read_row = replace(build_image_index(images), checksums=checksums).make_reader()
    row_by_hash = {image.content_hash: row for row, image in enumerate(images)}
    return lambda content_hash: read_row(row_by_hash[content_hash])
