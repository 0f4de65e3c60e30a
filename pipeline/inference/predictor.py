"""Answers questions with a trained classifier, through any back end."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL.Image import Image
from tokenizers import Tokenizer

from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.text.tokenizer import (
    TokenizedQuestions,
    encode_questions,
    find_truncated_suffix,
    find_unknown_words,
)
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.features.writer import FeatureRow
from vqaflow.pipeline.inference.answer_scoring import AnswerScorer
from vqaflow.pipeline.inference.answerer import Answerer, AskRequest, ImageInput
from vqaflow.pipeline.inference.backends.base import Backend, EncodedQuestion
from vqaflow.pipeline.inference.blending.blend import Blend
from vqaflow.pipeline.inference.choices import (
    NO_CLASS,
    OptionRanker,
    RankedOptions,
    validate_choices,
)
from vqaflow.pipeline.inference.image_cache import ImageFeatureCache
from vqaflow.pipeline.inference.model_file import ComponentOverrides, StoredModel, load_model
from vqaflow.pipeline.inference.model_file.training_groups import read_training_groups
from vqaflow.pipeline.inference.reply import Answer, Reply
from vqaflow.pipeline.inference.rescoring import AnswerRescorer
from vqaflow.pipeline.inference.split_answers import PairOutputStore, SplitAnswers
from vqaflow.pipeline.inference.split_prediction import SplitPredictor
from vqaflow.pipeline.inference.uncertainty.abstention import (
    NOT_AMONG_CHOICES,
    AbstentionPolicy,
    UncertaintyEstimator,
)
from vqaflow.pipeline.inference.wording import WordingIndex
from vqaflow.pipeline.settings.schema import DEFAULT_SURE_ABOVE, RuntimeSettings

if TYPE_CHECKING:
    from vqaflow.models.base import VqaModel
    from vqaflow.pipeline.inference.vlm_runner import VlmRunner

QUESTION_CACHE_SIZE = 64  # scripts often ask the same few questions about many images


class Predictor(Answerer):
    """A trained model. `vqaflow.load` returns one.

    Args:
        backend: Runs the encoders and the network.
        uncertainty: The calibration and the OOD detectors. Without them, no answer is `sure`.
        sure_above: The minimum probability of a `sure` answer, and the fraction of such answers
            that must be shown to be right.
        blend: Mixes the network's probabilities with those of a kernel regression.
        vlm_runner: Runs the VLM of `blend`, if it has one.
    """

    def __init__(
        self,
        backend: Backend,
        uncertainty: UncertaintyEstimator | None = None,
        sure_above: float = DEFAULT_SURE_ABOVE,
        blend: Blend | None = None,
        vlm_runner: "VlmRunner | None" = None,
    ) -> None:
        if uncertainty and blend and blend.calibration:
            uncertainty = uncertainty._replace(calibration=blend.calibration, record=blend.record)
        self.backend = backend
        self.metadata = backend.metadata
        self.uncertainty = uncertainty
        self.sure_above = sure_above
        self.vlm_runner = vlm_runner
        self.tokenizer = Tokenizer.from_str(self.metadata.tokenizer)
        calibration = None
        if uncertainty and (blend or not backend.is_calibrated):
            calibration = uncertainty.calibration
        self.scorer = AnswerScorer(OptionRanker(self.metadata.answers), blend, calibration)
        self._policy = AbstentionPolicy(uncertainty)
        self._wording = WordingIndex(self.metadata.repeated_questions)
        self._image_cache = ImageFeatureCache(backend.encode_images)
        self._question_cache: dict[str, EncodedQuestion] = {}

    @classmethod
    def from_stored(
        cls,
        stored: StoredModel,
        backend: Backend,
        runtime: RuntimeSettings,
        overrides: ComponentOverrides | None = None,
    ) -> Self:
        """Return the model of `stored`, whose network `backend` runs."""
        vlm_runner = None
        if stored.metadata.vlm:
            from vqaflow.pipeline.features.vlm_loading import LazyVlm
            from vqaflow.pipeline.inference.vlm_runner import VlmRunner

            name = str((overrides or {}).get("vlm") or stored.metadata.vlm["name"])
            vlm_runner = VlmRunner(LazyVlm(name, runtime.device, stored.metadata.precision))  # type: ignore[arg-type]
        predictor = cls(backend, stored.uncertainty, runtime.sure_above, stored.blend, vlm_runner)
        predictor.training_groups = read_training_groups(stored.path)
        return predictor

    @classmethod
    def load(
        cls, path: Path, runtime: RuntimeSettings, overrides: ComponentOverrides | None = None
    ) -> Self:
        """Load a model.h5 with the torch back end. Its encoders are loaded on first use.

        Raises:
            PipelineError: The file is invalid, or needs a custom class that `overrides` lacks.
        """
        from vqaflow.pipeline.inference.backends.torch_backend import TorchBackend
        from vqaflow.pipeline.inference.backends.torch_network import restore_network

        stored = load_model(path)
        network = restore_network(stored, overrides or {})
        backend = TorchBackend(network, stored.metadata, runtime, overrides)
        return cls.from_stored(stored, backend, runtime, overrides)

    @classmethod
    def load_ensemble(
        cls,
        paths: Sequence[Path],
        runtime: RuntimeSettings,
        overrides: ComponentOverrides | None = None,
    ) -> Self:
        """Load several trainings of one network as an ensemble, with the first's other parts."""
        from vqaflow.pipeline.inference.backends.ensemble import EnsembleBackend

        members = [load_model(path) for path in paths]
        backend = EnsembleBackend(members, runtime, overrides or {})
        return cls.from_stored(members[0], backend, runtime, overrides)

    def load_encoders(self) -> Self:
        """Load the encoders immediately, so that their errors precede the first question."""
        self.backend.load_encoders()
        if self.vlm_runner:
            self.metadata.check_vlm(self.vlm_runner.vlm.model.weights_id)
        return self

    @property
    def vlm_name(self) -> str | None:
        """The hub name or directory of the VLM, if the model runs one."""
        return self.metadata.vlm.get("name")

    @property
    def answers(self) -> list[str]:
        """The answer vocabulary, by class index."""
        return self.metadata.answers

    @property
    def training_images(self) -> Collection[int]:
        """The content hashes of the training images."""
        return self.metadata.training_images

    @property
    def network(self) -> "VqaModel":
        """The network's `nn.Module`. Only a torch back end has one."""
        return self.backend.network  # type: ignore[attr-defined]

    def answer_from_features(
        self,
        question: str,
        image: Image,
        features: FeatureRow,
        top: int,
        allow_occlusion: bool = False,
        choices: Sequence[str] = (),
    ) -> Reply:
        """Answer one question about an image whose features are already extracted.

        Args:
            question: The question's text.
            image: The RGB image, in whose pixels the boxes of `features` are given.
            features: The image's row of a features file.
            top: The maximum number of answers in the reply.
            allow_occlusion: Whether `Reply.evidence` may run the image encoder on occluded copies
                of the image. Otherwise it masks regions, which needs no encoder.
            choices: The options to which the answers are restricted, if any.
        """
        request = AskRequest(image, question, top, choices)
        return self._build_replies([request], [(image, features)], allow_occlusion)[0]

    def predict_split(
        self,
        questions: Questions,
        features_path: Path,
        embeddings_path: Path | None = None,
        *,
        control: bool = False,
        check_detector: bool = True,
        allowed_answers: Sequence[str] | None = None,
        vlm_store: PairOutputStore | None = None,
    ) -> Predictions:
        """Answer `questions` in batches, from a features file of their images.

        A question whose image was skipped gets the answer "" with probability 0. One that is out
        of distribution gets its answer with probability 0.

        Args:
            questions: The split's questions and the names of their images.
            features_path: The features file.
            embeddings_path: The frozen text model's hidden states, or None to compute them.
            control: Whether to answer again with shuffled images, and with shuffled questions.
            check_detector: Whether to compare the file's detector weights with the model's.
            allowed_answers: The options of each question that has no choices of its own.
            vlm_store: If the model has a VLM, its outputs for the questions and any controls.
        """
        if self.vlm_runner:
            assert vlm_store is not None
            self.metadata.check_vlm(vlm_store.weights_id)
        open_split = partial(
            self.backend.open_split,
            features_path=features_path,
            embeddings_path=embeddings_path,
            check_detector=check_detector,
        )
        make_answers = partial(
            SplitAnswers, self.scorer, allowed_answers=allowed_answers or (), vlm_store=vlm_store
        )
        predictor = SplitPredictor(open_split, make_answers, self._policy, self.sure_above)
        return predictor.predict(questions, self._tokenize(questions.questions), control=control)

    def _predict_question(
        self, image: ImageInput, question: str, top: int, choices: Sequence[str] = ()
    ) -> Reply:
        return self._predict_requests([AskRequest(image, question, top, choices)])[0]

    def _predict_requests(self, requests: Sequence[AskRequest]) -> list[Reply]:
        if not requests:
            return []
        images = self._image_cache.load_images([request.image for request in requests])
        return self._build_replies(requests, images, allow_occlusion=True)

    def _predict_questions(
        self, questions: Questions, images: ImageIndex, *, skip_bad_images: bool
    ) -> Predictions:
        with ExitStack() as stack:
            path = stack.enter_context(
                self.backend.open_features(images, skip_bad_images=skip_bad_images)
            )
            vlm_store = None
            if runner := self.vlm_runner:
                writing = runner.write_outputs(questions, images, skip_bad_images=skip_bad_images)
                outputs_path = stack.enter_context(writing)
                vlm_store = stack.enter_context(PairOutputStore(outputs_path, questions))
            # The back end verified its encoder's weights when it loaded them.
            return self.predict_split(questions, path, check_detector=False, vlm_store=vlm_store)

    def _build_replies(
        self,
        requests: Sequence[AskRequest],
        images: Sequence[tuple[Image, FeatureRow]],
        allow_occlusion: bool,
    ) -> list[Reply]:
        """Answer `requests` in one batch, given the decoded image and the features of each."""
        texts = [request.question for request in requests]
        tokens = self._tokenize(texts, quiet=True)
        encoded = self._encode_questions(texts, tokens)
        scores = self.backend.score_questions(
            [question.values for question in encoded], [features for _, features in images]
        )
        embeddings = np.stack([row.image_embedding for row in scores])
        vlm_outputs = None
        if self.vlm_runner:
            vlm_outputs = self.vlm_runner.generate_pair_answers(
                [image for image, _ in images], texts
            )
        softmax, free_texts = self.scorer.compute_distribution(
            np.stack([row.probabilities for row in scores]), embeddings, texts, vlm_outputs
        )
        probabilities = self.scorer.calibrate(softmax)
        rankings = list(map(self._rank_answers, requests, probabilities, free_texts))
        answer_classes = np.array([ranked.classes[0] for ranked in rankings])
        top_classes = softmax.argmax(1)

        novelty = self._policy.check_questions(texts, tokens)
        is_blank = np.array([features.get("blank", False) for _, features in images], bool)
        reasons, is_out_of_distribution = self._policy.find_abstentions(
            np.array([ranked.probabilities[0] for ranked in rankings]),
            self.sure_above,
            novelty,
            self._policy.check_images(embeddings, is_blank),
            self._policy.check_pairs(novelty.keys, embeddings),
        )
        reasons[NOT_AMONG_CHOICES] = answer_classes != top_classes

        replies = []
        for row, (question, ranked) in enumerate(zip(texts, rankings, strict=True)):
            image, features = images[row]
            is_class = answer_classes[row] != NO_CLASS
            rescorer = AnswerRescorer(
                backend=self.backend,
                scorer=self.scorer,
                image_cache=self._image_cache,
                vlm_runner=self.vlm_runner,
                question=question,
                question_values=encoded[row].values,
                features=features,
                answer_index=answer_classes[row] if is_class else top_classes[row],
                free_text=free_texts[row],
                has_probability=is_class and not is_out_of_distribution[row],
            )
            reported = np.where(is_out_of_distribution[row], 0, ranked.probabilities)
            unknown_words = find_unknown_words(self.tokenizer, question)
            is_new_wording = unknown_words or not novelty.is_in_distribution[row]
            reply = Reply(
                question=question,
                answers=list(map(Answer, ranked.texts[: requests[row].top], reported.tolist())),
                out_of_distribution=bool(is_out_of_distribution[row]),
                doubts=[reason for reason, applies in reasons.items() if applies[row]],
                unknown_words=unknown_words,
                unread=encoded[row].truncated_suffix,
                nearest_question=self._wording.find_nearest(question) if is_new_wording else None,
                explainer=rescorer.make_explainer(
                    image, scores[row].attention, allow_occlusion=allow_occlusion
                ),
            )
            replies.append(reply)
        return replies

    def _rank_answers(
        self, request: AskRequest, probabilities: np.ndarray, free_text: str
    ) -> RankedOptions:
        if len(request.choices):
            options = validate_choices(request.choices)
            return self.scorer.ranker.rank_options(options, probabilities, free_text)
        return self.scorer.ranker.rank_classes(probabilities, request.top, free_text)

    def _tokenize(self, texts: Sequence[str], *, quiet: bool = False) -> TokenizedQuestions:
        return encode_questions(self.tokenizer, texts, self.metadata.sizes.positions, quiet=quiet)

    def _encode_questions(
        self, texts: Sequence[str], tokens: TokenizedQuestions
    ) -> list[EncodedQuestion]:
        """Return the network's inputs. Those of a frozen text model are cached."""
        sizes = self.metadata.sizes
        if not sizes.state_width:
            return [
                EncodedQuestion(
                    ids[mask], find_truncated_suffix(self.tokenizer, text, sizes.positions)
                )
                for text, ids, mask in zip(texts, tokens.ids, tokens.mask, strict=True)
            ]
        cache = dict(self._question_cache)  # a copy, because other threads read the original
        if new_texts := [text for text in dict.fromkeys(texts) if text not in cache]:
            cache.update(zip(new_texts, self.backend.embed_questions(new_texts), strict=True))
            self._question_cache = dict(list(cache.items())[-QUESTION_CACHE_SIZE:])
        return [cache[text] for text in texts]
