"""Readers must return a result or raise a user-facing error for randomly mutated files.

Set VQAFLOW_FUZZ_SECONDS to fuzz each reader for longer.
"""

import base64
import json
import os
import random
import time
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.support.custom_data import make_conversation, read_answers, read_examples, write_parquet
from tests.support.feature_files import write_layout
from tests.support.images import IMAGE_VARIANTS, encode_heic
from tests.support.shapes import HEADER
from tests.support.tables import ROWS, make_csv_text, write_workbook
from tests.support.toy_vqa import make_annotation
from vqaflow.extract.errors import ExtractionError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.data.datasets.image_resolver import build_image_index
from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.data.formats.vqa_json import parse_annotations, parse_questions
from vqaflow.pipeline.data.text.glove import read_vectors
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.accuracy import compute_accuracies, summarize_accuracy
from vqaflow.pipeline.evaluation.external.prediction_file import read_prediction_file
from vqaflow.pipeline.features.external_formats import read_entries
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.containers import ZipContainer

MIN_ROUNDS = 150
FUZZ_SECONDS = float(os.environ.get("VQAFLOW_FUZZ_SECONDS", 0))
SPECIAL_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;[]{}\\-=.0\xff"),
    *(b"null", b"true", b"nan", b"1e999", b"9" * 30, b"\\u0000", b"\\ud800", b"[" * 2000, b"[]"),
    *(b"\xef\xbb\xbf", b"\xff\xff\xff\xff", b"../", "²".encode()),
]


def mutate_bytes(content, rng):
    """Return `content` with one to three random insertions, deletions or replacements."""
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        # Favor both ends of the file, where headers and indexes are.
        margin = rng.randint(0, min(len(data), 300))
        offset = rng.choice([margin, len(data) - margin, rng.randint(0, len(data))])
        length = rng.randint(0, 8)
        source_offset = rng.randint(0, len(data))
        copied_bytes = data[source_offset : source_offset + 40]
        replacement = rng.choice(
            [rng.choice(SPECIAL_TOKENS), rng.randbytes(length), copied_bytes, b""]
        )
        data[offset : offset + rng.choice([0, length, len(replacement)])] = replacement
    return bytes(data)


def mutate_zip_member(content, rng):
    """Mutate one member but keep its checksum valid, so that the member's parser is reached."""
    buffer = BytesIO()
    with zipfile.ZipFile(BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
        mutated_name = rng.choice(source.namelist())
        for name in source.namelist():
            member = source.read(name)
            target.writestr(name, mutate_bytes(member, rng) if name == mutated_name else member)
    return buffer.getvalue()


def make_json_factory(value):
    return lambda: [json.dumps(value).encode()]


def make_npz_files():
    return [
        next(write_layout(layout, ["5.jpg"]).iterdir()).read_bytes()
        for layout in ("bua", "openvqa")
    ]


def make_tsv_files():
    return [write_layout(layout, ["5.jpg"]).read_bytes() for layout in ("original", "lxmert")]


def make_json_tables():
    record = {"id": 1, "image": "a", "question": "b", "answers": [{"answer": "c"}]}
    columns = {name: {"0": "a", "1": "b"} for name in HEADER}
    tables = (
        [record, record],
        {"data": [record]},
        columns,
        [make_conversation("a", ("b", "c"), ("d", "e"))],
    )
    return [json.dumps(table).encode() for table in tables]


def make_parquet_files():
    image = {"bytes": b"content", "path": "a.png"}
    rows = [
        {"image": image, "question": "b", "answers": ["c"], "question_id": id_} for id_ in (1, 2)
    ]
    return [write_parquet(Path("valid.parquet"), rows, compression="none").read_bytes()]


def make_option_tables():
    return [
        b"image,question,A,B,C,answer,patient_id,split\na,b,x,y,z,B,1,train\nc,d,1,2,,A,2,test\n",
        b"""image,question,choices,answer\na,b,"['x', 'y']",0\nc,d,"{'A': 1, 'B': 2}",1\n""",
        b"image,question,options,answer\na,b,(A) x (B) y,(B)\nc,d,A. x|B. y,A. x\n",
        b'image,question,answer\na,"Which?\nA. x\nB. y\nAnswer with the letter.",B\n',
    ]


def make_chat_files():
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BASE64_IMAGE}"}}
    prompt = [{"role": "user", "content": [image, {"type": "text", "text": "b"}]}]
    completion = [{"role": "assistant", "content": "c"}]
    result = {"from_name": "answer", "value": {"choices": ["c"]}}
    records = (
        {"messages": prompt + completion},
        {"prompt": prompt, "completion": completion},
        {"data": {"image": "a", "question": "b"}, "annotations": [{"result": [result]}]},
        {"image": "a", "question": "b", "choices": {"A": 1.0, "B": 2e3}, "answer": "B", "scene": 1},
    )
    return [json.dumps(record).encode() for record in records]


def read_embedded_images(path):
    index = build_image_index(
        [example.image for example in read_examples(path) if example.image.member]
    )
    return list(map(index.make_reader(), range(len(index.names))))


def read_features(path):
    return [entry.read_row() for entry in read_entries(path)]


def read_zip(path):
    archive = ZipContainer(path)
    return [archive.read(name) for name in archive.members], archive.verify()


def score_annotations(path):
    annotations = parse_annotations(path.read_bytes(), "annotations")
    annotations.save(Path("saved.h5"))
    return summarize_accuracy(
        annotations, compute_accuracies(annotations, ["a"] * len(annotations.majority), "2021")
    )


def save_questions(path):
    parse_questions(path.read_bytes(), "questions", str).save(Path("saved.h5"))


BASE64_IMAGE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(50))).decode()
UNQUOTED_TSV = b"""image\tquestion\tanswer\na\t"b" c\t['d', 1]\ne\tf\t[{'answer': 'g'}]\n"""
CONFIG = b"""dataset = "vqa2"
epochs = 3
rate_schedule = [1, 0.5]
work_dir = "~/w"
detector_weights = "file"
[mlin]
regions = "adaptive"
"""
# By file name: a function that returns valid contents, and the reader to fuzz.
TARGETS = {
    "table.csv": (
        lambda: [make_csv_text().encode(), make_csv_text(";").encode()],
        read_answers,
    ),
    "table.jsonl": (
        make_json_factory(dict(zip(HEADER, ["a", "b", ["c", 1.0]], strict=True))),
        read_answers,
    ),
    "table.xlsx": (
        lambda: [write_workbook([HEADER, *ROWS, ["a", "b", 7]]).read_bytes()],
        read_answers,
    ),
    "table.tsv": (lambda: [make_csv_text("\t").encode(), UNQUOTED_TSV], read_answers),
    "table.json": (make_json_tables, read_answers),
    "table.parquet": (make_parquet_files, read_embedded_images),
    "options.csv": (make_option_tables, read_answers),
    "headerless.txt": (lambda: [b"a1|Why?|c\nd2|How?|e\n", b"Why?,a.png,d"], read_answers),
    "positions.csv": (
        lambda: [b"1,a,b,c\n2,d,e,f\n"],
        lambda path: read_answers(path, image="2", question="3", answer="4"),
    ),
    "base64.tsv": (
        lambda: [f"image\tquestion\tanswer\n{BASE64_IMAGE}\tb\tc\n".encode()],
        read_embedded_images,
    ),
    "chats.jsonl": (make_chat_files, read_embedded_images),
    "photo.heic": (lambda: [encode_heic()], lambda path: decode_image(path.read_bytes())),
    "features.tsv": (make_tsv_files, read_features),
    "features.npz": (make_npz_files, read_features),
    "files.zip": (make_npz_files, read_zip),
    "annotations.json": (
        make_json_factory({"annotations": [make_annotation(1, ["a", "b"])]}),
        score_annotations,
    ),
    "questions.json": (
        make_json_factory({"questions": [{"question_id": 1, "image_id": 2, "question": "Why?"}]}),
        save_questions,
    ),
    "predictions.json": (
        make_json_factory([{"question_id": 1, "answer": "a"}]),
        lambda path: read_prediction_file(path, {}),
    ),
    "answers.json": (make_json_factory([{"a": 0, "b": 1}, {"0": "a"}]), read_answer_list),
    "answers.csv": (lambda: [b'a,0\n"b,c",1\n'], read_answer_list),
    "glove.txt": (
        lambda: [b"2 3\na 1 2 3\nb c 4 5 6\nb 7 8 9\n"],
        lambda path: read_vectors(path, ["a", "b"]),
    ),
    "run.toml": (lambda: [CONFIG], lambda path: resolve_settings({}, path)),
    "photo.jpg": (
        lambda: list(IMAGE_VARIANTS.values()),
        lambda path: decode_image(path.read_bytes()),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_reader_raises_only_user_errors_on_mutated_file(name):
    make_valid_contents, read = TARGETS[name]
    rng = random.Random(name)
    path = Path(name)
    valid_contents = make_valid_contents()
    for content in valid_contents:
        path.write_bytes(content)
        read(path)

    round_count = 0
    error_count = 0
    deadline = time.monotonic() + FUZZ_SECONDS
    while round_count < MIN_ROUNDS or time.monotonic() < deadline:
        round_count += 1
        content = rng.choice(valid_contents)
        if content.startswith(b"PK") and rng.random() < 0.5:
            path.write_bytes(mutate_zip_member(content, rng))
        else:
            path.write_bytes(mutate_bytes(content, rng))
        try:
            read(path)
        except (PipelineError, ExtractionError):
            error_count += 1
    assert error_count > round_count / 20
    print(name, round_count, "rounds")
