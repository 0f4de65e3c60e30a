"""The `Answerer` of --model zero-shot."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np
from PIL.Image import Image

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.features.vlm_loading import LazyVlm
from vqaflow.pipeline.inference.answerer import Answerer, AskRequest, ImageInput
from vqaflow.pipeline.inference.attribution import Explainer
from vqaflow.pipeline.inference.choices import validate_choices
from vqaflow.pipeline.inference.image_cache import ImageFeatureCache
from vqaflow.pipeline.inference.model_file.zero_shot import (
    CHOICE_FORMAT,
    OPEN_FORMAT,
    ZeroShotModel,
)
from vqaflow.pipeline.inference.reply import Answer, Reply
from vqaflow.pipeline.inference.vlm_runner import VlmRunner
from vqaflow.pipeline.inference.zero_shot.candidates import (
    Candidates,
    make_free_text_candidates,
    make_option_candidates,
)
from vqaflow.pipeline.inference.zero_shot.policy import ZeroShotPolicy
from vqaflow.pipeline.settings.schema import RuntimeSettings

MAX_LOG_PROBABILITY = -1e-6  # keeps the log-odds finite


class ZeroShotAnswerer(Answerer):
    """A VLM that answers in free text, or among the choices or the model's answer list.

    Args:
        model: The VLM's name, with any calibration.
        runtime: The device, the precision and `sure_above`.
    """

    def __init__(self, model: ZeroShotModel, runtime: RuntimeSettings) -> None:
        self.model = model
        self.sure_above = runtime.sure_above
        self._vlm = LazyVlm(model.vlm_name, runtime.device, runtime.precision)
        self._policy = ZeroShotPolicy(model, runtime.sure_above)
        self._runner = VlmRunner(self._vlm)
        self._image_cache = ImageFeatureCache(self._encode_images)

    @property
    def answers(self) -> list[str]:
        """The answer list, which is empty if open questions are answered in free text."""
        return self.model.answer_list

    @property
    def vlm_name(self) -> str:
        """The hub name or directory of the VLM."""
        return self.model.vlm_name

    def load_encoders(self) -> Self:
        """Load the VLM now.

        Raises:
            PipelineError: Its weights differ from those that were calibrated.
        """
        self.model.check_weights(self._vlm.model.weights_id)
        return self

    def _predict_question(
        self, image: ImageInput, question: str, top: int, choices: Sequence[str] = ()
    ) -> Reply:
        return self._predict_requests([AskRequest(image, question, top, choices)])[0]

    def _predict_requests(self, requests: Sequence[AskRequest]) -> list[Reply]:
        """Answer each run of consecutive requests about one image object in one batch."""
        replies: list[Reply] = []
        with self._runner.lock:
            for _, group in groupby(requests, key=lambda request: id(request.image)):
                replies += self._predict_image(list(group))
        return replies

    def _predict_questions(
        self, questions: Questions, images: ImageIndex, *, skip_bad_images: bool
    ) -> Predictions:
        with self._runner.write_outputs(
            questions,
            images,
            skip_bad_images=skip_bad_images,
            scores_options=True,
            answer_list=tuple(self.answers),
        ) as path:
            return self._policy.predict_split(questions, path)

    def _predict_image(self, requests: Sequence[AskRequest]) -> Iterator[Reply]:
        choices = [validate_choices(request.choices) for request in requests]
        image, features = self._image_cache.load_image(requests[0].image)
        state = features["state"]
        questions = [request.question for request in requests]
        outputs = self._vlm.model.generate_answers(state, questions)
        candidates = [
            self._rank_answers(state, question, choices[row], outputs.select_rows([row]))
            for row, question in enumerate(questions)
        ]
        embeddings = outputs.image_embeddings.astype(np.float32)
        assessments = self._policy.evaluate_answers(questions, candidates, embeddings)
        for row, request in enumerate(requests):
            texts, assessment = candidates[row].texts, assessments[row]
            is_free_text = not (choices[row] or self.answers)
            rescore_images = partial(
                self._rescore_images, request.question, texts, is_free_text=is_free_text
            )
            yield Reply(
                question=request.question,
                answers=list(map(Answer, texts[: request.top], assessment.probabilities.tolist())),
                doubts=assessment.doubts,
                out_of_distribution=assessment.is_out_of_distribution,
                unknown_words=[],
                unread="",
                explainer=Explainer(
                    image=image,
                    rescore_images=rescore_images,
                    is_slow=self._vlm.device.type == "cpu",
                ),
            )

    def _rank_answers(
        self, state: Any, question: str, choices: Sequence[str], outputs: VlmOutputs
    ) -> Candidates:
        """Rank the choices or the answer list, or else return the one answer of `outputs`."""
        options = choices or self.answers
        if not options:
            return make_free_text_candidates(
                outputs.answers[0], outputs.answer_log_probabilities[0]
            )
        scores = self._vlm.model.rank_options(state, question, options)
        return make_option_candidates(options, scores, CHOICE_FORMAT if choices else OPEN_FORMAT)

    def _rescore_images(
        self, question: str, texts: Sequence[str], images: Sequence[Image], *, is_free_text: bool
    ) -> np.ndarray:
        """Return the [N, 3] support for `texts[0]` on N images, as `compute_answer_support` does.

        The probabilities are 0 for a calibrated model, whose calibration excludes occluded images.
        """
        model = self._vlm.model
        with self._runner.lock:
            states = map(model.encode_image, images)
            scores = np.array([model.score_options(state, question, texts) for state in states])
        totals = 0 if is_free_text else np.logaddexp.reduce(scores, axis=1)
        log_probabilities = np.minimum(scores[:, 0] - totals, MAX_LOG_PROBABILITY)
        log_odds = log_probabilities - np.log(-np.expm1(log_probabilities))
        probabilities = (
            np.zeros(len(images)) if self.model.estimators else np.exp(log_probabilities)
        )
        return np.column_stack([log_odds, log_probabilities, probabilities])

    def _encode_images(self, images: Sequence[Image]) -> list[dict[str, Any]]:
        return [{"state": self._runner.encode_image(image)} for image in images]
