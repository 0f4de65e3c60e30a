"""Runs the --vlm on training questions if it is worth its cost, and blends it with the network."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.features.vlm_store import VlmOutputStore
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.model_file.blend import record_blend, record_decisions
from vqaflow.pipeline.io.hdf5 import open_hdf5, write_hdf5
from vqaflow.pipeline.stages.model import ModelStage, TrainedModelStage
from vqaflow.pipeline.stages.vlm import VlmOutputsStage

if TYPE_CHECKING:
    from vqaflow.pipeline.features.vlm_outputs import VlmJob
    from vqaflow.pipeline.training.blend_selection import Decision
    from vqaflow.pipeline.training.blending import BlendTrainer


class TrainingOutputsStage(VlmOutputsStage):
    """The VLM's outputs for the questions that a blend is fitted to, and the decision to use them.

    If --vlm auto declines the VLM, the file keeps the rows of any probe for later runs to reuse.
    """

    @classmethod
    def find(cls, plan: Plan) -> "TrainingOutputsStage | None":
        """Return the stage, or None if `plan` trains no network or cannot have a VLM."""
        if plan.is_training and plan.may_use_vlm:
            return cls.get(plan, plan.train_splits[0])
        return None

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence[Stage]:
        return list(filter(None, map(cls.find, plans)))

    @property
    def network(self) -> TrainedModelStage:
        return TrainedModelStage.get(self.plan)

    @property
    def is_automatic(self) -> bool:
        return self.plan.settings.vlm.vlm == "auto"

    def get_inputs(self) -> dict[str, Stage]:
        inputs: dict[str, Stage] = {"network": self.network, **self.network.inputs}
        for split in self.plan.train_splits:
            inputs[f"{split.name} images"] = VlmOutputsStage.get(self.plan, split).images
        return inputs

    def make_key(self) -> dict[str, Any]:
        return super().make_key() | {"automatic": self.is_automatic}

    def check_requirements(self, preflight: Preflight) -> None:
        if not self.is_automatic:  # which may never download the VLM
            super().check_requirements(preflight)

    def read_decision(self) -> "Decision":
        """Return the decision that the finished file stores."""
        from vqaflow.pipeline.training.blend_selection import Decision

        with open_hdf5(self.path) as file:
            return Decision(bool(file.attrs["is_chosen"]), file.attrs["reason"])

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.training.blend_selection import Decision

        trainer = self.network.make_blend_trainer(self.network.path)
        probe_path = output_path.parent / "probe" / PARTIAL_FILE_NAME
        decision = Decision(True, "")
        if self.is_automatic:
            decision = self._choose_vlm(trainer, probe_path, force)
        if decision.is_chosen:
            job = self._make_rows_job(trainer, trainer.select_rows(), force)
            replace(job, reusable=[*job.reusable, probe_path]).write(output_path)
        elif probe_path.exists():
            shutil.copyfile(probe_path, output_path)
        with write_hdf5(output_path, update=output_path.exists()) as file:
            file.attrs.update(decision._asdict())

    def join_writer(self, partial_path: Path, *, force: bool) -> None:
        trainer = self.network.make_blend_trainer(self.network.path)
        self._make_rows_job(trainer, trainer.select_rows(), force).join_workers(partial_path)

    def _choose_vlm(self, trainer: "BlendTrainer", probe_path: Path, force: bool) -> "Decision":
        from vqaflow.pipeline.training.blend_selection import Decision, choose_vlm

        try:
            return choose_vlm(trainer, partial(self._run_probe, trainer, probe_path, force))
        except CheckpointError as error:  # as on a host without a network connection
            log.warning("Continuing without a VLM. %s", error)
            probe_path.unlink(missing_ok=True)
            return Decision(
                False,
                f"No VLM is used: {self.model_name} could not be loaded. To try again, run the "
                f"task BlendModel with --force, or pass --vlm {self.model_name}.",
            )

    def _run_probe(
        self, trainer: "BlendTrainer", path: Path, force: bool, rows: np.ndarray
    ) -> VlmOutputs:
        log.info("Testing whether %s improves the score (--vlm none skips this)", self.model_name)
        path.parent.mkdir(exist_ok=True)
        replace(self._make_rows_job(trainer, rows, force), label="Testing the VLM").write(path)
        with VlmOutputStore([path]) as store:
            return store.read()

    def _make_rows_job(self, trainer: "BlendTrainer", rows: np.ndarray, force: bool) -> "VlmJob":
        """Return the job for the training questions at the indices `rows`."""
        data = trainer.data
        questions = Questions(
            rows, [data.questions[row] for row in rows], [data.image_names[row] for row in rows]
        )
        stages = [VlmOutputsStage.get(self.plan, split) for split in self.plan.train_splits]
        images = ImageIndex.concatenate([stage.make_job().images for stage in stages])
        return replace(self.make_job(force), questions=questions, images=images)


class BlendedModelStage(ModelStage):
    """The trained network's file, with the VLM's blend if that is chosen."""

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if TrainingOutputsStage.find(plan)]

    @property
    def outputs(self) -> TrainingOutputsStage:
        return TrainingOutputsStage.get(self.plan, self.plan.train_splits[0])

    def get_inputs(self) -> dict[str, Stage]:
        network = self.outputs.network
        return {"network": network, "vlm": self.outputs, **network.inputs}

    def make_key(self) -> dict[str, Any]:
        network_key = self.outputs.network.artifact.settings
        return {"code": network_key["code"], "precision": network_key["precision"]}

    def get_extras(self) -> dict[str, Any]:
        return {"vlm": self.outputs.location}  # the file of a VLM that has moved is written again

    def write(self, output_path: Path, *, force: bool) -> None:
        network, decision = self.outputs.network, self.outputs.read_decision()
        shutil.copyfile(network.path, output_path)
        if decision.reason:
            record_decisions(output_path, [decision.reason])
        if not decision.is_chosen:
            return
        with VlmOutputStore([self.outputs.path]) as store:
            outputs, weights_id = store.read(), store.weights_id
        if base_path := self.plan.settings.training.from_model:
            ModelMetadata.load(base_path).check_vlm(weights_id)
        trainer = network.make_blend_trainer(output_path)
        blend = trainer.fit_blend(trainer.select_rows(), outputs).blend
        record_blend(
            output_path, blend, {"name": self.outputs.pinned_name, "weights_id": weights_id}
        )


def get_teacher_stage(plan: Plan) -> ModelStage:
    """Return the stage of the best model that `plan` trains on labeled rows alone."""
    return BlendedModelStage.get(plan) if plan.may_use_vlm else TrainedModelStage.get(plan)
