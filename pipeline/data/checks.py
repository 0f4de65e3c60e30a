"""The data check: finds properties of the data that would skew a score, before training.

To add a check, write a function from `CheckInputs` to its findings, and list it in `CHECKS`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from vqaflow.pipeline.data.answers.classes import AnswerClasses
from vqaflow.pipeline.data.answers.normalization import fold_case, parse_number
from vqaflow.pipeline.data.answers.rules import (
    OFFICIAL_RULES,
    RULES,
    find_out_of_vocabulary,
    get_applicable_rules,
    select_class_rule,
)
from vqaflow.pipeline.data.records import Annotations, Questions, Record
from vqaflow.pipeline.data.text.tokenizer import count_truncated
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.errors import format_items

MAX_LISTED_ANSWERS = 5
MAX_LISTED_SPELLINGS = 3  # per answer
MAX_SPELLING_CHARACTERS = 30
MAX_LISTED_QUESTIONS = 3
MAX_QUESTION_CHARACTERS = 60
MIN_SINGLE_ANSWER_GROUPS = 5  # fewer groups of images often have one answer at random


@dataclass(frozen=True)
class DataCheck(Record):
    """The artifact of the data check."""

    splits: list[str]  # a summary line for each split
    findings: list[str]  # sentences for the user

    def __str__(self) -> str:
        findings = self.findings or ["Nothing was found that would skew a score."]
        return "\n  ".join(["Data check", *self.splits, *findings])


@dataclass(frozen=True)
class CheckInputs:
    """The data that a check can inspect. The mappings are keyed by split name."""

    questions: Mapping[str, Questions]  # the evaluation split is last
    annotations: Mapping[str, Annotations]  # may lack the evaluation split
    dataset_findings: Sequence[str]
    tokenizer: Tokenizer
    max_tokens: int
    answer_classes: Sequence[str]
    untrained_classes: Sequence[str] = ()  # those that no training row has as its answer

    @cached_property
    def image_keys(self) -> dict[str, set[int | str]]:
        """The distinct images of each split."""
        return {name: set(split.image_keys.tolist()) for name, split in self.questions.items()}

    @property
    def eval_annotations(self) -> Annotations | None:
        """The annotations of the evaluation split, or None if it has no answers."""
        return self.annotations.get(list(self.questions)[-1])

    @cached_property
    def answer_texts(self) -> set[str]:
        """The distinct answers of all splits, as they are spelled."""
        return {
            split.texts[text_index]
            for split in self.annotations.values()
            for text_index in np.unique(split.answers[split.answers >= 0]).tolist()
        }


def check_image_overlap(inputs: CheckInputs) -> Iterator[str]:
    """Report each pair of splits that have images in common."""
    images = inputs.image_keys
    for first, second in combinations(images, 2):
        overlap_count = len(images[first] & images[second])
        if overlap_count:
            yield (
                f"{overlap_count:,} of the {len(images[second]):,} {second} images are also in "
                f"{first}."
            )


def report_dataset_findings(inputs: CheckInputs) -> Iterator[str]:
    """Report what the data set found while it read its files."""
    yield from inputs.dataset_findings


def check_merged_spellings(inputs: CheckInputs) -> Iterator[str]:
    """Report distinct answers, such as mW and MW, that the matching rule treats as one."""
    rule = select_class_rule(inputs.annotations.values())
    normalize = RULES[rule].class_normalizer
    spellings_by_answer: dict[str, set[str]] = {}
    for text in sorted(inputs.answer_texts):
        spellings_by_answer.setdefault(normalize(text), set()).add(text)
    merged = [_format_spellings(group) for group in spellings_by_answer.values() if len(group) > 1]
    if merged:
        yield (
            f"Rule {rule} merges the spellings of {len(merged):,} answer(s): "
            f"{format_items(merged, MAX_LISTED_ANSWERS)}. --rule exact keeps them apart."
        )


def check_number_spellings(inputs: CheckInputs) -> Iterator[str]:
    """Report answers, such as 1 and 1.0, that are one number and that the rule keeps apart."""
    rule = select_class_rule(inputs.annotations.values())
    if rule in OFFICIAL_RULES or RULES[rule].tolerance is not None:
        return
    normalize = RULES[rule].class_normalizer
    spellings_by_value: dict[Decimal, set[str]] = {}
    for text in inputs.answer_texts:
        value = parse_number(text)
        if value is not None and not text.endswith("%"):
            spellings_by_value.setdefault(value, set()).add(normalize(text))
    listings = [
        _format_spellings(spellings, " and ")
        for _, spellings in sorted(spellings_by_value.items())
        if len(spellings) > 1
    ]
    if listings:
        yield (
            f"{len(listings):,} number(s) have several spellings, which are different answers: "
            f"{format_items(listings, MAX_LISTED_ANSWERS)}. Use one spelling for each number."
        )


def check_single_answer_questions(inputs: CheckInputs) -> Iterator[str]:
    """Report the repeated training questions whose text alone determines the answer."""
    rows_by_question: dict[str, list[tuple[str, int | str]]] = {}
    training_names = list(inputs.questions)[:-1] or list(inputs.annotations)
    for name in training_names:
        questions, annotations = inputs.questions[name], inputs.annotations[name]
        answers = map(annotations.texts.__getitem__, annotations.majority.tolist())
        rows = zip(answers, questions.group_keys.tolist(), strict=True)
        for question, row in zip(questions.questions, rows, strict=True):
            rows_by_question.setdefault(fold_case(question), []).append(row)
    listings = []
    for question, question_rows in sorted(rows_by_question.items(), key=lambda item: -len(item[1])):
        if len({group for _, group in question_rows}) < MIN_SINGLE_ANSWER_GROUPS:
            continue
        if len({fold_case(answer) for answer, _ in question_rows}) == 1:
            answer = question_rows[0][0][:MAX_SPELLING_CHARACTERS]
            listings.append(f'"{question[:MAX_QUESTION_CHARACTERS]}" ({answer})')
    if listings:
        yield (
            f"{len(listings):,} repeated training question(s) have one answer only, so the model "
            f"can answer them without the image: {format_items(listings, MAX_LISTED_QUESTIONS)}. "
            "Add rows in which they have other answers."
        )


def check_max_score(inputs: CheckInputs) -> Iterator[str]:
    """Report the highest reachable score, if the rule gives no answer to some question 100."""
    annotations = inputs.eval_annotations
    if annotations is None:
        return
    rule = get_applicable_rules(annotations)[0]
    all_answers = AnswerClasses(annotations.texts, RULES[rule])
    scores = all_answers.compute_targets(annotations, annotations.answers.shape[1]).scores
    max_score = round(100 * float(scores.max(1).mean(dtype=float)), 2)
    if max_score < 100:
        yield (
            f"The highest reachable score under rule {rule} is {max_score:.2f}, because it counts "
            "a question's different answers as votes. If they are alternatives, pass --rule any."
        )


def check_truncated_questions(inputs: CheckInputs) -> Iterator[str]:
    """Report the number of questions that exceed the token limit."""
    texts = [text for split in inputs.questions.values() for text in split.questions]
    count = count_truncated(inputs.tokenizer, texts, inputs.max_tokens)
    if count:
        yield f"{count:,} question(s) are truncated to {inputs.max_tokens} tokens (--max-words)."


def check_out_of_vocabulary_answers(inputs: CheckInputs) -> Iterator[str]:
    """Report the percentage of evaluation questions that no answer class matches."""
    annotations = inputs.eval_annotations
    if annotations is None:
        return
    rule = get_applicable_rules(annotations)[0]
    trained_classes = set(inputs.answer_classes).difference(inputs.untrained_classes)
    mask = find_out_of_vocabulary(annotations, trained_classes, rule)
    if mask.any():
        yield describe_out_of_vocabulary_answers(100 * float(mask.mean()))


def check_untrained_answers(inputs: CheckInputs) -> Iterator[str]:
    """Report the answer classes, as from --answer-list, that the model has no row to learn from."""
    if inputs.untrained_classes:
        names = [f'"{text[:MAX_SPELLING_CHARACTERS]}"' for text in inputs.untrained_classes]
        yield (
            f"{len(names):,} answer class(es) have no training row, so the model does not learn "
            f"them: {format_items(names, MAX_LISTED_ANSWERS)}."
        )


# The findings are reported in this order.
CHECKS: list[Callable[[CheckInputs], Iterator[str]]] = [
    check_image_overlap,
    report_dataset_findings,
    check_merged_spellings,
    check_number_spellings,
    check_single_answer_questions,
    check_max_score,
    check_truncated_questions,
    check_untrained_answers,
    check_out_of_vocabulary_answers,
]


def check_data(
    questions: Mapping[str, Questions],
    annotations: Mapping[str, Annotations],
    sources: Mapping[str, str],
    dataset_findings: Sequence[str],
    training_set_path: Path,
    max_tokens: int,
) -> DataCheck:
    """Summarize the splits, and run all `CHECKS`.

    Args:
        questions: The questions by split name, with the evaluation split last.
        annotations: The annotations by split name. The evaluation split may be absent.
        sources: A description of each split's files, by split name.
        dataset_findings: Sentences from the data set, which are included unchanged.
        training_set_path: The saved `TrainingSet`, for its tokenizer and answer classes.
        max_tokens: The value of --max-words.
    """
    training_set = TrainingSet.load(training_set_path)
    inputs = CheckInputs(
        questions,
        annotations,
        dataset_findings,
        Tokenizer.from_str(training_set.tokenizer),
        max_tokens,
        training_set.answers,
        _list_untrained_classes(training_set),
    )
    summaries = [
        f"{name}: {len(split.questions):,} questions on {len(inputs.image_keys[name]):,} images, "
        f"from {sources[name]}"
        for name, split in questions.items()
    ]
    findings = [finding for check in CHECKS for finding in check(inputs)]
    return DataCheck(summaries, findings)


def describe_out_of_vocabulary_answers(percent: float) -> str:
    """Return the finding that `percent` of the scored questions match no answer class."""
    return (
        f"{percent:.2f}% of the scored questions have an answer that is not among the model's "
        "trained classes, so it has not learned to answer them."
    )


def _list_untrained_classes(training_set: TrainingSet) -> list[str]:
    """Return the classes that are neither the answer nor an option of any training row."""
    rows = range(len(training_set.choices or ()))
    options = {fold_case(text) for row in rows for text in training_set.get_choices(row)}
    answers = training_set.list_untrained_answers()
    return [answer for answer in answers if fold_case(answer) not in options]


def _format_spellings(spellings: set[str], separator: str = " = ") -> str:
    listed = sorted(spellings)[:MAX_LISTED_SPELLINGS]
    return separator.join(f'"{text[:MAX_SPELLING_CHARACTERS]}"' for text in listed)
