"""End-to-end runs on custom tables in each file format, and with custom question ids."""

import json
import shutil
from pathlib import Path

import h5py
import pytest

from tests.support.custom_data import (
    LATEST,
    make_conversation,
    read_latest_json,
    read_split_questions,
    run_custom,
    write_parquet,
)
from tests.support.running import WEIGHTLESS_FLAGS
from tests.support.shapes import HEADER, write_csv, write_shape_images
from vqaflow.extract.image.base import ImageEncoder
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.compare import compare_runs

WEIGHTLESS_DETECTOR = WEIGHTLESS_FLAGS["detector"]


def write_each_format(image_count):
    """Write the same questions in five formats, and return the names of their directories."""
    rows = write_shape_images(Path("csv"), image_count)
    first_image = rows[0][0]
    rows += [[first_image, f"Is it {width} cm wide?", "no"] for width in range(3)]
    for directory in ("array", "chat", "imagefolder"):
        shutil.copytree("csv", directory)
    write_csv("csv/t.csv", rows)

    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    Path("array/t.json").write_text(json.dumps(records))

    conversations = [make_conversation(image, pair) for image, *pair in rows]
    Path("chat/t.json").write_text(json.dumps(conversations))

    metadata = [
        {"file_name": Path(image).name, "question": question, "answers": [answer]}
        for image, question, answer in rows
    ]
    Path("imagefolder/photos/metadata.jsonl").write_text("\n".join(map(json.dumps, metadata)))

    for record in records:
        record["image"] = {"bytes": Path("csv", record["image"]).read_bytes()}
    write_parquet("hub/data/train-00000-of-00002.parquet", records[:9], row_group_size=4)
    write_parquet("hub/data/train-00001-of-00002.parquet", records[9:])
    return ["hub", "csv", "array", "chat", "imagefolder"]


def test_table_formats_reuse_features_and_give_equal_results(monkeypatch):
    encoded_images = []
    encode_batch = ImageEncoder.encode_batch

    def record_batch(encoder, images):
        encoded_images.extend(images)
        return encode_batch(encoder, images)

    monkeypatch.setattr(ImageEncoder, "encode_batch", record_batch)

    results = []
    for directory in write_each_format(image_count=8):
        run_custom("ScoreModel", directory, detector=WEIGHTLESS_DETECTOR)
        assert len(encoded_images) == 8
        with h5py.File(LATEST / "model.h5") as file:
            weights = [dataset[()].tobytes() for dataset in file["weights"].values()]
        results.append((read_latest_json("predictions.json"), weights))
    assert results == [results[0]] * 5


def test_custom_ids_reach_predictions_and_do_not_make_runs_comparable(edge_case_directory, capsys):
    run_custom("ScoreModel", edge_case_directory / "own-ids", detector=WEIGHTLESS_DETECTOR)
    first_run = LATEST.resolve()
    ids = [row["question_id"] for row in read_latest_json("predictions.json")]
    image_names = read_split_questions(edge_case_directory / "own-ids")["val"].image_names
    assert ids == [f"q{9000 + int(Path(name).stem)}" for name in image_names]
    assert ids[0] in (LATEST / "predictions.csv").read_text()

    # The second run has the same ids and images, but different questions.
    shutil.copytree(edge_case_directory / "own-ids", "mine")
    table_path = Path("mine/t.csv")
    table_path.write_text(table_path.read_text().replace("What colour", "How large"))
    run_custom("ScoreModel", detector=WEIGHTLESS_DETECTOR)
    with pytest.raises(PipelineError, match="different questions"):
        compare_runs(first_run, LATEST)
    assert compare_runs(first_run, first_run).points == 0

    # The trained model also reports the part of a question beyond its 256 tokens.
    question = "ball " * 256 + "or not?"
    flags = ["--json", "--detector", WEIGHTLESS_DETECTOR]
    main(["ask", str(LATEST / "model.h5"), "mine/0.png", question, *flags])
    stdout, stderr = capsys.readouterr()
    assert '"unread": "or not?"' in stdout
    assert "before: or not?" in stderr
