import shutil
from pathlib import Path

import pytest

from tests.support.running import run_stage
from tests.support.tdiuc import make_expected_images, make_tdiuc_annotation, write_tdiuc
from tests.support.toy_benchmarks import open_dataset, read_images, score_predictions
from tests.support.toy_vqa import write_checksums
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings

SCORING_CASES = [  # question type, answer, prediction
    ("color", "red", "red"),
    ("color", "red", "red"),
    ("color", "red", "red"),
    ("color", "blue", "red"),
    ("counting", "two", "2"),  # answers are not normalized
    ("counting", "two", "two"),
    ("counting", "nine", "nine"),
    ("counting", "ten", "two"),
]


def assert_indexed_images_match():
    for split in ("train", "val"):
        [path] = Path("work/images").glob(f"*-{split}-*.h5")
        assert read_images(ImageIndex.load(path)) == make_expected_images(f"{split}2014")


def test_tdiuc_downloads_images_from_all_three_sources(server):
    write_tdiuc(server.root)
    checksum_path = write_checksums(server.root)
    run_stage("DownloadImages", dataset="tdiuc", mirror=server.url, checksums=checksum_path)
    assert_indexed_images_match()


def test_tdiuc_reads_images_from_extracted_directories(server):
    write_tdiuc(server.root)
    for path in server.root.glob("*.zip"):
        shutil.unpack_archive(path, "data" if path.stem == "TDIUC" else "data/a/b/c")
    flags = {"dataset": "tdiuc", "data_dir": "data", "mirror": server.url}
    run_stage("DownloadImages", **flags)
    assert_indexed_images_match()
    assert server.requests == []

    Path("data/a/b/c/VG_100K/11.jpg").unlink()
    with pytest.raises(PipelineError, match=r"90000011\.jpg: it is not in .*VG_100K_2"):
        run_stage("DownloadImages", **flags)


def test_tdiuc_defaults_match_the_paper():
    [settings] = resolve_settings({"dataset": "tdiuc"})
    assert (settings.detector.detector, settings.detector.regions) == ("bottom-up", 36)


def test_tdiuc_rejects_the_visual_genome_split():
    with pytest.raises(PipelineError, match="tdiuc has no split vg"):
        open_dataset(dataset="tdiuc", train_splits="train+vg")


@pytest.mark.parametrize(
    ("answer_key", "overall", "counting", "means"),
    [
        # color: 3/4, and by answer (1 + 0) / 2. counting: 2/4, and by answer (1/2 + 1 + 0) / 3.
        (None, 62.5, 50, [62.5, 2 / (1 / 75 + 1 / 50), 50, 50]),
        # nine and ten become one wrong answer. counting: 1/4, and by answer (1/2 + 0) / 2.
        ("red,0\nblue,1\ntwo,2\n", 50, 25, [50, 37.5, 37.5, 2 / (1 / 50 + 1 / 25)]),
    ],
)
def test_tdiuc_metrics_match_precomputed_values(answer_key, overall, counting, means):
    annotations, predictions = [], []
    for question_id, (question_type, answer, prediction) in enumerate(SCORING_CASES):
        annotations.append(make_tdiuc_annotation(question_id, question_type, answer))
        predictions.append({"question_id": question_id, "answer": prediction})
    flags = []
    if answer_key:
        Path("key.csv").write_text(answer_key)
        flags = ["--answer-key", "key.csv"]
    metrics = score_predictions({"annotations": annotations}, predictions, *flags)
    assert metrics["overall"] == overall
    assert metrics["per_question_type"] == {"color": 75, "counting": counting}
    assert list(metrics["mean_per_type"].values()) == pytest.approx(means, abs=0.005)
