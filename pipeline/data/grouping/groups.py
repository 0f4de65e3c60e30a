"""Assigns a data set's images to groups. Each image is identified by its content hash."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vqaflow.pipeline.data.grouping.disjoint_sets import DisjointSets
from vqaflow.pipeline.data.grouping.near_duplicates import find_near_duplicates
from vqaflow.pipeline.data.grouping.signatures import compute_signatures
from vqaflow.pipeline.data.grouping.thumbnail_cache import ImageReader, ThumbnailCache
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint, hash_content

METHOD_VERSION = 1  # increment it when the same images would give other thumbnails or matches


class ImageGroups:
    """The connected components of near-duplicate images and of images with a common label.

    A group's key is the smallest hash of its labels, or without a label the content hash of its
    original. An image that is alone therefore has its content hash as its key, and a key changes
    only if the group gains a label or a larger file. Results are memoized by content.

    Args:
        hashes: The distinct images to search for near-duplicates.
        labels: Pairs of an image and a group label of one of its rows.
        open_reader: Opens the files of `hashes`. It is called only if an image must be decoded.
        hasher: Provides the memo directory.
    """

    def __init__(
        self,
        hashes: Sequence[int],
        labels: Iterable[tuple[int, str]],
        open_reader: Callable[[], ImageReader],
        hasher: ContentHasher,
    ) -> None:
        self._hashes = hashes
        self._label_links = [(image, hash_label(label)) for image, label in set(labels)]
        self._hasher = hasher
        memo_directory = hasher.memo_directory
        directory = memo_directory / f"thumbnails-{METHOD_VERSION}" if memo_directory else None
        self._thumbnails = ThumbnailCache(directory, open_reader)

    @cached_property
    def original_by_copy(self) -> dict[int, int]:
        """The original of each near-duplicate that is not an original itself."""
        return dict(self._get_or_compute("near-duplicates", find_near_duplicates))

    def get_key(self, image: int) -> int:
        """Return the key of the group of `image`."""
        return self._key_by_image.get(image, image)

    def find_trained_keys(self, images: Collection[int], record: TrainingGroups) -> set[int]:
        """Return the keys of the groups that a model was trained on. Other keys may be included.

        Args:
            images: The content hashes of the model's training images.
            record: The signatures and labels of those images.
        """

        def match_thumbnails(thumbnails: np.ndarray) -> list[int]:
            return thumbnails["content_hash"][record.match_thumbnails(thumbnails)].tolist()

        labels = set(record.labels.tolist())
        trained_images = [
            *images,
            *(image for image, label in self._label_links if label in labels),
        ]
        if len(record.signatures):
            trained_images += self._get_or_compute(record.hash_signatures(), match_thumbnails)
        return set(map(self.get_key, trained_images))

    def build_record(self, images: Collection[int]) -> TrainingGroups:
        """Return the signatures and the labels of the training `images`."""
        selected = set(images)
        thumbnails = self._thumbnails.load([image for image in self._hashes if image in selected])
        hashes = thumbnails["content_hash"]
        order = np.argsort(hashes)
        originals = [self.original_by_copy.get(image, image) for image in hashes[order].tolist()]
        labels = {label for image, label in self._label_links if image in selected}
        return TrainingGroups(
            compute_signatures(thumbnails["pixels"])[order],
            np.array(originals, np.uint64),
            np.array(sorted(labels), np.uint64),
        )

    @cached_property
    def _key_by_image(self) -> dict[int, int]:
        """The key of each image that is a near-duplicate or has a label."""
        sets = DisjointSets()
        links = [*self.original_by_copy.items(), *self._label_links]
        for image, target in links:
            sets.merge(image, target)
        key_by_root: dict[int, int] = {}
        labels = sorted(label for _, label in self._label_links)
        for key in (*labels, *self.original_by_copy.values()):
            key_by_root.setdefault(sets.find_root(key), key)
        return {item: key_by_root[sets.find_root(item)] for link in links for item in link}

    def _get_or_compute(self, name: str | int, function: Callable[[np.ndarray], Any]) -> Any:
        """Return `function` of all thumbnails, memoized under `name` and the images' content."""
        namespace = compute_fingerprint([name, METHOD_VERSION, sorted(self._hashes)])
        return self._hasher.get_or_compute(
            [], namespace, lambda: function(self._thumbnails.load(self._hashes))
        )


def hash_label(label: str) -> int:
    """Return the 64-bit hash of a group label, which is unrelated to any file's content hash."""
    return hash_content(b"\0group label\0" + label.encode(errors="backslashreplace"))
