"""Describes the content of a work directory as rows."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from tabulate import tabulate

from vqaflow.pipeline.console import format_bytes, format_path
from vqaflow.pipeline.io.files import StrPath
from vqaflow.pipeline.workspace.inventory import Item, list_items
from vqaflow.pipeline.workspace.run_records import RunRecord, format_flags


def status(work_dir: StrPath) -> dict[str, list[dict[str, Any]]]:
    """Return the `artifacts` of `work_dir`, and its `runs` with their scores, oldest first."""
    items = list_items(Path(work_dir))
    runs = [_describe_run(item) for item in items if item.kind == "runs"]
    return {
        "artifacts": [describe_item(item) for item in items if item.kind != "runs"],
        "runs": sorted(runs, key=lambda run: run["finished"]),
    }


def describe_item(item: Item) -> dict[str, Any]:
    """Return `item` as a row of JSON values."""
    return {
        "kind": item.kind,
        "name": item.path.name,
        "state": item.state,
        "bytes": item.size,
        "note": item.note,
    }


def format_table(rows: Sequence[dict[str, Any]]) -> str:
    """Return rows of `status` as aligned text."""
    lines = [
        {"size" if name == "bytes" else name: _format_cell(name, row[name]) for name in row}
        for row in rows
    ]
    return tabulate(lines, "keys", disable_numparse=True)


def _describe_run(item: Item) -> dict[str, Any]:
    metrics = {}
    with suppress(OSError, ValueError):  # a split without answers has no metrics
        metrics = json.loads((item.path / "metrics.json").read_bytes())
    finished = datetime.fromtimestamp(max(path.stat().st_mtime for path in item.files))
    record = RunRecord(item.path)
    data_path = record.values.get("data_dir") or record.values.get("train_table")
    return {
        "name": item.path.name,
        "run_name": record.values.get("run_name"),
        "finished": finished.isoformat(" ", "seconds"),
        **{name: metrics.get(name) for name in ("dataset", "detector", "overall")},
        "bytes": item.size,
        "latest": item.path.with_name("latest").resolve() == item.path.resolve(),
        "data": data_path and str(format_path(Path(data_path))),
        "settings": record.changed_settings,
    }


def _format_cell(name: str, value: Any) -> str:
    if name == "bytes":
        return format_bytes(value)
    if isinstance(value, dict):
        return format_flags(value)
    if isinstance(value, float):
        return f"{value:.2f}"
    return "*" if value is True else str(value or "")
