"""Scores the predictions and the controls."""

from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.base_comparison import BaseComparison
from vqaflow.pipeline.evaluation.contamination import describe_vlm
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.score import score_run
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.choices import OptionRanker
from vqaflow.pipeline.stages.base_comparison import BaseComparisonStage
from vqaflow.pipeline.stages.final_model import get_model_stage
from vqaflow.pipeline.stages.model_facts import read_decisions, read_model_facts
from vqaflow.pipeline.stages.predictions import read_allowed_answers
from vqaflow.pipeline.stages.questions import AnnotationsStage, QuestionsStage
from vqaflow.pipeline.stages.zero_shot_predictions import get_predictions_stage

# An extra, and not part of the key: scores and reports of another layout are written again, and
# their run keeps its directory.
RESULT_LAYOUT = {"layout": 3}


class ScoresStage(Stage):
    """Each question's accuracy under every applicable rule, and the metrics."""

    kind = "scores"
    description = "Scoring"

    @property
    def label(self) -> str:
        return self.plan.result_label

    @property
    def questions(self) -> QuestionsStage:
        return QuestionsStage.get(self.plan, self.plan.eval_split)

    @property
    def annotations(self) -> AnnotationsStage:
        return AnnotationsStage.get(self.plan, self.plan.eval_split)

    def get_inputs(self) -> dict[str, Stage]:
        inputs: dict[str, Stage] = {
            "predictions": get_predictions_stage(self.plan),
            "annotations": self.annotations,
        }
        if comparison := BaseComparisonStage.find(self.plan):
            inputs["base model"] = comparison
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        return [get_model_stage(self.plan), self.questions]

    def make_key(self) -> dict[str, Any]:
        split = self.plan.eval_split
        if not split.has_answers:
            raise PipelineError(
                f"The {split.name} split cannot be scored, because its answers are not public or "
                "some rows lack one. Run Predict or FullPipeline to answer its questions."
            )
        return {"rule": self.plan.rule} if self.plan.rule else {}

    def get_extras(self) -> dict[str, Any]:
        return RESULT_LAYOUT

    def list_used_paths(self) -> list[Path]:
        return [self.path, get_run_directory(self.plan)]

    def write(self, output_path: Path, *, force: bool) -> None:
        model = read_model_facts(self.plan)
        comparison = self.inputs.get("base model")
        questions = self.questions.load()
        dataset_name = self.plan.settings.data.dataset
        model_metrics = describe_vlm(model.vlm_name, dataset_name, questions.image_names)
        if decisions := read_decisions(self.plan):
            model_metrics["decisions"] = decisions
        scores = score_run(
            questions,
            self.annotations.load(self.plan.rule),
            Predictions.load(self.inputs["predictions"].path),
            model.prior,
            model.answers,
            unreachable_classes=find_unreachable_classes(self.plan, questions),
            base=BaseComparison.load(comparison.path) if comparison else None,
            model_metrics=model_metrics,
        )
        scores.save(output_path)


def find_unreachable_classes(plan: Plan, questions: Questions) -> set[str]:
    """Return the model's classes that had no training row, or that --answer-list excludes.

    A class that is an option of one of `questions` can be predicted, and is not among them.
    """
    model = read_model_facts(plan)
    ranker = OptionRanker(model.answers)
    indices = set(map(ranker.find_class, model.untrained_answers))
    if allowed_answers := read_allowed_answers(plan):
        indices |= set(range(len(model.answers))) - set(map(ranker.find_class, allowed_answers))
    for row in range(len(questions.choices or ())):
        indices.difference_update(map(ranker.find_class, questions.get_choices(row)))
    return {model.answers[index] for index in indices}


def get_result_stage(plan: Plan) -> Stage:
    """Return the scores, or the predictions if the evaluation split has no answers."""
    return ScoresStage.get(plan) if plan.eval_split.has_answers else get_predictions_stage(plan)


def get_run_directory(plan: Plan) -> Path:
    """Return the directory in `runs/` to which the results of `plan` are published."""
    return plan.work_dir / "runs" / get_result_stage(plan).path.stem
