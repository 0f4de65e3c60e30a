"""Computes suggested answers ahead of the queue, with a zero-shot or a trained model."""

import threading
from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from vqaflow.pipeline.data.labels.rows import LabelKey, make_label_key
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.labeling.background import BackgroundTask
from vqaflow.pipeline.labeling.image_queue import ImageQueue
from vqaflow.pipeline.labeling.store import LabelStore
from vqaflow.pipeline.labeling.worker import Worker, WorkerExitedError
from vqaflow.pipeline.settings.schema import RuntimeSettings
from vqaflow.pipeline.settings.zero_shot import ZERO_SHOT

PREFETCHED_IMAGES = 120  # these also fill the grid
TOP_ANSWERS = 3
MAX_CHOICES = 20
MIN_LABELS_PER_CHOICE = 3


class ModelSource(NamedTuple):
    """The arguments of `load_answerer`, with the model's name on the page."""

    source: str
    runtime: RuntimeSettings
    overrides: Mapping[str, Any]
    title: str


class Suggestion(NamedTuple):
    """A model's answers to one question about one image."""

    answers: list[str]  # by descending probability; empty if the model rejected the input
    probability: float
    model_title: str
    model_source: str
    choices: tuple[str, ...]  # to which the model was restricted


class SuggestionModel:
    """Holds the loaded model in a `Worker`."""

    def __init__(self, model: ModelSource) -> None:
        from vqaflow.pipeline.inference.loading import load_answerer

        self._model = model
        self._answerer = load_answerer(model.source, model.runtime, dict(model.overrides))

    def predict_suggestions(
        self, path: Path, choices: Mapping[str, tuple[str, ...]]
    ) -> list[Suggestion]:
        """Answer each question of `choices` about the image at `path`."""
        from vqaflow.pipeline.inference.answerer import AskRequest

        requests = [AskRequest(path, text, TOP_ANSWERS, choices[text]) for text in choices]
        return [
            Suggestion(
                [answer for answer, _ in reply.answers if answer.strip()],
                float(reply.answers[0].probability),
                self._model.title,
                self._model.source,
                tuple(request.choices),
            )
            for request, reply in zip(requests, self._answerer.ask_many(requests), strict=True)
        ]


class SuggestionTask(BackgroundTask):
    """Keeps suggestions ready for the next training images. A scored image never gets one.

    Attributes:
        model: The model to use, if any. Suggestions of the previous one last until replaced.
        suggestions: By label key.
    """

    name = "suggestions"
    niceness = 5  # the user may be waiting for a suggestion

    def __init__(
        self, log_directory: Path, store: LabelStore, queue: ImageQueue, lock: threading.RLock
    ) -> None:
        super().__init__(log_directory)
        self.model: ModelSource | None = None
        self.suggestions: dict[LabelKey, Suggestion] = {}
        self._store = store
        self._queue = queue
        self._lock = lock
        self._loaded_model: ModelSource | None = None

    @property
    def is_loading(self) -> bool:
        return not self.error and self.model != self._loaded_model

    def use_model(self, model: ModelSource) -> None:
        """Load `model` in the background, even if the previous one failed."""
        self.model = model
        self.error = ""
        self.notify()

    def run_step(self) -> bool:
        model = self.model
        try:
            return model is not None and self._run_model_step(model)
        except PipelineError:
            if self.model is model:  # otherwise the failed model has been replaced meanwhile
                raise
            return True

    def _run_model_step(self, model: ModelSource) -> bool:
        worker = self.worker
        if worker is None or model != self._loaded_model:
            self._loaded_model = None
            self.start_worker(partial(SuggestionModel, model))
            self._loaded_model = model
            return True
        with self._lock:
            request = self._select_request(model)
        if request:
            self._compute_suggestions(worker, model, *request)
        return request is not None

    def _compute_suggestions(
        self, worker: Worker, model: ModelSource, image: str, choices: dict[str, tuple[str, ...]]
    ) -> None:
        path = self._store.catalog.directory / image
        try:
            suggestions = worker.call(SuggestionModel.predict_suggestions, path, choices)
        except WorkerExitedError:
            raise
        except PipelineError:  # such as an unreadable image, which the page reports
            suggestions = [
                Suggestion([], 0, model.title, model.source, options)
                for options in choices.values()
            ]
        with self._lock:
            for question, suggestion in zip(choices, suggestions, strict=True):
                self.suggestions[make_label_key(image, question)] = suggestion

    def _select_request(self, model: ModelSource) -> tuple[str, dict[str, tuple[str, ...]]] | None:
        """Return the first image that lacks a current suggestion, with its questions' choices."""
        queue, store = self._queue, self._store
        leased = [image for image in queue.list_leased_images() if not store.is_scored(image)]
        upcoming = islice(queue.iter_open_images(is_scored=False), PREFETCHED_IMAGES)

        @cache
        def get_choices(question: str) -> tuple[str, ...]:
            is_zero_shot = model.source == ZERO_SHOT
            return select_choices(store.get_answer_counts(question)) if is_zero_shot else ()

        def is_current(image: str, question: str) -> bool:
            suggestion = self.suggestions.get(make_label_key(image, question))
            if suggestion is None or suggestion.model_source != model.source:
                return False
            return suggestion.choices == get_choices(question)

        for image in chain(leased, upcoming):
            questions = queue.list_open_questions(image)
            outdated = [question for question in questions if not is_current(image, question)]
            if outdated:
                return image, {question: get_choices(question) for question in outdated}
        return None


def select_choices(answer_counts: Counter[str]) -> tuple[str, ...]:
    """Return the answers so far if they recur enough to be a fixed set of classes, or else ()."""
    class_count = len(answer_counts)
    are_recurring = answer_counts.total() >= MIN_LABELS_PER_CHOICE * class_count
    return tuple(sorted(answer_counts)) if are_recurring and 2 <= class_count <= MAX_CHOICES else ()
