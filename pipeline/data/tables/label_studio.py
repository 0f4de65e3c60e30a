"""Conversion of a task in Label Studio's JSON export to a flat record."""

from typing import Any

from vqaflow.pipeline.data.tables.conversations import is_object_list

ANSWER_VALUE_KEYS = ("text", "choices", "number", "rating")


def is_annotation_task(record: dict[str, Any]) -> bool:
    """Return whether `record` has a task's `data` object and its list of `annotations`."""
    return isinstance(record.get("data"), dict) and is_object_list(record.get("annotations"))


def flatten_annotation_task(task: dict[str, Any]) -> dict[str, Any]:
    """Return the task's id and data, and a column of all annotators' values for each control.

    Canceled annotations are omitted. A control replaces a data field of the same name.
    """
    values_by_control: dict[str, list[Any]] = {}
    for annotation in task["annotations"]:
        results = annotation.get("result")
        if annotation.get("was_cancelled") or not is_object_list(results):
            continue
        for result in results:
            value = result.get("value")
            if isinstance(value, dict):
                values = values_by_control.setdefault(str(result.get("from_name")), [])
                values += [value[key] for key in ANSWER_VALUE_KEYS if key in value]
    return {"id": task.get("id")} | task["data"] | values_by_control
