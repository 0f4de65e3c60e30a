import json

import pytest

from tests.support.tables import SINGLE_ROW_ANSWERS, read_content, read_json_content
from vqaflow.pipeline.errors import PipelineError

RECORD = {"image": "a", "question": "b", "answer": "c"}
DOCUMENTS = {
    "array": [RECORD],
    "single record": RECORD,
    "nested array": {"version": "1", "data": [RECORD]},
    "keyed by id": {"q7": RECORD},
    "indexed columns": {name: {"0": cell} for name, cell in RECORD.items()},
    "list columns": {name: [cell] for name, cell in RECORD.items()},
    "nan and unused object": [RECORD | {"answer2": float("nan"), "meta": {"answer": "x"}}],
}


@pytest.mark.parametrize("structure", DOCUMENTS)
def test_json_reader_accepts_each_structure(structure):
    assert read_json_content(DOCUMENTS[structure]) == SINGLE_ROW_ANSWERS


def test_json_reader_accepts_concatenated_objects():
    assert read_content(f"{json.dumps(RECORD)}\n" * 2, "t.json") == {("a", "b"): ["c", "c"]}


def test_json_reader_rejects_truncated_array():
    with pytest.raises(PipelineError, match="not a table in JSON"):
        read_content(json.dumps([RECORD, RECORD])[:-1], "t.json")


def test_json_reader_rejects_several_record_lists():
    with pytest.raises(PipelineError, match=r"several lists \(train, val\)"):
        read_json_content({"train": [RECORD], "val": [RECORD]})
