"""Writes the model.h5 of --model zero-shot, which is calibrated if there are training labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.answers.classes import choose_classes
from vqaflow.pipeline.data.answers.priors import find_best_answers
from vqaflow.pipeline.features.encoders import make_weights_key
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.stages.model import ModelStage
from vqaflow.pipeline.stages.questions import AnnotationsStage
from vqaflow.pipeline.stages.zero_shot_outputs import (
    CalibrationOutputsStage,
    ZeroShotOutputsStage,
    sample_questions,
)


class ZeroShotModelStage(ModelStage):
    """The VLM's name and calibration. With --use-model, they come from that file."""

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if plan.is_zero_shot]

    @property
    def outputs(self) -> ZeroShotOutputsStage:
        """The stage of the evaluation split, which has the VLM and the answer list."""
        return ZeroShotOutputsStage.get(self.plan, self.plan.eval_split)

    def get_inputs(self) -> dict[str, Stage]:
        sample = CalibrationOutputsStage.find(self.plan)
        if sample is None:
            return {}
        return {"sample": sample, "annotations": AnnotationsStage.get(self.plan, sample.split)}

    def get_prerequisites(self) -> list[Stage]:
        sample = CalibrationOutputsStage.find(self.plan)
        return [sample.questions] if sample else []

    def make_key(self) -> dict[str, Any]:
        hasher, source = self.plan.locator.hasher, self.plan.settings.data.use_model
        return {
            "vlm": make_weights_key(self.outputs.model_name, hasher),
            "answer_list": compute_fingerprint(self.outputs.answer_list),
            "rule": self.plan.rule,
            "file": source and hasher.hash_path(source),
        }

    def get_extras(self) -> dict[str, Any]:
        return {"vlm": self.outputs.location}  # the file of a VLM that has moved is written again

    def list_used_paths(self) -> list[Path]:
        source = self.plan.settings.data.use_model
        return [self.path, *([source] if source else [])]

    def write(self, output_path: Path, *, force: bool) -> None:
        outputs = self.outputs
        name, weights_id = outputs.pinned_name, outputs.vlm.weights_id
        model = ZeroShotModel(name, weights_id, outputs.answer_list)
        if source := self.plan.settings.data.use_model:
            stored = ZeroShotModel.load(source)
            stored.check_weights(weights_id)
            model = replace(stored, vlm_name=name).replace_answer_list(outputs.answer_list)
        elif sample := CalibrationOutputsStage.find(self.plan):
            model = self._calibrate_model(model, sample)
        model.save(output_path)

    def _calibrate_model(
        self, model: ZeroShotModel, sample: CalibrationOutputsStage
    ) -> ZeroShotModel:
        from vqaflow.pipeline.training.zero_shot import (
            MIN_CALIBRATION_GROUPS,
            fit_zero_shot_estimators,
        )

        for note in self.plan.dataset.list_notes():  # this run has no data check
            log.info("%s", note)
        questions = sample.questions.load()
        annotations = AnnotationsStage.get(self.plan, sample.split).load(self.plan.rule)
        estimators = fit_zero_shot_estimators(
            questions, annotations, sample_questions(questions), sample.path, model.answer_list
        )
        if not estimators:
            log.warning(
                "The zero-shot model is not calibrated: that needs labeled training rows in %d "
                "images or groups.",
                MIN_CALIBRATION_GROUPS,
            )
        classes = choose_classes([annotations], min_count=1)
        targets = classes.compute_targets(annotations, annotations.answers.shape[1])
        prior = find_best_answers(classes, [annotations], targets)
        return replace(model, estimators=estimators, prior=prior)
