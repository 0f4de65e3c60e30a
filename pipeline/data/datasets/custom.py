"""The `custom` data set: a user's images, with one table of questions or one table per split."""

import glob
import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from vqaflow.pipeline.data.datasets.label_examples import read_label_tables
from vqaflow.pipeline.data.datasets.table_dataset import TableDataset, TableSettings
from vqaflow.pipeline.data.labels.table import find_label_tables
from vqaflow.pipeline.data.tables.columns import parse_column_overrides
from vqaflow.pipeline.data.tables.discovery import find_tables
from vqaflow.pipeline.data.tables.table import Table, read_table
from vqaflow.pipeline.errors import PipelineError


def _resolve_table_path(path: Path, info: ValidationInfo) -> Path:
    """Make `path` absolute, relative to the working directory or else to --data-dir.

    A table file that is a symbolic link keeps its own name and directory.
    """
    path = Path(os.path.expanduser(path))
    data_directory = info.data.get("data_dir")
    if data_directory and not path.exists() and not glob.glob(str(path)):
        path = data_directory / path
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


TablePath = Annotated[Path, AfterValidator(_resolve_table_path)]


class CustomSettings(TableSettings, frozen=True):
    """Overrides for the automatic detection of tables and columns."""

    train_table: TablePath | None = Field(
        default=None, description="the train split's table: a file, a directory or a glob pattern"
    )
    val_table: TablePath | None = Field(default=None, description="the val split's table")
    test_table: TablePath | None = Field(default=None, description="the test split's table")
    columns: str | None = Field(
        default=None, description="column name overrides, such as image=img,answer=label"
    )

    @property
    def table_overrides(self) -> dict[str, Path]:
        """The table paths that are set explicitly, by split."""
        paths = {"train": self.train_table, "val": self.val_table, "test": self.test_table}
        return {split: path for split, path in paths.items() if path}

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, text: str | None) -> str | None:
        parse_column_overrides(text or "")
        return text


class Custom(TableDataset):
    """Reads the table files in --data-dir."""

    Settings = CustomSettings
    title = "a custom data set"

    def find_data_directory(self) -> Path:
        """Return --data-dir, or else the directory of the first table that a flag specifies."""
        directory = self.settings.data_dir
        table_paths = list(self.settings.table_overrides.values())
        if not directory and table_paths:
            directory = table_paths[0].parent
        if not directory or not directory.is_dir():
            cause = f"{directory} is not a directory" if directory else "it is not set"
            raise PipelineError(
                f"--dataset custom needs --data-dir, but {cause}. Set it to the directory that "
                "contains your images and a table with the columns image, question and answer."
            )
        return directory

    def read_tables(self) -> dict[str, list[Table]]:
        settings = self.settings
        column_overrides = parse_column_overrides(settings.columns or "")
        work_directory = self.locator.download_directory.parent
        is_training = settings.requires_training_data
        label_paths = find_label_tables(self.folder)
        self.label_tables = read_label_tables(label_paths)
        paths_by_split, self.unused_files = find_tables(
            self.folder,
            settings.table_overrides,
            column_overrides,
            work_directory,
            is_training,
            label_paths,
        )
        if label_paths:
            paths_by_split = {"train": []} | paths_by_split
        tables = {}
        for split in self.select_splits_to_read(paths_by_split):
            needs_answers = self.needs_answers(split) and not self.label_tables
            tables[split] = [
                read_table(
                    path, column_overrides, self.locator.hasher, require_answers=needs_answers
                )
                for path in paths_by_split[split]
            ]
        if "train" in tables:
            tables["train"] += self.label_tables
            if not tables["train"]:
                raise PipelineError(
                    f"{label_paths[0]} has no labels. Add some with `vqaflow label {self.folder}`."
                )
        return tables
