"""End-to-end timings of commands at the size of VQA v2, including process startup."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.synthetic_data import QUESTION_COUNTS, write_vqa_json
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from vqaflow.pipeline.data.answers.normalization import normalize_answer
from vqaflow.pipeline.data.datasets import coco

PYTHON_BASELINE = "the json module and a loop over questions"


def benchmark_tokenization(context: BenchmarkContext) -> BenchmarkResult:
    """Time reading and tokenizing the train and val splits."""
    data_dir = _ensure_dataset(context)
    count = sum(map(context.scale_count, QUESTION_COUNTS.values()))
    seconds = _time_stage(context, "TokenizeQuestions", "tokenize", "--train-splits", "train+val")

    def run_baseline() -> None:
        word_ids: dict[str, int] = {}
        for row in json.loads(_find_val_file(data_dir, "questions").read_text())["questions"]:
            words = re.findall(r"\w+", row["question"])
            row["tokens"] = [word_ids.setdefault(word, len(word_ids)) for word in words]
        _count_val_answers(data_dir)

    return BenchmarkResult(
        work=f"Read and tokenize {count:,} questions",
        unit="questions",
        rate=count / seconds,
        baseline_rate=context.scale_count(QUESTION_COUNTS["val"]) / measure_seconds(run_baseline),
        baseline=PYTHON_BASELINE,
        seconds=seconds,
    )


def benchmark_scoring(context: BenchmarkContext) -> BenchmarkResult:
    """Time `vqaflow score` on the val split."""
    data_dir = _ensure_dataset(context)
    count = context.scale_count(QUESTION_COUNTS["val"])
    rows = [{"question_id": id_, "answer": f"answer-{id_ % 7}"} for id_ in range(count)]
    predictions_path = context.directory / "predictions.json"
    predictions_path.write_text(json.dumps(rows))
    annotations_path = _find_val_file(data_dir, "annotations")
    seconds = _time_command(
        "vqaflow", "score", "--annotations", annotations_path, "--predictions", predictions_path
    )

    def run_baseline() -> float:
        predictions = json.loads(predictions_path.read_text())
        pairs = zip(_count_val_answers(data_dir), predictions, strict=True)
        return sum(min(1, counts[normalize_answer(row["answer"])] / 3) for counts, row in pairs)

    return BenchmarkResult(
        work=f"Score {count:,} questions",
        unit="questions",
        rate=count / seconds,
        baseline_rate=count / measure_seconds(run_baseline),
        baseline=PYTHON_BASELINE,
        seconds=seconds,
    )


def benchmark_startup(context: BenchmarkContext) -> BenchmarkResult:
    """Time a cached run, which still reads the questions and stats every image file."""
    image_count = sum(1 for _ in _ensure_dataset(context).glob("*/*.jpg"))
    cold_seconds = _time_stage(context, "DownloadImages", "start-up")
    cached_seconds = _time_stage(context, "DownloadImages", "start-up")
    return BenchmarkResult(
        work=f"Start a cached run on {image_count:,} local images",
        unit="images",
        rate=image_count / cached_seconds,
        baseline_rate=image_count / cold_seconds,
        baseline="the first run",
        seconds=cached_seconds,
    )


def _find_val_file(data_dir: Path, suffix: str) -> Path:
    return next(data_dir.glob(f"*val*{suffix}.json"))


def _count_val_answers(data_dir: Path) -> list[Counter[str]]:
    rows = json.loads(_find_val_file(data_dir, "annotations").read_text())["annotations"]
    return [Counter(normalize_answer(entry["answer"]) for entry in row["answers"]) for row in rows]


def _ensure_dataset(context: BenchmarkContext) -> Path:
    """Return a directory in VQA v2's layout with empty image files, and write it if missing."""
    data_dir = context.directory / "vqa2"
    if not data_dir.exists():
        for split, count in QUESTION_COUNTS.items():
            image_directory = data_dir / coco.DIRECTORIES[split]
            image_directory.mkdir(parents=True)
            for name in write_vqa_json(data_dir, split, context.scale_count(count)):
                (image_directory / name).touch()
    return data_dir


def _time_stage(context: BenchmarkContext, stage: str, work_dir_name: str, *flags: str) -> float:
    dataset_flags = ("--dataset", "vqa2", "--data-dir", _ensure_dataset(context))
    work_flags = ("--work-dir", context.directory / work_dir_name)
    return _time_command("luigi", "--module", "tasks", stage, *dataset_flags, *work_flags, *flags)


def _time_command(program: str, *arguments: str | Path) -> float:
    command = [Path(sys.executable).with_name(program), *arguments]
    return measure_seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
