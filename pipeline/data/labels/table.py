"""A CSV file with one row per image and question, which several processes can change safely."""

import codecs
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from vqaflow.pipeline.data.labels.rows import (
    COLUMN_NAMES,
    Label,
    LabelKey,
    Record,
    encode_row,
    is_label_table,
    make_record,
    normalize_text,
    parse_record,
    read_records,
)
from vqaflow.pipeline.data.tables.listing import IGNORED_PREFIXES
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.files import write_durably
from vqaflow.pipeline.io.locks import acquire_lock

DEFAULT_FILE_NAME = "vqaflow-labels.csv"


def find_label_tables(directory: Path) -> list[Path]:
    """Return the sorted paths of the label tables directly in `directory`."""
    paths = directory.glob("*.[cC][sS][vV]")
    paths = (path for path in paths if not path.name.startswith(IGNORED_PREFIXES))
    return sorted(path for path in paths if path.is_file() and is_label_table(path))


class LabelTable:
    """The labels in the file at `path`, which the first label creates. Thread-safe.

    A change replaces the file atomically under a lock, so no reader and no crash sees a partial
    row. Each row is encoded once, and rows and columns that others have added are preserved.

    Attributes:
        labels: The rows by key, as of the last `refresh` or transaction. A blank answer is "".
        load_count: The number of times that `labels` was replaced with the file's content.

    Raises:
        PipelineError: `path` is not a .csv file, or it exists and is not a valid label table.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise PipelineError(f"{path}: a label table's name must end with .csv. Rename it.")
        self.path = path
        self.labels: Mapping[LabelKey, Label] = {}
        self.load_count = 0
        self._thread_lock = threading.RLock()
        self._content: bytes | None = None  # of the file; None if the rows in memory may differ
        self.refresh()

    def refresh(self) -> None:
        """Read the file again if another program has changed it."""
        with self._thread_lock:
            content = self.path.read_bytes() if self.path.exists() else b""
            if content != self._content:
                self._load(*read_records(self.path) if content else ((), {}))
                self._content = content

    def save(self, label: Label) -> None:
        """Add `label`, or replace the row with its key. It is on disk when this returns."""
        with self.open_transaction():
            self.put(label)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Lock and refresh the table, and commit the block's `put` and `remove` calls together.

        If the block or the write raises, the file is unchanged, and `refresh` restores `labels`.
        """
        target = self.path.resolve()  # a symbolic link is kept
        with self._thread_lock, acquire_lock(target, quiet=True):
            self.refresh()
            yield
            if self._content is None:
                header = codecs.BOM_UTF8 + encode_row(self._column_names)  # Excel needs the BOM
                content = b"".join([header, *self._encoded_rows.values()])
                write_durably(target, content)
                self._content = content

    def put(self, label: Label) -> None:
        """Within `open_transaction`, add or replace a row. Repeating a call changes nothing.

        Raises:
            PipelineError: The question or the answer is blank, too long or not UTF-8.
        """
        label = label._replace(
            question=normalize_text(label.question, "question"),
            answer=normalize_text(label.answer, "answer"),
            suggestion=label.suggestion.strip() and normalize_text(label.suggestion, "suggestion"),
        )
        if self._labels.get(label.key) != label:
            self._content = None
            self._store(label, self._records.get(label.key, {}) | make_record(label))

    def remove(self, key: LabelKey) -> None:
        """Within `open_transaction`, remove the row with `key` if there is one."""
        if key in self._labels:
            self._content = None
            del self._labels[key], self._records[key], self._encoded_rows[key]

    def _load(self, column_names: Sequence[str], records: Mapping[int, Record]) -> None:
        self._content = None
        self._column_names = list(dict.fromkeys([*column_names, *COLUMN_NAMES]))
        self._labels: dict[LabelKey, Label] = {}
        self._records: dict[LabelKey, Record] = {}
        self._encoded_rows: dict[LabelKey, bytes] = {}
        for row_number, record in records.items():
            label = parse_record(record)
            if self._labels.get(label.key, label).answer != label.answer:
                raise PipelineError(
                    f"{self.path}, row {row_number}: an earlier row has another answer to this "
                    f"question about {label.image}. Remove one of the rows."
                )
            self._store(label, record)
        self.labels = self._labels
        self.load_count += 1

    def _store(self, label: Label, record: Record) -> None:
        key = label.key
        self._labels[key] = label
        self._records[key] = record
        self._encoded_rows[key] = encode_row(record.get(name, "") for name in self._column_names)
