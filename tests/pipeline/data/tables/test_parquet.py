import json

import pyarrow.parquet
import pytest

from tests.support.custom_data import read_answers, read_examples, write_parquet
from tests.support.tables import SINGLE_ROW_ANSWERS
from vqaflow.pipeline.data.datasets.examples import build_questions
from vqaflow.pipeline.data.tables import parquet
from vqaflow.pipeline.errors import PipelineError

RECORD = {"image": {"bytes": None, "path": "a"}, "question": "b"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [(["007", "None"], ["007", "None"]), ([{"answer": "c"}], ["c"]), (2, ["2"])],
)
def test_parquet_reader_converts_answers_to_text(value, expected):
    path = write_parquet("t.parquet", [RECORD | {"answer": value}])
    assert read_answers(path) == {("a", "b"): expected}


def test_parquet_reader_maps_class_labels_to_names():
    info = {"info": {"features": {"answer": {"names": ["x", "y", "c"]}}}}
    table = pyarrow.Table.from_pylist([RECORD | {"answer": 2}])
    table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    pyarrow.parquet.write_table(table, "t.parquet")
    assert read_answers("t.parquet") == SINGLE_ROW_ANSWERS


def test_parquet_reader_rejects_column_above_size_limit(monkeypatch):
    monkeypatch.setattr(parquet, "MAX_COLUMN_BYTES", 1000)
    path = write_parquet("t.parquet", [{"image": "a", "question": "b" * 600, "answer": "c"}] * 2)
    with pytest.raises(PipelineError, match="column question decompresses to more than 1,000 b"):
        read_answers(path)


def test_parquet_reader_identifies_embedded_images_by_content():
    images = [(b"1", "a.png"), (b"2", "a.png"), (b"1", "b.png"), (b"3", None)]
    records = [
        {"image": {"bytes": data, "path": name}, "question": str(index), "answer": "c"}
        for index, (data, name) in enumerate(images)
    ]
    names = build_questions(read_examples(write_parquet("t.parquet", records))).image_names
    assert names[0] == names[2] == "a.png"
    assert len(set(names)) == 3
