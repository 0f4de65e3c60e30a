"""Keeps the examples of label tables in the split that they were labeled for.

A "val" example was drawn at random and labeled without a suggestion, so it is scored. A "train"
example was selected or corrected because of a model, so it is not.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from vqaflow.pipeline.data import splitting
from vqaflow.pipeline.data.datasets.examples import TableExample
from vqaflow.pipeline.errors import PipelineError

GroupKeyGetter = Callable[[int], int]  # maps an image's content hash to its group's key


def split_train_val(
    examples: Sequence[TableExample],
    get_group_key: GroupKeyGetter,
    base_keys: Collection[int],
    table_path: Path,
) -> tuple[list[TableExample], list[TableExample]]:
    """Split as `splitting.split_train_val` does, but follow each example's `label_split`.

    If nothing would be left to score, as in a table of corrections, `label_split` is ignored.
    """
    arguments = get_group_key, base_keys, table_path
    if not any(example.label_split for example in examples):
        return splitting.split_train_val(examples, *arguments)

    train_examples, val_examples = split_user_examples(examples, *arguments)
    unscored_keys = {*base_keys, *_find_majority_group(examples, get_group_key)}
    for example in examples:
        if example.label_split == "val" and get_group_key(example.image_hash) not in unscored_keys:
            val_examples.append(example)
        elif example.label_split:
            train_examples.append(example)
    if not val_examples or not train_examples:
        return splitting.split_train_val(examples, *arguments)
    return train_examples, val_examples


def split_user_examples(
    examples: Sequence[TableExample],
    get_group_key: GroupKeyGetter,
    base_keys: Collection[int],
    table_path: Path,
) -> tuple[list[TableExample], list[TableExample]]:
    """Split the examples without a `label_split`. If they form one group, all are for training."""
    user_examples = [example for example in examples if not example.label_split]
    if len({get_group_key(example.image_hash) for example in user_examples}) < 2:
        return user_examples, []
    return splitting.split_train_val(user_examples, get_group_key, base_keys, table_path)


def exclude_scored_groups(
    train_examples: Sequence[TableExample],
    scored_examples: Sequence[TableExample],
    get_group_key: GroupKeyGetter,
) -> list[TableExample]:
    """Drop each training example that shares a group with a scored one, if either is a label.

    Raises:
        PipelineError: Every training example is dropped.
    """
    scored_keys = {get_group_key(example.image_hash) for example in scored_examples}
    label_keys = {get_group_key(e.image_hash) for e in scored_examples if e.label_split}
    remaining_examples = [
        example
        for example in train_examples
        if get_group_key(example.image_hash)
        not in (scored_keys if example.label_split else label_keys)
    ]
    if train_examples and not remaining_examples:
        raise PipelineError(
            "Every training image is in the group of a scored image. Label other "
            "images, or pass --near-duplicates ignore if the images are independent."
        )
    return remaining_examples


def _find_majority_group(
    examples: Sequence[TableExample], get_group_key: GroupKeyGetter
) -> list[int]:
    """Return the key of the group that has more than half of the images, if there is one."""
    hashes = {example.image_hash for example in examples}
    image_counts = Counter(map(get_group_key, hashes))
    return [key for key, count in image_counts.items() if 2 * count > len(hashes)]
