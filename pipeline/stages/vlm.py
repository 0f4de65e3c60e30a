"""Runs the --vlm on each question of a split."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.extract.config.vlm import (
    VLM_OUTPUTS_VERSION,
    check_vlm,
    list_weights_files,
    read_output_widths,
)
from vqaflow.extract.hub import count_download_bytes, get_hub_cache_directory, pin_revision
from vqaflow.extract.vlm.outputs import MAX_SCORED_OPTIONS
from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.decoder_key import make_split_decoder_key
from vqaflow.pipeline.features.encoders import make_weights_key
from vqaflow.pipeline.features.vlm_layout import make_row_dtype
from vqaflow.pipeline.features.vlm_loading import LazyVlm
from vqaflow.pipeline.graph.disk_space import count_partial_bytes
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.preflight import Preflight, run_dry_run
from vqaflow.pipeline.graph.stage import SplitStage, Stage
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.stages.images import ImagesStage
from vqaflow.pipeline.stages.questions import QuestionsStage

if TYPE_CHECKING:
    from vqaflow.pipeline.features.vlm_outputs import VlmJob


class VlmOutputsStage(SplitStage):
    """The VLM's answer scores and hidden states. Several workers can share one file's shards."""

    kind = "vlm"
    description = "Running the VLM"
    is_data = True

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence[Stage]:
        return super().list_goals(
            [plan for plan in plans if plan.may_use_vlm and not plan.is_zero_shot]
        )

    @property
    def model_name(self) -> str:
        """The hub name or directory of the VLM."""
        name = self.plan.settings.vlm.model_name
        assert name
        return name

    @property
    def location(self) -> str:
        """The VLM's hub name, or the absolute path of its directory."""
        path = Path(self.model_name)
        return str(path.resolve()) if path.is_dir() else self.model_name

    @property
    def pinned_name(self) -> str:
        """The `location` for a model file, with the commit of a hub model."""
        return pin_revision(self.location)

    @property
    def scores_options(self) -> bool:
        """Whether the file also ranks the options of each question that has any."""
        return False

    @property
    def answer_list(self) -> Sequence[str]:
        """The answers that the file ranks for each other question."""
        return ()

    @property
    def vlm(self) -> LazyVlm:
        """A new reference to the VLM. Its memory is freed with the last user of the reference."""
        runtime = self.plan.settings.runtime
        return LazyVlm(self.model_name, runtime.device, runtime.precision)

    @property
    def questions(self) -> QuestionsStage:
        return QuestionsStage.get(self.plan, self.split)

    @property
    def images(self) -> ImagesStage:
        if self.plan.settings.data.features:
            raise PipelineError(
                f"--vlm {self.model_name} reads the images, which a run with --features does not "
                "have. Omit --features, or pass --vlm none."
            )
        return ImagesStage.get(self.plan, self.split)

    def get_inputs(self) -> dict[str, Stage]:
        return {"questions": self.questions, "images": self.images}

    def make_key(self) -> dict[str, Any]:
        images_fingerprint = self.images.artifact.fingerprint
        key: dict[str, Any] = {
            "model": make_weights_key(self.model_name, self.plan.locator.hasher),
            "version": VLM_OUTPUTS_VERSION,
            "precision": self.plan.settings.runtime.precision,
            **make_split_decoder_key(self.split.dataset, self.split.name, images_fingerprint),
        }
        if self.scores_options:
            key["options"] = True
        if self.answer_list:
            key["answer_list"] = compute_fingerprint(list(self.answer_list))
        return key

    def check_requirements(self, preflight: Preflight) -> None:
        preflight.run_once(self.model_name, partial(_check_weights, self.model_name, preflight))
        option_count = MAX_SCORED_OPTIONS if self.scores_options or self.answer_list else 0
        row_bytes = make_row_dtype(*read_output_widths(self.model_name), option_count).itemsize
        question_count = len(self.split.dataset.get_questions(self.split.name).questions)
        size = max(0, question_count * row_bytes - count_partial_bytes(self.path))
        preflight.add_storage("VLM outputs", self.path, size)
        # Without a download of images before it, the stage itself fails soon enough.
        if self.images.path in preflight.pending_paths and self.images.missing_downloads:
            vlm = self.vlm
            answer = partial(_run_on_synthetic_image, vlm)
            preflight.run_once(repr(vlm), partial(run_dry_run, "the VLM", answer, vlm.device))

    def write(self, output_path: Path, *, force: bool) -> None:
        self.make_job(force).write(output_path)

    def join_writer(self, partial_path: Path, *, force: bool) -> None:
        self.make_job(force).join_workers(partial_path)

    def make_job(self, force: bool = False) -> "VlmJob":
        """Return the job that writes this file. With `force`, it reuses no earlier rows."""
        from vqaflow.pipeline.features.vlm_outputs import VlmJob
        from vqaflow.pipeline.runtime.devices import count_gpus

        settings = self.plan.settings
        checksums = self.split.dataset.get_image_checksums(self.split.name)
        return VlmJob(
            self.vlm,
            self.questions.load(),
            replace(ImageIndex.load(self.images.path), checksums=checksums),
            reusable=[] if force else self._list_reusable_files(),
            skip_bad_images=settings.data.skip_bad_images,
            scores_options=self.scores_options,
            answer_list=tuple(self.answer_list),
            label=f"Running the VLM on {self.split.name}",
            process_count=settings.runtime.processes or max(1, count_gpus(settings.runtime.device)),
        )

    def _list_reusable_files(self) -> list[Path]:
        """Return the finished and partial VLM outputs files of every data set."""
        directory = self.plan.work_dir / VlmOutputsStage.kind
        return [*directory.glob("*.h5"), *directory.glob(f"*.h5.*/{PARTIAL_FILE_NAME}")]


def _check_weights(name: str, preflight: Preflight) -> None:
    """Reject an unsupported model, and require disk space for weights that are not cached."""
    check_vlm(name)
    if size := sum(count_download_bytes(name, file) for file in list_weights_files(name)):
        preflight.add_storage("VLM weights to download", get_hub_cache_directory() / name, size)


def _run_on_synthetic_image(vlm: LazyVlm) -> None:
    """Fetch and load the VLM's weights, and answer one question."""
    from PIL import Image

    model = vlm.model
    state = model.encode_image(Image.radial_gradient("L").convert("RGB"))
    model.generate_answers(state, ["What is this?"])
