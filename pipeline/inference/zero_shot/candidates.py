"""Turns a VLM's outputs into ranked answers with uncalibrated probabilities."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.extract.vlm.outputs import OptionScores
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.features.vlm_store import VlmOutputStore
from vqaflow.pipeline.inference.model_file.zero_shot import CHOICE_FORMAT, OPEN_FORMAT

MIN_PROBABILITY = 1e-6  # 0 is reserved for an answer that has no probability
QUESTIONS_PER_READ = 4096


class Candidates(NamedTuple):
    """The N answers to one question, by descending probability."""

    texts: list[str]
    probabilities: np.ndarray  # [N] fp32
    question_format: str  # `OPEN_FORMAT` or `CHOICE_FORMAT`


class CandidateBatch(NamedTuple):
    """The answers to B questions."""

    indices: np.ndarray  # [B] of the questions
    candidates: list[Candidates]  # [B]
    image_embeddings: np.ndarray  # [B, C]


def make_free_text_candidates(answer: str, log_probability: float) -> Candidates:
    """Return a generated answer with its likelihood."""
    probability = max(float(np.exp(log_probability)), MIN_PROBABILITY)
    return Candidates([answer], np.array([probability], np.float32), OPEN_FORMAT)


def make_option_candidates(
    options: Sequence[str], scores: OptionScores, question_format: str
) -> Candidates:
    """Return the options that one question's `scores` rank, with probabilities that sum to 1."""
    is_scored = scores.indices >= 0
    log_probabilities = scores.log_probabilities[is_scored]
    probabilities = np.exp(log_probabilities - np.logaddexp.reduce(log_probabilities))
    texts = [options[index] for index in scores.indices[is_scored].tolist()]
    return Candidates(texts, probabilities.astype(np.float32), question_format)


def iter_stored_candidates(
    outputs_path: Path, questions: Questions, answer_list: Sequence[str]
) -> Iterator[CandidateBatch]:
    """Yield the answers to those `questions` whose image was not skipped.

    Args:
        outputs_path: The VLM outputs file of `questions`, written with their options ranked.
        questions: The questions.
        answer_list: The options that the file ranks for a question without choices.
    """
    with VlmOutputStore([outputs_path]) as store:
        answered_indices = np.flatnonzero(store.is_answered)
        for start in range(0, len(answered_indices), QUESTIONS_PER_READ):
            indices = answered_indices[start : start + QUESTIONS_PER_READ]
            outputs, option_scores = store.read(indices), store.read_options(indices)
            candidates = []
            for row, index in enumerate(indices.tolist()):
                scores = OptionScores(*(array[row] for array in option_scores))
                if choices := questions.get_choices(index):
                    item = make_option_candidates(choices, scores, CHOICE_FORMAT)
                elif answer_list:
                    item = make_option_candidates(answer_list, scores, OPEN_FORMAT)
                else:
                    log_probability = outputs.answer_log_probabilities[row]
                    item = make_free_text_candidates(outputs.answers[row], log_probability)
                candidates.append(item)
            yield CandidateBatch(indices, candidates, outputs.image_embeddings.astype(np.float32))
