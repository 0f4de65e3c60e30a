"""The default model for custom data, trained briefly, and questions to ask it. Needs the hub."""

import csv
from pathlib import Path

import vqaflow
from benchmarks.synthetic_data import write_jpegs
from benchmarks.timing import BenchmarkContext

IMAGE_COUNT = 40
ANSWER_COUNT = 400
QUESTION_TEMPLATES = [
    "What colour is the {}?",
    "Is there a {} in the picture?",
    "How many {}s are there?",
]
NOUNS = "bus dog plate window shirt kite bench cup".split()
QUESTIONS = [template.format(noun) for noun in NOUNS for template in QUESTION_TEMPLATES]


def train_default_model(
    context: BenchmarkContext, vlm: str = "auto"
) -> tuple["vqaflow.Run", list[Path]]:
    """Return a run of one epoch, which later benchmarks find cached, and its images' paths."""
    data_directory = context.directory / "default-model-data"
    image_paths = [data_directory / name for name in write_jpegs(data_directory, IMAGE_COUNT)]
    with (data_directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "question", "answer"])
        for answer in range(ANSWER_COUNT):
            question_index, image_index = divmod(answer, IMAGE_COUNT)
            writer.writerow([f"{image_index}.jpg", f"What is {question_index}?", answer])
    run = vqaflow.train(
        dataset="custom",
        epochs=1,
        vlm=vlm,
        device=context.device,
        data_dir=data_directory,
        work_dir=context.directory / "default-model-work",
    )
    return run, image_paths
