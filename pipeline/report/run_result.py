"""One model's results, as the report shows them."""

import json
from collections import Counter
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.score import Scores
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.inference.model_file import load_attributes, load_curves
from vqaflow.pipeline.settings.tables import filter_provided

MAX_CONFUSIONS = 8


class RunResult:
    """One model's predictions, scores, curves and durations on the Q evaluation questions."""

    def __init__(
        self,
        plan: Plan,
        questions: Questions,
        annotations: Annotations | None,
        *,
        model_path: Path,
        features_path: Path | None,
        predictions_path: Path,
        scores_path: Path | None,
        decisions: list[str],
        durations: dict[str, float],
    ) -> None:
        """Load a run's artifacts.

        `annotations` and `scores_path` are None for a split without answers. `durations` has the
        seconds spent on each stage. `features_path` is None for a zero-shot model. `decisions` say
        what training chose.
        """
        self.plan = plan
        self.name = plan.model_label
        self.questions = questions
        self.annotations = annotations
        self.model_path = model_path
        self.features_path = features_path
        self.decisions = decisions
        self.durations = durations
        self.attributes = load_attributes(model_path)
        self.curves = {} if plan.is_zero_shot else load_curves(model_path)
        self.predictions = Predictions.load(predictions_path)
        assert self.predictions.probabilities is not None
        self.probabilities = self.predictions.probabilities  # [Q], 0 where there is no estimate
        skipped = self.predictions.skipped
        self.is_answered = np.ones(len(self.probabilities), bool) if skipped is None else ~skipped
        scores = Scores.load(scores_path) if scores_path else None
        self.metrics: dict[str, Any] = json.loads(scores.metrics) if scores else {}
        self.accuracy = scores.accuracy[0] if scores else None  # [Q] under the default rule

    def get_label(self, row: int) -> str | None:
        """Return the majority answer to question `row`, or None if the split has no answers."""
        if self.annotations is None:
            return None
        return self.annotations.texts[self.annotations.majority[row]]

    @cached_property
    def confusions(self) -> list[tuple[tuple[str | None, str], int]]:
        """The most frequent (label, prediction) pairs among the errors, with their counts."""
        rows = np.flatnonzero((self.accuracy == 0) & self.is_answered).tolist()
        pairs = ((self.get_label(row), self.predictions.answers[row]) for row in rows)
        return Counter(pairs).most_common(MAX_CONFUSIONS)

    def collect_wrong_answers(self) -> dict[str, list[Any]]:
        """Return the columns of predictions.csv for the rows with a score of 0."""
        assert self.annotations
        assert self.accuracy is not None
        columns = self.predictions.to_columns(self.questions)
        columns |= self.annotations.to_columns(self.accuracy)
        is_wrong = (self.accuracy == 0).tolist()
        return {name: list(compress(values, is_wrong)) for name, values in columns.items()}

    @property
    def config(self) -> str:
        """A TOML file for --config that repeats the run in any work directory and on any device."""
        values = filter_provided(self.plan.settings.to_flat_dict(runtime=False))
        return "\n".join(
            f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()
        )
