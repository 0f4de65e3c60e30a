"""Builds the JSON that the page displays. An item is one question about one image."""

from collections import Counter, defaultdict
from typing import Any

from vqaflow.pipeline.console import format_path
from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.labels.rows import MAX_TEXT_CHARACTERS, make_label_key
from vqaflow.pipeline.labeling.session import LabelingSession

Json = dict[str, Any]
MAX_LISTED_ANSWERS = 500  # per question
GRID_SIZE = 24
MAX_REVIEW_ITEMS = 200
MAX_PROPOSED_QUESTIONS = 3


def build_queue_view(session: LabelingSession, tab: str) -> Json:
    """Return the next items of `tab`, the known answers, and the status of everything else."""
    with session.lock:
        session.store.refresh()
        items = [
            _build_suggested_item(session, image, question)
            for image in session.queue.refresh_lease(tab)
            for question in session.queue.list_open_questions(image)
        ]
        questions = session.state.questions
        return {
            "items": items,
            "questions": questions,
            "answers": [_list_answers(session, question) for question in questions],
            "counts": _build_counts(session),
            "suggestions": _build_suggestion_status(session),
            "encoding": {
                "encoded_count": len(session.encoding.encoded),
                "pending_count": session.encoding.pending_count,
                "error": session.encoding.error,
            },
            "training": _build_training_status(session),
        }


def build_grid_view(session: LabelingSession) -> Json:
    """Return the unlabeled training images by question and suggested answer, most first."""
    queue = session.queue
    groups: dict[tuple[str, str], list[Json]] = defaultdict(list)
    with session.lock:
        for image in dict.fromkeys(image for image, _ in session.suggesting.suggestions):
            for question in [] if image in queue.rejected else queue.list_open_questions(image):
                item = _build_suggested_item(session, image, question)
                if item["suggestion"]:
                    groups[question, item["suggestion"]].append(item)
    return {
        "groups": [
            {
                "question": question,
                "answer": answer,
                "count": len(items),
                "items": sorted(items, key=lambda item: -item["probability"])[:GRID_SIZE],
            }
            for (question, answer), items in sorted(groups.items(), key=lambda pair: -len(pair[1]))
        ]
    }


def build_review_view(session: LabelingSession) -> Json:
    """Return the probable label errors. A scored image is listed without the predicted answer."""
    errors, checked_count = session.ranking.find_label_errors()
    with session.lock:
        items = [
            _build_item(session, label.image, label.question)
            | {"answer": label.answer, "suggestion": "" if label.split == "val" else answer}
            for label, answer in errors
            if (*label.key, label.answer) not in session.state.dismissed
        ][:MAX_REVIEW_ITEMS]
        questions = list(dict.fromkeys(item["question"] for item in items))
        return {
            "items": items,
            "questions": questions,
            "answers": [_list_answers(session, question) for question in questions],
            "checked_count": checked_count,
        }


def list_proposed_questions(session: LabelingSession) -> list[str]:
    """Return the most frequent questions of the tables, with which the question form starts."""
    with session.lock:
        counts = Counter(label.question for label in session.store.labels.values())
    return [question for question, _ in counts.most_common(MAX_PROPOSED_QUESTIONS)]


def _build_item(session: LabelingSession, image: str, question: str) -> Json:
    stored_label = session.store.get_stored_label(make_label_key(image, question))
    return {
        "image": image,
        "question": question,
        "is_scored": session.store.is_scored(image),
        "stored": {"answer": stored_label.answer, "suggestion": stored_label.suggestion},
        "answer": "",
        "suggestion": "",
        "alternatives": [],
    }


def _build_suggested_item(session: LabelingSession, image: str, question: str) -> Json:
    item = _build_item(session, image, question)
    suggestion = session.suggesting.suggestions.get(make_label_key(image, question))
    if item["is_scored"] or not suggestion:
        return item
    answers = [answer[:MAX_TEXT_CHARACTERS] for answer in suggestion.answers]
    return item | {
        "suggestion": answers[0] if answers else "",
        "alternatives": answers[1:],
        "probability": suggestion.probability,
        "model": suggestion.model_title,
    }


def _list_answers(session: LabelingSession, question: str) -> list[tuple[str, int]]:
    """Return the most frequent answers and their counts, in order of first use."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for answer, count in session.store.get_answer_counts(question).items():
        counts[spellings.setdefault(fold_case(answer), answer)] += count
    frequent = dict(counts.most_common(MAX_LISTED_ANSWERS))
    return [(answer, count) for answer, count in counts.items() if answer in frequent]


def _build_counts(session: LabelingSession) -> Json:
    store = session.store
    return {
        "images": len(store.catalog.names),
        "labels": len(store.labels),
        "labeled_images": sum(map(len, store.image_label_counts.values())),
        "skipped": sum(not answer for _, _, answer in session.state.dismissed),
        "unreadable": len(session.queue.unreadable),
    }


def _build_suggestion_status(session: LabelingSession) -> Json:
    task = session.suggesting
    return {
        "model": task.model.title if task.model else "",
        "is_loading": task.is_loading,
        "error": task.error,
    }


def _build_training_status(session: LabelingSession) -> Json:
    task, worker = session.training, session.training.worker
    return {
        "is_running": task.is_running,
        "progress": worker.progress if worker else None,
        "error": task.error,
        "requirement": session.describe_training_requirement(),
        "results": [
            result.model_dump() | {"run_directory": str(format_path(result.run_directory))}
            for result in session.state.results
        ],
    }
