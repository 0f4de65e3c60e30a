"""Decides which images each tab shows next."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from vqaflow.pipeline.data.question_text import fold_question
from vqaflow.pipeline.data.splitting import VAL_HASH_MODULUS
from vqaflow.pipeline.labeling.saved_state import SavedState
from vqaflow.pipeline.labeling.store import LabelStore

LEASE_LENGTH = 6  # images that a tab preloads, and for which suggestions are computed first
LEASE_SECONDS = 120
MAX_SCORED_IMAGES = 500  # at 80% accuracy, the interval is then 3.5 points on each side
TRAIN_PER_SCORED = VAL_HASH_MODULUS - 1


class _Lease(NamedTuple):
    images: list[str]
    expiry_time: float


class ImageQueue:
    """Leases distinct images to each tab. Not thread-safe.

    Every fifth image is the next one that was drawn for scoring. The others follow `rejected`,
    then `ranking`, then the catalog's random order.

    Attributes:
        ranking: The most informative training images, best first.
        rejected: An ordered set of the images whose suggestion was excluded in the grid.
        unreadable: The images that cannot be decoded.
    """

    def __init__(self, store: LabelStore, state: SavedState) -> None:
        self.ranking: Sequence[str] = ()
        self.rejected: dict[str, None] = {}
        self.unreadable: set[str] = set()
        self._store = store
        self._state = state
        self._leases: dict[str, _Lease] = {}
        self._start_indices: dict[bool, int] = {}  # of the first open image, by `is_scored`
        self._start_version: object = None

    def refresh_lease(self, tab: str) -> list[str]:
        """Drop the finished images from the lease of `tab`, refill it, and return its images."""
        now = time.monotonic()
        self._leases = {
            name: _Lease(list(filter(self.list_open_questions, lease.images)), lease.expiry_time)
            for name, lease in self._leases.items()
            if name == tab or lease.expiry_time > now
        }
        images = self._leases[tab].images if tab in self._leases else []
        self._leases[tab] = _Lease(images, now + LEASE_SECONDS)
        while len(images) < LEASE_LENGTH and (image := self._select_image()):
            images.append(image)
        # The last images may be leased to a tab that was closed.
        return images or self.list_leased_images()[:LEASE_LENGTH]

    def list_leased_images(self) -> list[str]:
        """Return the images of all leases, those of the latest active tab first."""
        leases = sorted(self._leases.values(), key=lambda lease: -lease.expiry_time)
        return [image for lease in leases for image in lease.images]

    def list_open_questions(self, image: str) -> list[str]:
        """Return the questions about `image` that are neither labeled nor skipped."""
        if image in self.unreadable:
            return []
        return [
            question
            for question in self._state.questions
            if (key := (image, fold_question(question))) not in self._store.labels
            and (*key, "") not in self._state.dismissed
        ]

    def iter_open_images(self, *, is_scored: bool) -> Iterator[str]:
        """Iterate over the scored or the training images with an open question, in queue order."""
        is_open = partial(self._is_open, is_scored=is_scored)
        names = self._store.catalog.names
        version = self._state.questions, len(self._state.dismissed), self._store.removal_revision
        if version != self._start_version:  # an earlier image may be open again
            self._start_version, self._start_indices = version, {}
        start = self._start_indices.get(is_scored, 0)
        while start < len(names) and not is_open(names[start]):
            start += 1
        self._start_indices[is_scored] = start
        preferred = () if is_scored else chain(self.rejected, self.ranking)
        return filter(is_open, chain(preferred, islice(names, start, None)))

    def _is_open(self, image: str, *, is_scored: bool) -> bool:
        return self._store.is_scored(image) == is_scored and bool(self.list_open_questions(image))

    def _select_image(self) -> str | None:
        leased = set(self.list_leased_images())
        is_scored_due = self._is_scored_due(leased)
        candidates = chain(
            self.iter_open_images(is_scored=is_scored_due),
            self.iter_open_images(is_scored=not is_scored_due),
        )
        return next((image for image in candidates if image not in leased), None)

    def _is_scored_due(self, leased: set[str]) -> bool:
        """Return whether less than a fifth of the labeled and the leased questions is scored."""
        questions = list(map(fold_question, self._state.questions))
        counts = {
            split: sum(self._store.split_counts[question, split] for question in questions)
            for split in ("train", "val")
        }
        for image in leased:
            split = "val" if self._store.is_scored(image) else "train"
            counts[split] += len(self.list_open_questions(image))
        next_count = counts["val"] + len(questions)
        is_below_limit = next_count <= MAX_SCORED_IMAGES * len(questions)
        return is_below_limit and TRAIN_PER_SCORED * next_count <= counts["train"]
