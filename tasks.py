"""The Luigi tasks, as in `luigi --module tasks FullPipeline`.

A task only names its stages. Its dependencies follow from what those stages declare.
"""

from functools import cached_property

import luigi

from vqaflow.pipeline.ablation.grid import (
    BUILT_IN_TABLES,
    Variant,
    expand_table,
    group_plans,
    read_table,
)
from vqaflow.pipeline.graph.luigi.command_line import configure_command_line
from vqaflow.pipeline.graph.luigi.task import GoalTask, StageTask
from vqaflow.pipeline.graph.plan import Plan, make_plans
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.stages.base_comparison import BaseComparisonStage
from vqaflow.pipeline.stages.blending import BlendedModelStage, TrainingOutputsStage
from vqaflow.pipeline.stages.data_check import DataCheckStage
from vqaflow.pipeline.stages.distillation import (
    DistilledModelStage,
    StudentEmbeddingsStage,
    TeacherLabelsStage,
    UnlabeledOutputsStage,
)
from vqaflow.pipeline.stages.ensemble import EnsembleStage
from vqaflow.pipeline.stages.features import ExtractedFeaturesStage, ImportedFeaturesStage
from vqaflow.pipeline.stages.images import ImagesStage
from vqaflow.pipeline.stages.model import CopiedModelStage, TrainedModelStage
from vqaflow.pipeline.stages.prediction_outputs import PredictionOutputsStage
from vqaflow.pipeline.stages.predictions import PredictionsStage
from vqaflow.pipeline.stages.questions import AnnotationsStage, ExtraQuestionsStage, QuestionsStage
from vqaflow.pipeline.stages.replay import ReplayStage
from vqaflow.pipeline.stages.report import ReportStage, list_pipeline_goals
from vqaflow.pipeline.stages.scores import ScoresStage
from vqaflow.pipeline.stages.text_embeddings import (
    AnswerEmbeddingsStage,
    EvalQuestionEmbeddingsStage,
    TrainQuestionEmbeddingsStage,
)
from vqaflow.pipeline.stages.tokens import TokensStage
from vqaflow.pipeline.stages.vlm import VlmOutputsStage
from vqaflow.pipeline.stages.zero_shot_model import ZeroShotModelStage
from vqaflow.pipeline.stages.zero_shot_outputs import CalibrationOutputsStage, ZeroShotOutputsStage
from vqaflow.pipeline.stages.zero_shot_predictions import (
    ZeroShotPredictionsStage,
    get_predictions_stage,
)
from vqaflow.pipeline.workspace.summary import print_data_checks, publish_and_print_results

configure_command_line()


class DownloadQuestions(StageTask):
    """Read the questions and annotations, from their host or from --data-dir."""

    stages = (QuestionsStage, AnnotationsStage, ExtraQuestionsStage)


class DownloadImages(StageTask):
    """Read the questions, then download and index their images."""

    stages = (*DownloadQuestions.stages, ImagesStage)


class ExtractFeatures(StageTask):
    """Extract each image's regions, or import them from --features."""

    stages = (ExtractedFeaturesStage, ImportedFeaturesStage)


class RunVlm(StageTask):
    """Run the --vlm on each question, and store its answers and hidden states."""

    stages = (VlmOutputsStage, ZeroShotOutputsStage, CalibrationOutputsStage)


class TokenizeQuestions(StageTask):
    """Build the vocabularies, and tokenize the training questions."""

    stages = (TokensStage,)


class EncodeTexts(StageTask):
    """Encode the questions and answers, if the model has a frozen text model."""

    stages = (
        TrainQuestionEmbeddingsStage,
        AnswerEmbeddingsStage,
        EvalQuestionEmbeddingsStage,
        StudentEmbeddingsStage,
    )


class CheckData(StageTask):
    """Count each split, and report problems that would make a score misleading."""

    stages = (DataCheckStage,)

    def list_goals(self) -> list[Stage]:
        checks = [DataCheckStage.get(plan) for plan in self.plans]
        for check in checks:
            check.logs_findings = False
        return list(checks)

    def show_results(self) -> None:
        print_data_checks(self.plans)


class ReplayBaseModel(StageTask):
    """Add the answers of --from-model to the training set, so that fine-tuning keeps them."""

    stages = (ReplayStage,)


class TrainModel(StageTask):
    """Train each network of --model."""

    stages = (TrainedModelStage, CopiedModelStage, ZeroShotModelStage)


class BlendModel(StageTask):
    """Blend each network with the --vlm, unless `auto` finds that this gains too little."""

    stages = (TrainingOutputsStage, BlendedModelStage)


class DistillModel(StageTask):
    """With --distill, train a model without a VLM on the blended model's answers."""

    stages = (UnlabeledOutputsStage, TeacherLabelsStage, DistilledModelStage)


class Predict(StageTask):
    """Answer every question of --eval-split."""

    stages = (PredictionOutputsStage, PredictionsStage, ZeroShotPredictionsStage)

    def show_results(self) -> None:
        if not all(plan.eval_split.has_answers for plan in self.plans):
            publish_and_print_results(self.plans)


class ScoreModel(StageTask):
    """Compute the official accuracy of the predictions."""

    stages = (BaseComparisonStage, ScoresStage)

    def show_results(self) -> None:
        publish_and_print_results(self.plans)


class Report(StageTask):
    """Render one self-contained page with the scores, curves, examples and settings."""

    stages = (ReportStage,)

    def show_results(self) -> None:
        publish_and_print_results(self.plans)


class FullPipeline(GoalTask):
    """Run every stage that is not up to date, then show the results."""

    def list_goals(self) -> list[Stage]:
        return list_pipeline_goals(self.plans)

    def show_results(self) -> None:
        publish_and_print_results(self.plans)


class Ablation(GoalTask):
    """Run each row of a table with several seeds, sharing features and finished runs."""

    stages = (EnsembleStage,)

    table = luigi.Parameter(
        default="mlin", description=f"{', '.join(BUILT_IN_TABLES)}, or the path of a TOML file"
    )
    rows = luigi.Parameter(default="", description="a comma-separated list of rows; default: all")
    seeds = luigi.IntParameter(default=3, description="the number of seeds, starting at --seed")
    ensemble = luigi.BoolParameter(description="also score each row's seeds as one ensemble")

    @cached_property
    def variants(self) -> list[Variant]:
        row_names = [name.strip() for name in self.rows.split(",") if name.strip()]
        table = read_table(str(self.table))
        return expand_table(table, self.flags, self.config, self.seeds, row_names)

    @cached_property
    def plans(self) -> list[Plan]:
        return make_plans([settings for variant in self.variants for settings in variant.runs])

    def list_goals(self) -> list[Stage]:
        goals = [*map(get_predictions_stage, self.plans), *ScoresStage.list_goals(self.plans)]
        if self.ensemble:
            for plans in group_plans(self.variants, self.plans):
                goals += [EnsembleStage(plans), ScoresStage.get(plans[0]).annotations]
        return goals

    def show_results(self) -> None:
        from vqaflow.pipeline.ablation.publishing import publish_ablation  # imports pandas

        publish_ablation(str(self.table), self.variants, self.plans, ensemble=bool(self.ensemble))
