"""Helpers that write custom data sets, and read them as the pipeline does."""

import json
from pathlib import Path

import pyarrow.parquet

from tests.support.running import run_stage
from vqaflow.pipeline.data.datasets.examples import build_examples
from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.fingerprints import ContentHasher

LATEST = Path("work/runs/latest")


def read_examples(path, **column_overrides):
    """Return the examples of the table at `path`."""
    path = Path(path).absolute()
    resolver = ImageResolver(path.parent, ContentHasher(None))
    return build_examples([read_table(path, column_overrides)], resolver)


def read_answers(path, **column_overrides):
    """Return the answers in the table at `path`, by (image name, question)."""
    examples = read_examples(path, **column_overrides)
    return {(example.image.name, example.question): example.answers for example in examples}


def make_plan(directory="mine", **flags):
    """Return the plan for the custom data set in `directory`."""
    return make_plans(resolve_settings({"dataset": "custom", "data_dir": directory} | flags))[0]


def read_split_questions(directory="mine", **flags):
    """Return the `Questions` of the custom data set in `directory`, by split."""
    plan = make_plan(directory, **flags)
    return {split: plan.dataset.get_questions(split) for split in plan.splits}


def run_custom(stage="FullPipeline", directory="mine", **flags):
    """Call `run_stage` on the custom data set in `directory`."""
    return run_stage(stage, dataset="custom", data_dir=directory, **{"image_size": 32} | flags)


def read_latest_json(name):
    """Parse the JSON file `name` of the latest run."""
    return json.loads((LATEST / name).read_text())


def write_placeholder_images(directory, content_by_name):
    """Write text files in place of images, and return one table row per file.

    Planning hashes images without decoding them, so any bytes will do.
    """
    for name, content in content_by_name.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(content))
    return [[name, "Which?", "this"] for name in content_by_name]


def write_parquet(path, records, **options):
    """Write a list of dicts as a parquet file, and return `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, **options)
    return path


def make_conversation(image, *pairs):
    """Return a record in LLaVA's training format, from (question, answer) `pairs`."""
    turns = []
    for question, answer in pairs:
        turns += [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    turns[0]["value"] = f"<image>\n{turns[0]['value']}"
    return {"image": image, "conversations": turns}
