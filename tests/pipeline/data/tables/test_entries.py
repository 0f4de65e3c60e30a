import json
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.support.edge_case_datasets import ROWS, write_case
from tests.support.tables import read_json_content, read_records, read_text_table
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.errors import PipelineError


def test_read_table_reads_prompt_and_completion():
    entries = read_table(write_case("prompt-completion") / "chats.jsonl").entries
    assert [(entry.image, entry.question, *entry.answers) for entry in entries] == ROWS


def test_read_table_compares_json_numbers_by_value():
    paths = write_case("mixed-number-types").glob("*.jsonl")
    assert {entry.answers for path in paths for entry in read_table(path).entries} == {("1",)}
    line = '{"image": "a", "question": "b", "answer": [2.50, 1e2, -0.0, 1e999, "1.0"]}'
    [entry] = read_text_table(line, "table.jsonl").entries
    assert entry.answers == ("2.5", "100", "0", "1e999", "1.0")


@pytest.mark.parametrize("wrap", [lambda label: [label], lambda label: {"feature": label}])
def test_read_table_names_listed_class_labels(wrap):
    features = {"answers": wrap({"names": ["no", "yes"], "_type": "ClassLabel"})}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"image": ["a", "b"], "question": ["q", "q"], "answers": [[1, 0], [-1]]}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), "table.parquet")
    entries = read_table(Path("table.parquet")).entries
    assert [entry.answers for entry in entries] == [("yes", "no"), ()]


def test_read_table_keeps_blank_answers_as_unlabeled_entries():
    row = {"image": "a", "question": "b"}
    table = read_records([row, *(row | {"answer": cell} for cell in (" ", None, [], "c"))])
    assert [entry.answers for entry in table.entries] == [(), (), (), (), ("c",)]


def test_read_table_rejects_row_without_answer_cell():
    with pytest.raises(PipelineError, match="row 3: it has no answer, and fewer cells"):
        read_text_table("image,question,answer\na,b,c\nd,e")


def test_read_table_flattens_label_studio_export():
    annotations = [
        {"result": [{"from_name": "answer", "value": value}], "was_cancelled": is_canceled}
        for value, is_canceled in (
            ({"choices": ["red"]}, False),
            ({"text": ["pink"]}, False),
            ({"text": ["blue"]}, True),
        )
    ]
    task = {"id": 4, "data": {"image": "a", "question": "b"}, "annotations": annotations}
    assert read_json_content([task]) == {("a", "b"): ["red", "pink"]}
