"""Assign a table's examples to splits, and subsample them.

Every decision depends on image content and group labels alone, so a group's examples stay together,
and renaming files or reordering rows moves no image to another split.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from vqaflow.pipeline.errors import PipelineError

VAL_HASH_MODULUS = 5  # one group in five goes to the val split


class SplittableExample(Protocol):
    """The properties of a question that splitting depends on."""

    @property
    def image_hash(self) -> int:
        """The content hash of the question's image."""

    @property
    def key(self) -> Hashable:
        """A value that is equal for the same question on the same image."""

    @property
    def answers(self) -> Sequence[str]:
        """The ground-truth answers, which may be empty."""


ExampleT = TypeVar("ExampleT", bound=SplittableExample)


def split_train_val(
    examples: Sequence[ExampleT],
    get_group_key: Callable[[int], int],
    base_keys: Collection[int],
    table_path: Path,
) -> tuple[list[ExampleT], list[ExampleT]]:
    """Split `examples` by group, and return the train and the val examples.

    Args:
        examples: The examples of the train table.
        get_group_key: Maps an image's content hash to its group's key.
        base_keys: The groups that --from-model was trained on. They go to the train split, unless
            there is no other group, as in a table of corrections.
        table_path: The train table, for error messages.

    Raises:
        PipelineError: There are fewer than two groups.
    """
    hashes = {example.image_hash for example in examples}
    if len(hashes) < 2:
        raise PipelineError(
            f"{table_path} needs at least two different images, one for the train split and one "
            "for the val split. Add rows with other images."
        )
    image_counts = Counter(map(get_group_key, hashes))
    if len(image_counts) < 2:
        raise PipelineError(
            f"The {len(hashes):,} images of {table_path} form one group, as near-duplicates or by "
            "the group column, so none is left to score. Add other images or a --val-table. If "
            "the images are independent, pass --near-duplicates ignore or --columns group="
        )
    excluded_keys = image_counts.keys() & base_keys
    if len(excluded_keys) == len(image_counts):
        excluded_keys = set()
    [(largest_key, largest_count)] = image_counts.most_common(1)
    if 2 * largest_count > len(hashes) and image_counts.keys() - excluded_keys != {largest_key}:
        excluded_keys.add(largest_key)  # most of the data would otherwise not be trained on
    val_keys = select_val_groups(image_counts, excluded_keys)
    val_hashes = {hash_ for hash_ in hashes if get_group_key(hash_) in val_keys}
    train_examples = [example for example in examples if example.image_hash not in val_hashes]
    val_examples = [example for example in examples if example.image_hash in val_hashes]
    return train_examples, val_examples


def select_val_groups(keys: Collection[int], excluded_keys: Collection[int] = ()) -> set[int]:
    """Return about a fifth of the group `keys`, and none of `excluded_keys`.

    A group is selected by its own key. Its split depends on the other groups only if there are so
    few that one split would otherwise be empty.
    """
    candidates = set(keys).difference(excluded_keys)
    val_keys = {key for key in candidates if key % VAL_HASH_MODULUS == 0}
    if not val_keys and candidates:
        val_keys = {min(candidates)}
    if len(val_keys) == len(set(keys)):
        val_keys.remove(max(val_keys))
    return val_keys


def select_unseen_examples(
    examples: Sequence[ExampleT], get_group_key: Callable[[int], int], trained_keys: Collection[int]
) -> list[ExampleT]:
    """Return the examples whose group is not in `trained_keys`, or all if there are none."""
    unseen_examples = [
        example for example in examples if get_group_key(example.image_hash) not in trained_keys
    ]
    return unseen_examples or list(examples)


def exclude_scored_examples(
    train_examples: Sequence[ExampleT], scored_examples: Iterable[ExampleT]
) -> list[ExampleT]:
    """Return `train_examples` without the (image, question) pairs of `scored_examples`."""
    # A key is costly, because it normalizes the question: compute keys only if images overlap.
    train_hashes = {example.image_hash for example in train_examples}
    scored_keys = {example.key for example in scored_examples if example.image_hash in train_hashes}
    if not scored_keys:
        return list(train_examples)
    return [example for example in train_examples if example.key not in scored_keys]


def sample_examples(examples: Sequence[ExampleT], max_images: int) -> list[ExampleT]:
    """Return the examples of at most `max_images` images, stratified by answer.

    An image's stratum is the first answer of its first example.
    """
    answer_by_hash: dict[int, str] = {}
    for example in examples:
        if example.image_hash not in answer_by_hash:
            answer_by_hash[example.image_hash] = next(iter(example.answers), "")
    sampled_hashes = _sample_stratified(answer_by_hash, max_images)
    return [example for example in examples if example.image_hash in sampled_hashes]


def _sample_stratified(answer_by_hash: Mapping[int, str], count: int) -> set[int]:
    """Sort the hashes by answer, and return the midpoints of `count` equal intervals."""
    hashes = sorted(answer_by_hash, key=lambda hash_: (answer_by_hash[hash_], hash_))
    count = min(count, len(hashes))
    return {hashes[(2 * interval + 1) * len(hashes) // (2 * count)] for interval in range(count)}
