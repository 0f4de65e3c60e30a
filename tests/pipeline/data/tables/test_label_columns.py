from pathlib import Path

import pytest

from tests.support.custom_data import write_parquet
from tests.support.edge_case_datasets import write_case
from tests.support.tables import read_records
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.errors import PipelineError

NAMES = "ann bob cy dee eve fay gus hal ida jo".split()


def make_records(**columns):
    """Return a row about its own image for each value of the `columns`."""
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return [
        {"image": f"{index}.png", "question": "q", "answer": "a"} | row
        for index, row in enumerate(rows)
    ]


def test_read_table_reads_patient_column():
    table = read_table(write_case("patient-groups") / "labels.csv")
    assert [entry.group for entry in table.entries] == [f"p{row // 5}" for row in range(120)]
    assert table.columns == ["image", "question", "answer", "patient_id"]


def test_read_table_reads_split_column():
    table = read_table(write_case("split-column") / "labels.csv")
    assert [entry.split for entry in table.entries] == ["train"] * 20 + ["test"] * 10


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"PatientID": [1, 1]}, "PatientID"),
        ({"study_id": [1, 2], "subject_id": [3, 4]}, "subject_id"),
        ({"subject": NAMES}, "subject"),
        ({"scene": [1, 2, 3, 4, 5]}, "scene"),
        ({"subject": ["math", "art"], "video": ["u", "v"]}, "video"),
        ({"patient_age": [30, 40]}, None),
        ({"scene": [{"objects": []}, {"objects": []}]}, None),
    ],
)
def test_select_group_column_prefers_widest_identifier(columns, expected):
    assert read_records(make_records(**columns)).group_column == expected


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"subject": ["math", "art"] * 5}, "only 2 values"),
        ({"group": [0, 1] * 5}, "only 2 values"),
        ({"study_id": ["trial 7"] * 3}, "one value"),
        ({"scene": NAMES, "answer": NAMES}, "are answers"),
        ({"subject": NAMES, "image": ["a.png", "b.png"] * 5}, "varies between the rows"),
    ],
)
def test_select_group_column_reports_rejected_candidate(columns, reason):
    name = next(iter(columns))
    table = read_records(make_records(**columns))
    assert {entry.group for entry in table.entries} == {None}
    assert reason in table.notes[0]
    assert f"--columns group={name}" in table.notes[0]
    assert read_records(make_records(**columns), group=name).group_column == name


def test_read_table_applies_group_override():
    records = make_records(patient=[7, 7.0, None], site=["x", "y", None])

    def read_groups(**overrides):
        return [entry.group for entry in read_records(records, **overrides).entries]

    assert read_groups() == ["7", "7", None]
    assert read_groups(group="patient+site") == ["7/x", "7/y", None]
    assert read_groups(group="") == [None] * 3


@pytest.mark.parametrize("role", ["group", "split", "choices"])
def test_read_table_rejects_override_without_column(role):
    with pytest.raises(PipelineError, match="it has no typo column"):
        read_records(make_records(patient=[1]), **{role: "typo"})


def test_select_split_column_normalizes_names():
    values = ["Training", "restval", "val2014", "dev", "PublicTest", "test-dev"]
    table = read_records(make_records(subset=["human"] * 6, Usage=values))
    expected = ["train", "train", "val", "val", "test", "test"]
    assert [entry.split for entry in table.entries] == expected


@pytest.mark.parametrize(
    "columns",
    [
        {"split": ["left", "right"]},
        {"split": ["train", ""]},
        {"split": ["train", "not_test"]},
        {"set": ["train", "extra"]},
    ],
)
def test_select_split_column_rejects_unknown_value(columns):
    with pytest.raises(PipelineError, match=r"not train, val or test.*--columns split=$"):
        read_records(make_records(**columns))
    assert read_records(make_records(**columns), split="").split_column is None


def test_select_split_column_ignores_column_of_other_meaning():
    assert read_records(make_records(set=["a", "b"], split=["", ""])).split_column is None


def test_read_table_reads_label_columns_of_parquet():
    records = make_records(patient=[1, 2], split=["train", "test"], choices=[["a", "b"]] * 2)
    entry = read_table(write_parquet(Path("table.parquet"), records)).entries[1]
    assert (entry.group, entry.split, entry.choices) == ("2", "test", ("a", "b"))
