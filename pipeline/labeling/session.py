"""The state of one `vqaflow label` command, which all of its tabs share."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from vqaflow.pipeline.data.datasets.custom import CustomSettings
from vqaflow.pipeline.data.labels.rows import make_label_key, normalize_text
from vqaflow.pipeline.data.labels.table import LabelTable
from vqaflow.pipeline.data.question_text import fold_question
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.hub_models import is_hub_model
from vqaflow.pipeline.labeling.catalog import ImageCatalog
from vqaflow.pipeline.labeling.encoding import EncodingTask
from vqaflow.pipeline.labeling.existing import read_existing_labels
from vqaflow.pipeline.labeling.image_queue import ImageQueue
from vqaflow.pipeline.labeling.options import LabelingOptions
from vqaflow.pipeline.labeling.ranking import RankingTask
from vqaflow.pipeline.labeling.saved_state import SavedState, TrainingResult
from vqaflow.pipeline.labeling.store import LabelChange, LabelStore
from vqaflow.pipeline.labeling.suggestions import ModelSource, SuggestionTask
from vqaflow.pipeline.labeling.training import TrainingTask
from vqaflow.pipeline.settings.zero_shot import ZERO_SHOT, choose_zero_shot_vlm

MAX_QUESTIONS = 20
# The flags that say where the classes and the pretrained weights of --model are.
MODEL_OVERRIDES = ("question_encoder", "detector", "detector_weights", "text_model", "vlm")


class LabelingSession:
    """The labels, the queue and the background tasks, which run within a `with` block.

    Constructing it loads no model and decodes only the images of the user's own tables.

    Args:
        options: The directory and the training settings.
        questions: The questions to ask about each image. By default, those of the last session.
        model: The source of the first suggestions. By default, the last trained model or zero-shot.

    Attributes:
        lock: Guards `store`, `queue` and `state`.
    """

    def __init__(
        self, options: LabelingOptions, questions: Sequence[str] = (), model: str | None = None
    ) -> None:
        self.options = options
        self.settings = settings = options.resolve_settings()
        self.lock = lock = threading.RLock()
        if not os.access(options.directory, os.W_OK):
            raise PipelineError(f"Cannot write labels in {options.directory}. Make it writable.")
        assert isinstance(settings.data, CustomSettings)
        table = LabelTable(options.table_path)
        existing = read_existing_labels(table.path, settings.data, settings.runtime.work_dir)
        catalog = ImageCatalog(options.directory, existing.predicted_images)
        self.store = store = LabelStore(table, catalog, existing)

        directory = options.get_state_directory(settings)
        directory.mkdir(parents=True, exist_ok=True)
        self._state_path = directory / "state.json"
        self.state = SavedState.load(self._state_path)
        self.queue = queue = ImageQueue(store, self.state)
        self.encoding = EncodingTask(directory, options, store, queue, lock)
        self.ranking = RankingTask(directory, store, queue, self.encoding, lock)
        self.suggesting = SuggestionTask(directory, store, queue, lock)
        self.training = TrainingTask(directory, options, self.encoding, self._add_result)
        self._tasks = self.suggesting, self.encoding, self.ranking, self.training
        self.suggesting.model = self._select_model(model)
        if questions:
            self.set_questions(questions)

    def __enter__(self) -> Self:
        for task in self._tasks:
            task.start()
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._tasks:
            task.stop()

    def notify_tasks(self) -> None:
        """Make the background tasks check for work."""
        for task in self._tasks:
            task.notify()

    def set_questions(self, questions: Sequence[str]) -> None:
        """Replace the questions. The labels of a removed question stay in the table."""
        texts = [normalize_text(question, "question") for question in questions]
        text_by_key = {fold_question(text): text for text in texts}
        if not 0 < len(text_by_key) <= MAX_QUESTIONS:
            raise PipelineError(f"Type 1 to {MAX_QUESTIONS} questions, one on each line.")
        with self.lock:
            self.state.questions = list(text_by_key.values())
            self.state.save(self._state_path)

    def apply_changes(self, changes: Sequence[LabelChange]) -> list[LabelChange]:
        """Write labels to disk, and return the conflicts. See `LabelStore.apply`."""
        for change in changes:
            self.get_image_path(change.image)
        with self.lock:
            return self.store.apply(changes)

    def set_dismissed(self, image: str, question: str, answer: str, *, is_dismissed: bool) -> None:
        """Skip a question if `answer` is "", or else stop listing that label as an error."""
        self.get_image_path(image)
        entry = (*make_label_key(image, normalize_text(question, "question")), answer)
        with self.lock:
            if is_dismissed:
                self.state.dismissed.add(entry)
            else:
                self.state.dismissed.discard(entry)
            self.state.save(self._state_path)

    def clear_skipped(self) -> None:
        """Return the skipped questions to the queue."""
        with self.lock:
            self.state.dismissed = {entry for entry in self.state.dismissed if entry[2]}
            self.state.save(self._state_path)

    def get_image_path(self, image: str) -> Path:
        """Return the path of a listed image. Raise `PipelineError` for any other name."""
        if image not in self.store.catalog.index_by_name:
            raise PipelineError(f"{image} is not an image of {self.options.directory}. Reload.")
        return self.options.directory / image

    def describe_training_requirement(self) -> str:
        """Return a sentence on the labels that training still needs, or "" if it can start."""
        with self.lock:
            if count := self.store.count_missing_images():
                return f"Label {count} more image{'' if count == 1 else 's'} to train."
            answers = (label.answer for label in self.store.labels.values())
            first_answer = next(answers, "")
            if all(answer == first_answer for answer in answers):
                return "Label an image with another answer to train."
        return ""

    def start_training(self) -> None:
        """Start a training in the background. Raise `PipelineError` if labels are missing."""
        if requirement := self.describe_training_requirement():
            raise PipelineError(requirement)
        self.training.request_training(len(self.store.labels))

    def _add_result(self, result: TrainingResult) -> None:
        with self.lock:
            results = self.state.results
            results[:] = [other for other in results if other.run_directory != result.run_directory]
            results.append(result)
            self.state.save(self._state_path)
        self.suggesting.use_model(self._make_trained_source(result))

    def _select_model(self, source: str | None) -> ModelSource | None:
        runtime = self.settings.runtime
        if source and source != ZERO_SHOT:
            if not is_hub_model(source) and not Path(source).expanduser().exists():
                raise PipelineError(
                    f"--model {source} does not exist. Pass a model.h5, an exported directory, "
                    "hf://OWNER/NAME or zero-shot. To train another network, name it in --config."
                )
            flags = self.options.flags
            overrides = {name: flags[name] for name in MODEL_OVERRIDES if name in flags}
            return ModelSource(source, runtime, overrides, Path(source).name)
        results = self.state.results
        if not source and results and (results[-1].run_directory / "model.h5").exists():
            return self._make_trained_source(results[-1])
        if not source and not self.settings.vlm.model_name:
            return None
        overrides = {"vlm": choose_zero_shot_vlm(self.settings.vlm.vlm)}
        return ModelSource(ZERO_SHOT, runtime, overrides, ZERO_SHOT)

    def _make_trained_source(self, result: TrainingResult) -> ModelSource:
        settings = self.settings
        # The model file stores a URL without its credentials, so pass the original.
        overrides = {**settings.components, "detector_weights": settings.detector.detector_weights}
        return ModelSource(
            str(result.run_directory / "model.h5"),
            settings.runtime,
            {name: value for name, value in overrides.items() if value},
            "your model",
        )
