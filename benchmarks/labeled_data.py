"""Loads a data set's labels and image embeddings, through the cached pipeline."""

import argparse

from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.report.label_check import LabeledData, LabeledSplit, load_labeled_data
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.stages.features import get_features_stage
from vqaflow.pipeline.stages.questions import AnnotationsStage, QuestionsStage

DATA_SETTINGS = ("dataset", "data_dir", "work_dir", "detector", "config")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `load_data` reads, and --seeds."""
    for name in DATA_SETTINGS:
        parser.add_argument(format_flag(name), help="as for vqaflow train")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), help="default: 0 to 4")


def load_data(arguments: argparse.Namespace) -> LabeledData:
    """Return the rows of the training and evaluation splits, extracting features if necessary."""
    flags = {name: getattr(arguments, name) for name in DATA_SETTINGS}
    config = flags.pop("config")
    plan = make_plans(resolve_settings(flags, config))[0]
    stages = {
        name: (
            QuestionsStage.get(plan, split),
            AnnotationsStage.get(plan, split),
            get_features_stage(plan, split),
        )
        for name, split in plan.splits.items()
    }
    with run_stages([stage for split_stages in stages.values() for stage in split_stages]):
        splits = [
            LabeledSplit(name, questions.load(), annotations.load(), features.path)
            for name, (questions, annotations, features) in stages.items()
        ]
        return load_labeled_data(splits)
