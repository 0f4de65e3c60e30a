"""Trains a model, or copies the one of --use-model into the work directory."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.features.provenance import read_image_hashes
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.preflight import Preflight, run_dry_run
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import read_training_images, record_training_images
from vqaflow.pipeline.inference.model_file.training_groups import record_training_groups
from vqaflow.pipeline.settings.components import NETWORKS, QUESTION_ENCODERS
from vqaflow.pipeline.settings.serialization import hash_network_code, make_settings_key
from vqaflow.pipeline.stages.data_check import DataCheckStage
from vqaflow.pipeline.stages.features import FeaturesStage, get_features_stage
from vqaflow.pipeline.stages.replay import ReplayStage
from vqaflow.pipeline.stages.text_embeddings import (
    AnswerEmbeddingsStage,
    TrainQuestionEmbeddingsStage,
)
from vqaflow.pipeline.stages.tokens import TokensStage

if TYPE_CHECKING:
    from vqaflow.pipeline.training.blending import BlendTrainer

MIN_SHARED_FRACTION = 0.8  # of the scored questions; validation then holds out questions


class ModelStage(Stage):
    """What all model files have in common. `final_model.get_model_stage` chooses among them."""

    kind = "models"
    description = "Training"
    # On a GPU, one seed can give different weights. Results also need their model to be published.
    is_deterministic = False

    @property
    def label(self) -> str:
        return self.plan.model_label


class TrainedModelStage(ModelStage):
    """A model that is trained from scratch or from --from-model."""

    is_collective = True

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if plan.is_training]

    @property
    def scores_training_images(self) -> bool:
        """Whether nearly all scored questions are about the groups of the training images."""
        plan = self.plan
        if plan.settings.training.from_model:
            return False
        is_seen = plan.dataset.find_seen_questions(plan.eval_split.name)
        return is_seen is not None and bool(is_seen.mean() >= MIN_SHARED_FRACTION)

    @property
    def features(self) -> list[FeaturesStage]:
        return [get_features_stage(self.plan, split) for split in self.plan.train_splits]

    @property
    def log_directory(self) -> Path:
        """The directory of the TensorBoard logs."""
        return self.plan.work_dir / "logs" / self.path.stem

    def get_inputs(self) -> dict[str, Stage]:
        plan = self.plan
        inputs: dict[str, Stage] = {f"{s.split.name} features": s for s in self.features}
        inputs["tokens"] = ReplayStage.find(plan) or TokensStage.get(plan)
        if questions := TrainQuestionEmbeddingsStage.find(plan):
            inputs["states of questions"] = questions
        if answers := AnswerEmbeddingsStage.find(plan):
            inputs["states of answers"] = answers
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        # A published data set can be trained on without the files of its evaluation split.
        return [DataCheckStage.get(self.plan)] if self.plan.dataset.reads_tables else []

    def make_key(self) -> dict[str, Any]:
        """Return this network's settings and code hash, which exclude those of other networks."""
        settings, hasher = self.plan.settings, self.plan.locator.hasher
        base_model = settings.training.from_model
        return {
            **make_settings_key(NETWORKS, settings.model, hasher),
            "code": hash_network_code(settings.model),
            **make_settings_key(QUESTION_ENCODERS, settings.model.questions, hasher),
            **settings.training.model_dump(mode="json"),
            "precision": settings.runtime.precision,
            "from_model": base_model and hasher.hash_path(base_model),
            "scores_training_images": self.scores_training_images,
        }

    def list_used_paths(self) -> list[Path]:
        base_model = self.plan.settings.training.from_model
        return [self.path, self.log_directory, *([base_model] if base_model else [])]

    def check_requirements(self, preflight: Preflight) -> None:
        # Without an extraction before it, the training itself fails soon enough.
        if not any(stage.path in preflight.pending_paths for stage in self.features):
            return
        key = repr(self.plan.settings.model)
        weight_bytes, checkpoint_bytes = preflight.run_once(key, self._check_network)
        # The run directory has a copy of the model, and a new checkpoint is written beside the old.
        preflight.add_storage("models", self.path, 2 * weight_bytes)
        preflight.add_storage("checkpoints", self.path, 2 * checkpoint_bytes, temporary=True)

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.data.text.training_set import TrainingSet
        from vqaflow.pipeline.training.train import TextEmbeddingPaths, train_model

        # Read these first, since another run may replace the features during training.
        image_hashes = self._list_training_image_hashes()
        questions = self.inputs.get("states of questions")
        answers = self.inputs.get("states of answers")
        train_model(
            output_path,
            TrainingSet.load(self.inputs["tokens"].path),
            [stage.path for stage in self.features],
            self.plan.settings,
            self.log_directory,
            TextEmbeddingPaths(
                questions.path if questions else None, answers.path if answers else None
            ),
            scores_training_images=self.artifact.settings["scores_training_images"],
        )
        if DistributedContext.from_environment().is_main:
            record_training_images(output_path, image_hashes)
            record_training_groups(output_path, self.plan.dataset.build_training_groups())
            self.finish_model(output_path)

    def finish_model(self, output_path: Path) -> None:
        """Add what follows the network's training to the uncommitted file."""
        from vqaflow.pipeline.training.blend_selection import add_kernel_blend

        training = self.plan.settings.training
        if training.blend or training.from_model:
            add_kernel_blend(output_path, self.make_blend_trainer(output_path))

    def make_blend_trainer(self, model_path: Path) -> "BlendTrainer":
        """Return the trainer for a copy of this stage's file, from the stage's inputs."""
        from vqaflow.pipeline.data.text.training_set import TrainingSet
        from vqaflow.pipeline.training.blending import BlendTrainer

        data = TrainingSet.load(self.inputs["tokens"].path)
        feature_paths = [stage.path for stage in self.features]
        return BlendTrainer(model_path, data, feature_paths, self.plan.settings)

    def _list_training_image_hashes(self) -> list[np.ndarray]:
        """Return arrays of the hashes of this model's training images and of its base model's."""
        plan = self.plan
        parts: list[np.ndarray | None] = [read_image_hashes(s.path) for s in self.features]
        if plan.dataset.reads_tables:
            # Imported features are hashed by their values, and a table's split by the image files.
            parts += [plan.dataset.get_questions(s.split.name).image_hashes for s in self.features]
        if base_model := plan.settings.training.from_model:
            parts.append(read_training_images(base_model, plan.work_dir))
        return [part for part in parts if part is not None]

    def _check_network(self) -> tuple[int, int]:
        """Take one step on a synthetic batch. Return the bytes of the weights and a checkpoint."""
        import torch

        from vqaflow.pipeline.settings.networks import build_network
        from vqaflow.pipeline.training.checkpoint import estimate_checkpoint_bytes
        from vqaflow.pipeline.training.dry_run import DryRun
        from vqaflow.pipeline.training.optimizer import group_parameters

        settings = self.plan.settings
        dry_run = DryRun.from_settings(settings, self.features[0].feature_width)
        run_dry_run(self.plan.model_label, partial(DryRun.run_step, dry_run), dry_run.device)
        with torch.device("meta"):
            network = build_network(settings.model, dry_run.sizes)
        group_parameters(network)  # freezes the parameters that do not train
        weight_bytes = sum(parameter.nbytes for parameter in network.parameters())
        return weight_bytes, estimate_checkpoint_bytes(network, settings.training)


class CopiedModelStage(ModelStage):
    """The work directory's copy of --use-model."""

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if not (plan.is_training or plan.is_zero_shot)]

    @property
    def source(self) -> Path:
        assert self.plan.settings.data.use_model
        return self.plan.settings.data.use_model

    def make_key(self) -> dict[str, Any]:
        settings = self.plan.settings
        return {
            "file": self.plan.locator.hasher.hash_path(self.source),
            "precision": settings.runtime.precision,
            "code": hash_network_code(settings.model),  # other code gives other answers
        }

    def list_used_paths(self) -> list[Path]:
        return [self.path, self.source]

    def write(self, output_path: Path, *, force: bool) -> None:
        shutil.copyfile(self.source, output_path)
        image_hashes = read_training_images(self.source, self.plan.work_dir)
        if image_hashes is not None:
            record_training_images(output_path, [image_hashes])
