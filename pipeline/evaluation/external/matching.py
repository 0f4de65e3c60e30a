"""Assigns the rows of a predictions file to annotated questions, by id or by image and question."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

from vqaflow.pipeline.data.question_text import fold_question
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.data.tables.conversations import strip_prompt_markup
from vqaflow.pipeline.data.tables.option_answers import ANSWER_FORMATS
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.evaluation.external.image_names import match_image_names
from vqaflow.pipeline.evaluation.external.prediction_file import PredictionFile
from vqaflow.pipeline.evaluation.external.references import References

KeyColumns = dict[str, tuple[list[str], list[str]]]  # by role: the [Q] and the [N] normalized cells
MAX_KEY_CHARACTERS = 80  # in an error message


class MatchedAnswers(NamedTuple):
    """The predictions for M of the Q annotated questions."""

    rows: list[int]  # [M] ascending indices of those questions
    answers: list[str]  # [M]
    matched_by: str  # such as "question id" or "image and question"
    unmatched_count: int  # the rows of the predictions file that belong to no annotated question


def match_predictions(predictions: PredictionFile, references: References) -> MatchedAnswers:
    """Match by question id, unless the images or questions contradict it, and else by those.

    Either file may be a subset of the other. An option's letter is converted to its text.

    Raises:
        PipelineError: Nothing matches, the ids are those of other data, or a question has
            different predictions.
    """
    id_columns = _get_id_columns(predictions, references)
    text_columns = _get_text_columns(predictions, references.questions)
    columns = text_columns
    if id_columns and (not text_columns or _are_ids_confirmed(id_columns, text_columns)):
        columns = id_columns
    if not columns:
        raise PipelineError(
            f"{predictions.path} has no question_id column, and the annotations have no question "
            "text. Add the ids, or name their column with --prediction-columns question_id=NAME."
        )
    reference_keys, prediction_keys = (
        list(zip(*cells, strict=True)) for cells in zip(*columns.values(), strict=True)
    )
    if not text_columns:
        _validate_ids(predictions, references, *id_columns["question id"])
    matched_by = " and ".join(columns)
    if columns is text_columns and len(columns) == 1:
        _require_unique(reference_keys, predictions, matched_by)
    answer_by_row, unmatched_count = _assign_answers(reference_keys, prediction_keys, predictions)
    if not answer_by_row:
        raise PipelineError(
            f"No row of {predictions.path} matches an annotated question by {matched_by}. It has "
            f"{_format_key(prediction_keys[0])}, and the annotations have "
            f"{_format_key(reference_keys[0])}. Check that both are for the same split, or assign "
            "the columns with --prediction-columns."
        )
    rows = sorted(answer_by_row)
    answers = [answer_by_row[row] for row in rows]
    if references.questions and references.questions.choices:
        answers = list(map(_resolve_option, answers, map(references.questions.get_choices, rows)))
    return MatchedAnswers(rows, answers, matched_by, unmatched_count)


def _get_id_columns(predictions: PredictionFile, references: References) -> KeyColumns:
    cells = predictions.keys.get("question_id")
    if cells is None and references.questions is None:
        cells = predictions.keys.get("image")  # VizWiz identifies a question by its image
    if cells is None:
        return {}
    reference_ids = list(map(str, references.annotations.question_ids.tolist()))
    return {"question id": (_normalize_ids(reference_ids), _normalize_ids(cells))}


def _normalize_ids(ids: list[str]) -> list[str]:
    """Return `ids` with 7 in place of 7.0, which pandas may write."""
    return [id_[:-2] if id_.endswith(".0") and id_[:-2].isdecimal() else id_ for id_ in ids]


def _get_text_columns(predictions: PredictionFile, questions: Questions | None) -> KeyColumns:
    columns: KeyColumns = {}
    if questions and (names := predictions.keys.get("image")):
        matches = match_image_names(set(names), set(questions.image_names))
        columns["image"] = questions.image_names, [matches.get(name, name) for name in names]
    if questions and (texts := predictions.keys.get("question")):
        normalize = cache(_normalize_question)
        columns["question"] = list(map(normalize, questions.questions)), list(map(normalize, texts))
    return columns


def _normalize_question(text: str) -> str:
    return fold_question(strip_prompt_markup(text))


def _are_ids_confirmed(id_columns: KeyColumns, text_columns: KeyColumns) -> bool:
    """Return whether some ids match, and all rows that do have the same image and question.

    The question may be part of a longer prompt.
    """
    [(reference_ids, prediction_ids)] = id_columns.values()
    row_by_id = {id_: row for row, id_ in enumerate(reference_ids)}
    pairs = [(row_by_id[id_], row) for row, id_ in enumerate(prediction_ids) if id_ in row_by_id]
    for role, (expected, actual) in text_columns.items():
        is_same = str.__contains__ if role == "question" else str.__eq__
        if not all(is_same(actual[row], expected[reference_row]) for reference_row, row in pairs):
            return False
    return bool(pairs)


def _validate_ids(
    predictions: PredictionFile,
    references: References,
    reference_ids: list[str],
    prediction_ids: list[str],
) -> None:
    """Raise unless one set of ids contains the other: other data may reuse some of the ids."""
    known_ids = references.unlabeled_ids.union(reference_ids)
    predicted_ids = dict.fromkeys(prediction_ids)
    extra = [id_ for id_ in predicted_ids if id_ not in known_ids]
    if not extra or references.allows_extra_predictions:
        return
    if references.has_sequential_ids:
        raise PipelineError(
            f"{predictions.path} has the question ids {format_items(extra)}, but the table has no "
            f"id column, and its distinct questions are numbered from 0 to {len(known_ids) - 1}. "
            "Add the columns image and question to the predictions, or the ids to the table."
        )
    if missing := [id_ for id_ in reference_ids if id_ not in predicted_ids]:
        raise PipelineError(
            f"{predictions.path} has other question ids than the annotations: {len(missing):,} "
            f"missing ({format_items(missing)}); {len(extra):,} not annotated "
            f"({format_items(extra)}). Check that both are for the same split."
        )


def _require_unique(keys: Sequence[Hashable], predictions: PredictionFile, role: str) -> None:
    if len(set(keys)) < len(keys):
        raise PipelineError(
            f"{predictions.path} identifies its rows only by their {role}, which several annotated "
            "questions share. Add the columns image and question, or the table's question ids."
        )


def _assign_answers(
    reference_keys: Sequence[tuple[str, ...]],
    prediction_keys: Sequence[tuple[str, ...]],
    predictions: PredictionFile,
) -> tuple[dict[int, str], int]:
    """Return the answers by reference row, and the number of predictions that were not used.

    Questions with one key, which differ in their options or ids, are paired in file order.
    """
    answer_by_key = dict(zip(prediction_keys, predictions.answers, strict=True))
    if len(answer_by_key) == len(prediction_keys):  # the usual case, which needs no lists
        keys = enumerate(reference_keys)
        answers_found = {row: answer_by_key[key] for row, key in keys if key in answer_by_key}
        return answers_found, len(answer_by_key.keys() - reference_keys)

    rows_by_key = defaultdict(list)
    for row, key in enumerate(reference_keys):
        rows_by_key[key].append(row)
    answers_by_key = defaultdict(list)
    for key, answer in zip(prediction_keys, predictions.answers, strict=True):
        if key in rows_by_key:
            answers_by_key[key].append(answer)

    answer_by_row: dict[int, str] = {}
    conflicts = []
    for key, answers in answers_by_key.items():
        rows = rows_by_key[key]
        if len(answers) == len(rows):
            answer_by_row.update(zip(rows, answers, strict=True))
        elif len(set(answers)) == 1:
            answer_by_row.update(dict.fromkeys(rows, answers[0]))
        else:
            conflicts.append(_format_key(key))
    if conflicts:
        raise PipelineError(
            f"{predictions.path} has different predictions for one question: {len(conflicts):,} "
            f"repeated ({format_items(conflicts)}). Keep one row for each question."
        )
    return answer_by_row, len(prediction_keys) - sum(map(len, answers_by_key.values()))


def _resolve_option(answer: str, options: Sequence[str]) -> str:
    """Return the option that `answer` spells or selects by its letter, or else `answer`."""
    if not options or ANSWER_FORMATS["text"](answer, options):
        return answer
    return ANSWER_FORMATS["letter"](answer.strip(), options) or answer


def _format_key(key: tuple[str, ...]) -> str:
    return " / ".join(key)[:MAX_KEY_CHARACTERS]
