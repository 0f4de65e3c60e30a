"""The data check's warnings for table data sets.

Each `describe_*` function returns one sentence, or None if there is nothing to report.
`describe_groups` returns a list of those.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.datasets.examples import TableExample
from vqaflow.pipeline.data.datasets.image_resolver import ResolvedImage
from vqaflow.pipeline.data.datasets.table_splits import TableSplits
from vqaflow.pipeline.data.tables.entries import TableEntry
from vqaflow.pipeline.data.tables.table import Table
from vqaflow.pipeline.errors import format_items

MAX_LISTED_CONFLICTS = 2
MAX_CONFLICTING_ANSWERS = 3  # that are listed per conflict

LabeledRow = tuple[TableExample, TableEntry]


def describe_unused_files(paths: Sequence[Path]) -> str | None:
    """Report the table files that no split of the run uses."""
    return f"Not used: {format_items(paths)}." if paths else None


def describe_unused_rows(split: str, question_count: int) -> str:
    """Report the questions that a split column assigns to a split that the run does not use."""
    return f"Not used: the {question_count:,} question(s) whose split is {split}."


def describe_unlabeled_questions(
    split: str, unlabeled_count: int, question_count: int, *, is_labeled_split: bool
) -> str | None:
    """Report the questions without an answer, in a split where others have one."""
    if unlabeled_count in (0, question_count):
        return None
    if not is_labeled_split:
        return (
            f"{unlabeled_count:,} {split} question(s) lack an answer, so the split is not scored."
        )
    return (
        f"{unlabeled_count:,} {split} question(s) are unlabeled (the answer is blank), and are "
        "left out of scoring and, without --distill, of training."
    )


def describe_missing_images(images: Collection[ResolvedImage], directory: Path) -> str | None:
    """Report the `images` that match no file in `directory`."""
    names = sorted(image.name[:100] for image in images if not image.member)
    if not names:
        return None
    return (
        f"{len(names):,} of {len(images):,} images are missing from {directory.name}: "
        f"{format_items(names, 3)}. Check --data-dir and the image column."
    )


def describe_groups(splits: TableSplits, group_column: str | None) -> list[str | None]:
    """Report near-duplicates, and the groups that are both trained on and scored."""
    return [
        _describe_near_duplicates(splits),
        _describe_group_overlap(splits, group_column),
        _describe_base_model_overlap(splits),
    ]


def _describe_near_duplicates(splits: TableSplits) -> str | None:
    """Report the number of near-duplicates, with one pair as an example."""
    original_by_copy = splits.groups.original_by_copy
    if not original_by_copy:
        return None
    examples = chain(*splits.table_examples.values())
    name_by_hash = {example.image_hash: example.image.name for example in examples}
    copy, original = min(original_by_copy.items())
    return (
        f"{len(original_by_copy):,} image(s) are near-duplicates of another, such as "
        f"{name_by_hash[copy]} of {name_by_hash[original]}. Each forms a group with its original."
    )


def _describe_group_overlap(splits: TableSplits, group_column: str | None) -> str | None:
    """Report the scored images that are related to a training image without being a copy of one."""
    split, get_key = splits.settings.eval_split, splits.groups.get_key
    scored_hashes, training_hashes = splits.get_hashes(split), splits.get_training_hashes()
    training_keys = set(map(get_key, training_hashes))
    count = sum(get_key(hash_) in training_keys for hash_ in scored_hashes - training_hashes)
    if not count:
        return None
    label_relation = f", or share a {group_column} with," if group_column else ""
    return (
        f"{count:,} of the {len(scored_hashes):,} {split} images are near-duplicates "
        f"of{label_relation} training images, and count as overlap."
    )


def _describe_base_model_overlap(splits: TableSplits) -> str | None:
    """Report the scored images whose group the base model was trained on."""
    scored_hashes = splits.get_hashes(splits.settings.eval_split)
    count = sum(splits.groups.get_key(hash_) in splits.base_keys for hash_ in scored_hashes)
    if not count:
        return None
    note = (
        f"The model of --from-model was trained on {count:,} scored image(s), or on their groups."
    )
    if count == len(scored_hashes):
        note += " The score therefore shows nothing about new images."
    return note


def describe_text_only_rows(tables: Iterable[Table]) -> str | None:
    """Report the conversations that were skipped because they have no image."""
    count = sum(table.text_only_row_count for table in tables)
    return f"{count:,} conversation(s) have no image, and are skipped." if count else None


def describe_excluded_questions(count: int) -> str | None:
    """Report the `count` training questions that were excluded because they are scored."""
    if not count:
        return None
    return (
        f"{count:,} training question(s) are also scored, or their image's group is, and are "
        "excluded from training."
    )


def describe_images_split_by_name(images: Iterable[ResolvedImage]) -> str | None:
    """Report the images that the automatic split assigned by name, because they have no file."""
    count = sum(not image.member for image in images)
    if not count:
        return None
    return f"{count:,} image(s) have no file, and are assigned to a split by name."


def describe_conflicts(examples: Iterable[TableExample], tables: Sequence[Table]) -> str | None:
    """Report the questions that several rows of `tables` answer differently for the same image."""
    conflicts = _find_conflicts(examples)
    if not conflicts:
        return None
    listed = "; ".join(
        _describe_conflict(rows, tables) for rows in conflicts[:MAX_LISTED_CONFLICTS]
    )
    return f"{len(conflicts):,} repeated question(s) have conflicting answers: {listed}."


def _find_conflicts(examples: Iterable[TableExample]) -> list[dict[str, LabeledRow]]:
    """Return the first row of each majority answer, for each question that has several."""
    examples_by_key: dict[object, list[TableExample]] = {}
    for example in examples:
        examples_by_key.setdefault((example.key, *sorted(example.choices)), []).append(example)
    conflicts = []
    for duplicates in examples_by_key.values():
        if len(duplicates) == 1 and len(duplicates[0].entries) == 1:
            continue
        row_by_answer: dict[str, LabeledRow] = {}
        for example in duplicates:
            for entry in example.entries:
                if entry.answers:
                    majority = max(entry.answers, key=entry.answers.count)
                    row_by_answer.setdefault(fold_case(majority), (example, entry))
        if len(row_by_answer) > 1:
            conflicts.append(row_by_answer)
    return conflicts


def _describe_conflict(row_by_answer: Mapping[str, LabeledRow], tables: Sequence[Table]) -> str:
    """List the image files, the answers and the rows of one conflict, each in the same order."""
    answers = sorted(row_by_answer)[:MAX_CONFLICTING_ANSWERS]
    rows = [row_by_answer[answer] for answer in answers]
    question = rows[0][0].question[:60]
    names = " and ".join(dict.fromkeys(example.image.name for example, _ in rows))
    alternatives = " or ".join(answer[:30] for answer in answers)
    locations = " and ".join(_locate_entry(entry, tables) for _, entry in rows)
    return f'"{question}" on {names} ({alternatives}), in {locations}'


def _locate_entry(entry: TableEntry, tables: Sequence[Table]) -> str:
    path = next(table.path for table in tables if any(other is entry for other in table.entries))
    return f"{path.name} row {entry.row}"
