"""All labels of the directory, with the counts that the page needs after every key."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.labels.readiness import MIN_SCORED_IMAGES, MIN_TRAIN_IMAGES
from vqaflow.pipeline.data.labels.rows import Label, LabelKey, make_label_key
from vqaflow.pipeline.data.labels.table import LabelTable
from vqaflow.pipeline.data.question_text import fold_question
from vqaflow.pipeline.labeling.catalog import ImageCatalog
from vqaflow.pipeline.labeling.existing import ExistingLabels


class LabelChange(NamedTuple):
    """A request to set or remove a row of the label table."""

    image: str
    question: str
    answer: str  # "" removes the row
    suggestion: str = ""
    expected_answer: str = ""  # the row's answer as the page last saw it; "" for no row


class LabelStore:
    """The label table's rows, and below them those of the user's other tables. Not thread-safe.

    Attributes:
        labels: The answered rows of both.
        image_label_counts: For "train" and "val", the number of labels of each labeled image.
        split_counts: The number of labels for each folded question and split.
        revision: Increases with every changed label.
        removal_revision: The last `revision` at which a label may have been removed.
    """

    def __init__(self, table: LabelTable, catalog: ImageCatalog, existing: ExistingLabels) -> None:
        self.table = table
        self.catalog = catalog
        self.revision = self.removal_revision = 0
        self._existing = {label.key: label for label in existing.labels if label.answer}
        self._reserved_names = {label.image for label in existing.labels if label.split == "val"}
        if not existing.has_scored_table:
            self._reserved_names |= catalog.drawn_names
        self._build_index()

    def refresh(self) -> None:
        """Load the changes that other programs have made to the label table."""
        self.table.refresh()
        if self.table.load_count != self._load_count:
            self._build_index()

    def apply(self, changes: Sequence[LabelChange]) -> list[LabelChange]:
        """Write `changes` to disk together, and return those that conflict and were not written.

        A change conflicts if its row has neither its `expected_answer` nor its `answer`, as after
        a label in another tab. A repeated request therefore changes nothing.
        """
        conflicts = []
        with self.table.open_transaction():
            self.refresh()
            for change in changes:
                key = make_label_key(change.image, change.question)
                stored_answer = self.get_stored_label(key).answer
                if fold_case(stored_answer) == fold_case(change.expected_answer):
                    self._write_change(key, change)
                elif fold_case(stored_answer) != fold_case(change.answer):
                    conflicts.append(change)
        for change in changes:
            self._update_index(make_label_key(change.image, change.question))
        return conflicts

    def get_stored_label(self, key: LabelKey) -> Label:
        """Return the label table's row, or a label with a blank answer."""
        return self.table.labels.get(key) or Label(*key, answer="")

    def is_scored(self, image: str) -> bool:
        """Return whether `image` is in the val split, or will be once it is labeled."""
        if image in self.image_label_counts["val"]:
            return True
        return image in self._reserved_names and image not in self.image_label_counts["train"]

    def get_answer_counts(self, question: str) -> Counter[str]:
        """Return the number of labels with each answer to `question`, in order of first use."""
        return +self._answer_counts[fold_question(question)]

    def count_missing_images(self) -> int:
        """Return how many more images need a label before the first training.

        In a small directory, no more images are required than a split can have.
        """
        train_count = len(self.image_label_counts["train"])
        scored_count = len(self.image_label_counts["val"])
        reserved_count = len(self._reserved_names)
        train_minimum = min(MIN_TRAIN_IMAGES, len(self.catalog.names) - reserved_count)
        scored_minimum = min(MIN_SCORED_IMAGES, reserved_count)
        return max(0, train_minimum - train_count) + max(0, scored_minimum - scored_count)

    def _write_change(self, key: LabelKey, change: LabelChange) -> None:
        if not change.answer:
            self.table.remove(key)
            return
        split = "val" if self.is_scored(change.image) else "train"
        self.table.put(Label(*change[:4], split=split))

    def _build_index(self) -> None:
        self._load_count = self.table.load_count
        self.removal_revision = self.revision = self.revision + 1
        self.labels: dict[LabelKey, Label] = {}
        self.image_label_counts = {"train": Counter[str](), "val": Counter[str]()}
        self.split_counts = Counter[tuple[str, str]]()
        self._answer_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for key in {**self._existing, **self.table.labels}:
            self._update_index(key)

    def _update_index(self, key: LabelKey) -> None:
        label = self.get_stored_label(key)
        existing_label = self._existing.get(key)
        if existing_label:  # an answer that replaces it stays in its split
            label = label._replace(split=existing_label.split) if label.answer else existing_label
        if previous := self.labels.pop(key, None):
            self._count_label(key, previous, -1)
        self.revision += 1
        if label.answer:
            self.labels[key] = label
            self._count_label(key, label, 1)
        else:
            self.removal_revision = self.revision

    def _count_label(self, key: LabelKey, label: Label, increment: int) -> None:
        image, question = key
        self._answer_counts[question][label.answer] += increment
        self.split_counts[question, label.split] += increment
        image_counts = self.image_label_counts[label.split]
        image_counts[image] += increment
        if not image_counts[image]:
            del image_counts[image]
