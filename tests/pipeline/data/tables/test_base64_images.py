import base64
import json
import random
from pathlib import Path

import pytest

from tests.support.custom_data import write_parquet
from tests.support.edge_case_datasets import ROWS, encode_image, render_disc, write_case
from tests.support.shapes import HEADER, write_csv
from tests.support.tables import read_records, read_text_table
from vqaflow.pipeline.data.tables.readers import has_question_header
from vqaflow.pipeline.data.tables.table import build_table, read_table
from vqaflow.pipeline.data.tables.table_images import TableImages
from vqaflow.pipeline.errors import PipelineError

LARGE_IMAGE = b"\xff\xd8\xff\xe0" + random.Random(0).randbytes(300_000)
LARGE_TEXT = base64.b64encode(LARGE_IMAGE).decode()


def read_images(table):
    container = TableImages(table.path)
    return [container.read(entry.image.member, 10**6) for entry in table.entries]


@pytest.mark.parametrize("name", ["base64-column/labels.tsv", "image-url-parts/chats.jsonl"])
def test_read_table_decodes_base64_images(name):
    write_case(Path(name).parent.name)
    table = read_table(Path(name))
    expected = [base64.b64decode(encode_image(render_disc(index))) for index in range(len(ROWS))]
    assert read_images(table) == expected
    assert [entry.answers for entry in table.entries] == [(color,) for *_, color in ROWS]


@pytest.mark.parametrize(
    "cell",
    [
        LARGE_TEXT,
        f"data:image/jpeg;base64,{LARGE_TEXT}",
        base64.encodebytes(LARGE_IMAGE).decode(),
        base64.urlsafe_b64encode(LARGE_IMAGE).decode().rstrip("="),
    ],
    ids=["plain", "data URL", "wrapped", "URL-safe"],
)
def test_read_table_reads_image_longer_than_row_limit(cell):
    record = dict(zip(HEADER, [cell, "b", "c"], strict=True))
    Path("table.jsonl").write_text(json.dumps(record).replace("/", "\\/"))
    csv_path = write_csv(Path("table.csv"), [list(record.values())])
    for path in (Path("table.jsonl"), csv_path, write_parquet(Path("table.parquet"), [record])):
        assert has_question_header(path, {})
        assert read_images(read_table(path)) == [LARGE_IMAGE]


def test_table_images_reads_overridden_column():
    table = read_text_table(f"scan,ask,answer\n{LARGE_TEXT},b,c", image="scan", question="ask")
    assert read_images(table) == [LARGE_IMAGE]


def test_table_images_rejects_changed_table():
    table = read_text_table(f"image,question,answer\n{LARGE_TEXT},b,c")
    table.path.write_text("image,question,answer\na,b,c")
    with pytest.raises(PipelineError, match="no longer contains"):
        read_images(table)


def test_read_table_limits_text_beside_image():
    with pytest.raises(PipelineError, match="row 2, is longer than 100,000"):
        read_text_table(f"image,question,answer\n{LARGE_TEXT},{'b ' * 60_000},c")


def test_read_table_rejects_invalid_base64():
    with pytest.raises(PipelineError, match="row 1: the image is not valid base64"):
        read_records([{"image": "data:image/png;base64,a$b", "question": "b", "answer": "c"}])


def test_build_table_rejects_base64_with_next_step():
    with pytest.raises(PipelineError, match="read only from a table file"):
        build_table("rows", [{"image": LARGE_TEXT, "question": "b"}], {}, require_answers=False)


@pytest.mark.parametrize("name", ["https://example.com/a.png", f"/9j/{'a' * 60}.png"])
def test_read_table_keeps_urls_and_paths(name):
    part = {"type": "image_url", "image_url": {"url": name}}
    prompt = [{"role": "user", "content": [part, {"type": "text", "text": "b"}]}]
    [entry] = read_records([{"prompt": prompt, "answer": "c"}]).entries
    assert (entry.image, entry.question, entry.answers) == (name, "b", ("c",))
