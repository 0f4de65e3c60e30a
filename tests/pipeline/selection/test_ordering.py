import numpy as np
import pytest

from vqaflow.pipeline.selection import ordering
from vqaflow.pipeline.selection.ordering import select_images
from vqaflow.pipeline.selection.rows import LabeledRows

SEEDS = range(3)


def make_rows(indices, answers):
    return LabeledRows(np.array(indices, int), ["What is it?"] * len(answers), list(answers))


@pytest.mark.parametrize("seed", SEEDS)
def test_select_images_starts_with_one_image_of_each_cluster(seed):
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(5), [100, 40, 20, 20, 20])
    embeddings = rng.normal(size=(5, 64))[clusters] + rng.normal(0, 0.1, (200, 64))
    picks = select_images(embeddings, make_rows([], []), np.arange(200), 5)
    assert sorted(clusters[picks]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", SEEDS)
def test_select_images_prefers_images_between_two_classes(seed):
    rng = np.random.default_rng(seed)
    positions = np.repeat([-1, 1, 0], [140, 140, 20])
    embeddings = np.outer(positions, rng.normal(size=64)) + rng.normal(0, 0.3, (300, 64))
    labeled = [*range(10), *range(140, 150)]
    rows = make_rows(labeled, ["left"] * 10 + ["right"] * 10)
    picks = select_images(embeddings, rows, np.setdiff1d(np.arange(300), labeled), 5)
    assert positions[picks].tolist() == [0] * 5


@pytest.mark.parametrize(("candidate_count", "count"), [(0, 3), (1, 3), (5, 0), (60, 30)])
def test_select_images_returns_distinct_candidates_and_reads_no_other_rows(
    monkeypatch, candidate_count, count
):
    monkeypatch.setattr(ordering, "MAX_CANDIDATES", 16)
    monkeypatch.setattr(ordering, "MAX_LABELED_IMAGES", 8)
    embeddings = np.full((200, 8), np.nan, np.float16)  # the odd images are not encoded yet
    embeddings[::2] = np.random.default_rng(0).normal(size=(100, 8))
    rows = make_rows(range(0, 24, 2), "ab" * 6)
    candidates = np.arange(24, 200, 2)[:candidate_count]
    picks = select_images(embeddings, rows, candidates, count).tolist()
    assert len(picks) == len(set(picks) & set(candidates)) == min(count, candidate_count)
    assert select_images(np.nan_to_num(embeddings), rows, candidates, count).tolist() == picks
