"""Adapts the `luigi` command itself: its options, its custom flags, its help and its errors."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import TaskClassException

from vqaflow.pipeline.console import log
from vqaflow.pipeline.errors import USER_ERRORS
from vqaflow.pipeline.graph.flags import find_custom_fields
from vqaflow.pipeline.graph.luigi.config import configure_luigi
from vqaflow.pipeline.graph.luigi.parameters import add_setting_parameters
from vqaflow.pipeline.graph.luigi.task import GoalTask, StageTask
from vqaflow.pipeline.graph.usage_errors import exit_with_usage_error, list_flags
from vqaflow.pipeline.runtime.shutdown import skip_gc_at_exit

EXAMPLES = """examples:
  # A first run, on easy-VQA
  luigi --module tasks FullPipeline

  # Your own images, with a table of image, question and answer in their directory
  luigi --module tasks FullPipeline --dataset custom --data-dir photos/

  # A subset of COCO; then VQA v2 as in the papers, on a GPU
  luigi --module tasks FullPipeline --dataset vqa2 --detector detr --preset small --max-images 500
  luigi --module tasks FullPipeline --dataset vqa2 --model mlin,qbn

  # A custom network; a trained model on other data
  luigi --module tasks FullPipeline --model mine.py:Mine --run-name first-try
  luigi --module tasks FullPipeline --use-model model.h5 --dataset custom --data-dir more/

  # Rerun one stage, with the flags of its run
  luigi --module tasks TrainModel --dataset vqa2 --model qbn --force

`vqaflow --help` lists the commands that ask questions, score predictions and manage the cache."""


def configure_command_line() -> None:
    """Adapt the `luigi` command before it parses its flags. In any other program, do nothing.

    Luigi imports the task module and offers no other hook, so `tasks` calls this when imported.
    """
    if not _is_luigi_command():
        return
    configure_luigi()
    sys.excepthook = _report_uncaught_error
    skip_gc_at_exit()
    _patch_parser()
    try:
        add_setting_parameters(StageTask, find_custom_fields(sys.argv[1:]))
    except USER_ERRORS as error:
        sys.exit(f"error: {error}")


def _is_luigi_command() -> bool:
    """Return whether this process is `luigi` or `python -m luigi`."""
    program = Path(sys.argv[0] if sys.argv else "")
    return program.name == "luigi" or program.parts[-2:] == ("luigi", "__main__.py")


def _report_uncaught_error(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if error_type is KeyboardInterrupt:
        log.error("\nInterrupted. Run the same command again to resume.")
    elif isinstance(error, TaskClassException):  # a misspelled task name
        log.error("error: %s", error)
    else:
        sys.__excepthook__(error_type, error, traceback)


def _patch_parser() -> None:
    """Add the tasks and examples to --help, and shorten errors. Luigi has no option for either."""
    build_parser = CmdlineParser._build_parser

    def build_adapted_parser(*args: Any, **kwargs: Any) -> argparse.ArgumentParser:
        parser = build_parser(*args, **kwargs)
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.epilog = "\n".join(["stages:", *_describe_tasks(StageTask), "", EXAMPLES])
        report_error = partial(exit_with_usage_error, "luigi --module tasks", list_flags(parser))
        parser.error = report_error
        return parser

    CmdlineParser._build_parser = staticmethod(build_adapted_parser)


def _describe_tasks(base_class: type[StageTask]) -> Iterator[str]:
    for task_class in base_class.__subclasses__():
        if task_class is not GoalTask:
            yield f"  {task_class.__name__:<19}{task_class.__doc__}"
        yield from _describe_tasks(task_class)
