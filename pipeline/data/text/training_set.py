"""The artifact of the tokenization stage: token ids, soft targets and their vocabularies."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from vqaflow.extract.hub import load_hub_tokenizer
from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.answers.classes import AnswerClasses, SoftTargets, choose_classes
from vqaflow.pipeline.data.answers.priors import find_best_answers
from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.data.records import Annotations, Questions, Record, encode_choices
from vqaflow.pipeline.data.text.glove import read_vectors
from vqaflow.pipeline.data.text.tokenizer import (
    TokenizedQuestions,
    encode_questions,
    get_vocabulary,
    train_word_tokenizer,
)
from vqaflow.pipeline.data.text.word_splitting import SplittingStyle
from vqaflow.pipeline.settings.schema import TextSettings

LabeledSplit = tuple[Questions, Annotations]
MAX_REPEATED_QUESTIONS = 512
MIN_REPEATED_IMAGES = 3  # a question about fewer images may be private


@dataclass(frozen=True)
class TrainingSet(Record):
    """Q training questions of at most T tokens, each with at most A target classes.

    In fine-tuning, the last `replayed_count` rows are labeled by the base model, or are copies of
    the user's rows.
    """

    question_ids: np.ndarray  # [Q]
    image_names: list[str]  # [Q]
    questions: list[str]  # [Q]
    tokens: np.ndarray  # [Q, T]
    lengths: np.ndarray  # [Q]
    target_classes: np.ndarray  # [Q, A]
    target_scores: np.ndarray  # [Q, A]
    tokenizer: str  # JSON
    words: list[str]  # by token id
    answers: list[str]  # by class index, in the spelling that is scored
    question_types: list[str]  # the type "" stands for all questions
    best_answers: list[str]  # the best constant answer for each of `question_types`
    word_vectors: np.ndarray | None = None  # [len(words), width]
    groups: np.ndarray | None = None  # [Q] `Questions.group_keys`; None if they are image names
    choices: list[str] | None = None  # [Q] as in `Questions`
    replayed_count: int = 0
    inherited_questions: list[str] = field(default_factory=list)  # the base model's repeated ones
    inherited_classes: np.ndarray | None = None  # indices of those that the base was trained on
    synthetic_questions: list[str] = field(default_factory=list)  # from the base model's bigrams
    # In distillation, the R replayed rows' targets from teachers that each lack some labeled rows.
    withheld_masks: np.ndarray | None = None  # [H, Q - R] true for the rows that a teacher lacks
    withheld_classes: np.ndarray | None = None  # [H, R, K]
    withheld_scores: np.ndarray | None = None  # [H, R, K]

    @property
    def encoded(self) -> TokenizedQuestions:
        """The token ids with their lengths."""
        return TokenizedQuestions(self.tokens, self.lengths)

    @property
    def is_replayed(self) -> np.ndarray:
        """[Q], true for the rows that must not validate, calibrate or score."""
        return np.arange(len(self.questions)) >= len(self.questions) - self.replayed_count

    @property
    def is_inherited_class(self) -> np.ndarray:
        """[len(answers)], true for the classes that the base model was trained on."""
        mask = np.zeros(len(self.answers), bool)
        if self.inherited_classes is not None:
            mask[self.inherited_classes] = True
        return mask

    @property
    def replay_questions(self) -> list[str]:
        """The questions to ask the base model: those that it stores, then synthetic ones."""
        return self.inherited_questions + self.synthetic_questions

    def exclude_labels(self, rows: np.ndarray) -> "TrainingSet":
        """Return a set in which no teacher's target depends on the labels of `rows`."""
        if self.withheld_masks is None or not len(rows):
            return self
        assert self.withheld_classes is not None
        assert self.withheld_scores is not None
        index = np.flatnonzero(self.withheld_masks[:, rows].all(1))[0]
        classes, scores = self.target_classes.copy(), self.target_scores.copy()
        replayed = np.s_[-self.replayed_count :, : self.withheld_classes.shape[2]]
        classes[replayed] = self.withheld_classes[index]
        scores[replayed] = self.withheld_scores[index]
        return replace(self, target_classes=classes, target_scores=scores)

    def get_choices(self, row: int) -> list[str]:
        """Return the options of the question at index `row`, or [] if it is an open question."""
        return [] if self.choices is None else json.loads(self.choices[row])

    def list_repeated_questions(self) -> list[str]:
        """Return the questions that a model file may store, most frequent first.

        Those of the user's rows alternate with those of the base model.
        """
        pairs = zip(self.questions, self.image_names, strict=True)
        distinct_pairs = dict.fromkeys(compress(pairs, ~self.is_replayed))
        counts = Counter(question for question, _ in distinct_pairs)
        repeated = [
            question
            for question, count in counts.most_common(MAX_REPEATED_QUESTIONS)
            if count >= MIN_REPEATED_IMAGES
        ]
        merged = chain.from_iterable(zip_longest(repeated, self.inherited_questions))
        return list(dict.fromkeys(filter(None, merged)))[:MAX_REPEATED_QUESTIONS]

    def list_untrained_answers(self) -> list[str]:
        """Return the classes that neither a user's row nor the base model's training has."""
        is_labeled = ~self.is_replayed
        is_trained = self.is_inherited_class
        is_trained[self.target_classes[is_labeled][self.target_scores[is_labeled] > 0]] = True
        return list(compress(self.answers, ~is_trained))


class Vocabularies(NamedTuple):
    """The tokenizer and the answer classes of a trained model."""

    tokenizer: str  # JSON
    words: list[str]  # by token id
    answers: list[str]  # by class index


def tokenize_questions(
    splits: Sequence[LabeledSplit],
    settings: TextSettings,
    *,
    pretrained: str | None = None,
    glove: Path | None = None,
    extra: LabeledSplit | None = None,
    base: Vocabularies | None = None,
    style: SplittingStyle = "vqa",
) -> TrainingSet:
    """Build the vocabularies from the training questions only, and encode those questions.

    Args:
        splits: The training splits.
        settings: The limits on the vocabularies and on the question length.
        pretrained: The hub name or directory of a question encoder, whose tokenizer is used
            instead of a trained word vocabulary.
        glove: A file of word vectors to look up the vocabulary in.
        extra: Additional questions. They add no answer classes, and are kept only if one of their
            answers is a class.
        base: The vocabularies of a model to fine-tune. Its token ids and class indices are kept.
        style: How a trained word vocabulary splits questions.
    """
    question_parts = [questions for questions, _ in splits]
    annotation_parts = [annotations for _, annotations in splits]
    classes = choose_classes(
        annotation_parts,
        settings.min_answer_count,
        answer_list=read_answer_list(settings.answer_list) if settings.answer_list else None,
        base_classes=base.answers if base else (),
        max_classes=settings.max_answers,
        options=_iter_options(question_parts),
    )
    width = max(annotations.answers.shape[1] for annotations in annotation_parts)
    targets = SoftTargets.concatenate(
        [classes.compute_targets(annotations, width) for annotations in annotation_parts]
    )
    best_answers = find_best_answers(classes, annotation_parts, targets)
    if extra:
        extra_questions, extra_targets = _select_answerable(extra, classes, width)
        question_parts.append(extra_questions)
        targets = SoftTargets.concatenate([targets, extra_targets])

    texts = [text for part in question_parts for text in part.questions]
    if pretrained:
        tokenizer = Tokenizer.from_str(base.tokenizer) if base else load_hub_tokenizer(pretrained)
    else:
        base_words = base.words if base else ()
        tokenizer = train_word_tokenizer(texts, settings.min_word_count, base_words, style)
    tokens, lengths = encode_questions(tokenizer, texts, settings.max_words)
    words = get_vocabulary(tokenizer)
    log.info("%d questions, %d tokens, %d answers", len(texts), len(words), len(classes.spellings))
    return TrainingSet(
        question_ids=np.concatenate([part.question_ids for part in question_parts]),
        image_names=[name for part in question_parts for name in part.image_names],
        questions=texts,
        tokens=tokens,
        lengths=lengths,
        target_classes=targets.classes,
        target_scores=targets.scores,
        tokenizer=tokenizer.to_str(),
        words=words,
        answers=classes.spellings,
        question_types=list(best_answers),
        best_answers=list(best_answers.values()),
        word_vectors=read_vectors(glove, words) if glove else None,
        groups=_concatenate_groups(question_parts),
        choices=_concatenate_choices(question_parts),
    )


def _iter_options(parts: Sequence[Questions]) -> Iterator[str]:
    for part in parts:
        for row in range(len(part.choices or ())):
            yield from part.get_choices(row)


def _concatenate_groups(parts: Sequence[Questions]) -> np.ndarray | None:
    if any(part.groups is None and part.image_hashes is None for part in parts):
        return None
    return np.concatenate([part.group_keys for part in parts])


def _concatenate_choices(parts: Sequence[Questions]) -> list[str] | None:
    if all(part.choices is None for part in parts):
        return None
    return encode_choices(
        [part.get_choices(row) for part in parts for row in range(len(part.questions))]
    )


def _select_answerable(
    split: LabeledSplit, classes: AnswerClasses, width: int
) -> tuple[Questions, SoftTargets]:
    """Return the questions that have an answer among `classes`, and their targets."""
    questions, annotations = split
    targets = classes.compute_targets(annotations, width)
    mask = targets.scores.any(1)
    log.info("%d of %d extra questions have an answer among the classes", mask.sum(), len(mask))
    return questions.filter_by_mask(mask.tolist()), targets.select_rows(mask)
