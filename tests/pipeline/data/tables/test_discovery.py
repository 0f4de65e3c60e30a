from pathlib import Path

import pytest

from tests.support.edge_case_datasets import write_case
from vqaflow.pipeline.data.tables.discovery import find_tables, infer_split
from vqaflow.pipeline.data.tables.table import read_table


def count_labeled_rows(directory):
    paths_by_split, _ = find_tables(directory, {}, {}, directory / "work")
    return {
        split: sum(bool(entry.answers) for entry in read_table(path).entries)
        for split, [path] in paths_by_split.items()
    }


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("headerless-table", {"train": 20, "val": 10}),
        ("compound-split-names", {"train": 20, "test": 10}),
        ("validate-split", {"train": 19, "val": 10}),
    ],
)
def test_find_tables_reads_published_layout(case, expected):
    assert count_labeled_rows(write_case(case)) == expected


def test_find_tables_prefers_tables_with_header():
    directory = write_case("compound-split-names")
    (directory / "all_pairs.txt").write_text("1.png|Why?|a\n")
    (directory / "val_pairs.txt").write_text("1.png|Why?|a\n")
    assert count_labeled_rows(directory) == {"train": 20, "val": 1, "test": 10}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, "train") for name in ("trainingset", "TRAINDATA", "vqatrain")],
        *[(name, "val") for name in ("devset", "validate", "minival2014")],
        *[(name, None) for name in ("latest", "values", "contest", "device", "constraints")],
    ],
)
def test_infer_split_matches_only_known_compounds(name, expected):
    assert infer_split(Path(f"{name}.csv")) == expected
