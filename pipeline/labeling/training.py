"""Runs the cached pipeline on the labels, in the background."""

from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.messages import describe_controls
from vqaflow.pipeline.evaluation.score import read_metrics
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.labeling.background import BackgroundTask
from vqaflow.pipeline.labeling.encoding import EncodingTask
from vqaflow.pipeline.labeling.options import LabelingOptions
from vqaflow.pipeline.labeling.saved_state import TrainingResult
from vqaflow.pipeline.stages.report import ReportStage, list_pipeline_goals
from vqaflow.pipeline.stages.scores import ScoresStage
from vqaflow.pipeline.workspace.publishing import publish_run


def train_model(options: LabelingOptions, label_count: int) -> TrainingResult:
    """Run what `vqaflow train --dataset custom` runs with the same flags."""
    plans = make_plans([options.resolve_settings()])
    [plan] = plans
    with run_stages(list_pipeline_goals(plans)):
        run_directory = publish_run(plan, ReportStage(plans))
        metrics = read_metrics(ScoresStage.get(plan).path)
    return TrainingResult(
        label_count=label_count,
        scored_count=metrics["questions"],
        score=metrics["overall"],
        interval=metrics["interval"],
        run_directory=run_directory,
        notes=[describe_controls(metrics), *plan.dataset.list_notes()],
    )


class TrainingTask(BackgroundTask):
    """Trains once for each `request_training`, and passes the result to `on_result`."""

    name = "training"

    def __init__(
        self,
        log_directory: Path,
        options: LabelingOptions,
        encoding: EncodingTask,
        on_result: Callable[[TrainingResult], None],
    ) -> None:
        super().__init__(log_directory)
        self._options = options
        self._encoding = encoding
        self._on_result = on_result
        self._label_count = 0
        self._request: object | None = None  # a token of the requested or running training

    @property
    def is_running(self) -> bool:
        return self._request is not None

    def request_training(self, label_count: int) -> None:
        """Start a training on the `label_count` labels so far, unless one is running."""
        if self.is_running:
            return
        self._label_count = label_count
        self._request = object()
        self.error = ""
        self.notify()

    def cancel(self) -> None:
        """Stop the running training. The pipeline keeps its finished stages."""
        self._request = None
        self.kill_worker()

    def run_step(self) -> bool:
        request = self._request
        if request is None:
            return False
        try:
            with self._encoding.block_chunks():
                worker = self.start_worker(partial(copy, self._options))
                if self._request is request:
                    self._on_result(worker.call(train_model, self._label_count))
        except PipelineError:
            if self._request is request:  # otherwise `cancel` has killed it
                raise
        finally:
            self.kill_worker()
            if self._request is request:
                self._request = None
        return True
