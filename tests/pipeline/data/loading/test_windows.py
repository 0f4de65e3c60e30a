import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.data.loading.windows import (
    PADDING_INDEX,
    iter_batch_indices,
    plan_windows,
    shuffle_images,
)
from vqaflow.pipeline.distributed import DistributedContext


@given(st.lists(st.integers(0, 30), min_size=1, max_size=60), st.integers(1, 40), st.integers(0, 9))
def test_plan_windows_includes_each_image_and_question_once(image_indices, window_size, seed):
    image_indices = np.array(image_indices)
    windows = plan_windows(image_indices, window_size, np.random.default_rng(seed))
    assert sorted(np.concatenate(windows)) == list(range(len(image_indices)))
    window_images = [np.unique(image_indices[window]) for window in windows]
    assert sorted(np.concatenate(window_images)) == sorted(set(image_indices))
    assert max(map(len, window_images)) <= window_size


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 4))
def test_iter_batch_indices_partitions_each_batch_over_ranks(count, batch_size, world_size):
    def list_tables(context):
        windows = [np.arange(count), count + np.arange(5)]
        return list(iter_batch_indices(windows, batch_size, context))

    rank_tables = [list_tables(DistributedContext(rank, world_size)) for rank in range(world_size)]
    for expected_table, *parts in zip(list_tables(DistributedContext()), *rank_tables, strict=True):
        for expected, actual in zip(expected_table, np.hstack(parts), strict=True):
            expected_indices = expected[expected != PADDING_INDEX].tolist()
            assert sorted(actual[actual != PADDING_INDEX]) == expected_indices


@given(st.lists(st.integers(0, 20), max_size=40).filter(lambda images: len(set(images)) > 1))
def test_shuffle_images_maps_each_image_to_a_different_one(images):
    pairs = set(zip(images, shuffle_images(np.array(images)).tolist(), strict=True))
    assert sorted(new for _, new in pairs) == sorted(set(images))
    assert all(old != new for old, new in pairs)
