"""Adds the base model's own answers to the training set of --from-model."""

from pathlib import Path
from typing import Any

from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.settings.serialization import hash_network_code
from vqaflow.pipeline.stages.features import FeaturesStage, get_features_stage
from vqaflow.pipeline.stages.fine_tuning import FineTuningStage
from vqaflow.pipeline.stages.text_embeddings import TrainQuestionEmbeddingsStage
from vqaflow.pipeline.stages.tokens import TokensStage


class ReplayStage(FineTuningStage):
    """The tokenized training set, followed by the rows that the base model labels."""

    kind = "replay"
    description = "Training"

    @property
    def label(self) -> str:
        return self.plan.dataset.label

    @property
    def features(self) -> list[FeaturesStage]:
        return [get_features_stage(self.plan, split) for split in self.plan.train_splits]

    def get_inputs(self) -> dict[str, Stage]:
        inputs: dict[str, Stage] = {f"{s.split.name} features": s for s in self.features}
        inputs["tokens"] = TokensStage.get(self.plan)  # its key has the base model's hash
        if embeddings := TrainQuestionEmbeddingsStage.find(self.plan):
            inputs["states"] = embeddings
        return inputs

    def make_key(self) -> dict[str, Any]:
        settings = self.plan.settings
        return {
            "loss": settings.training.loss,
            "precision": settings.runtime.precision,
            "code": hash_network_code(settings.model),
        }

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.data.text.training_set import TrainingSet
        from vqaflow.pipeline.training.replay import replay_base_model

        embeddings = self.inputs.get("states")
        training_set = replay_base_model(
            TrainingSet.load(self.inputs["tokens"].path),
            [stage.path for stage in self.features],
            embeddings.path if embeddings else None,
            self.plan.settings,
        )
        training_set.save(output_path)
