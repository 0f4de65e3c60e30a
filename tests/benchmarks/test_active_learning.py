import numpy as np

from benchmarks import active_learning
from benchmarks.label_errors import add_label_noise
from vqaflow.pipeline.report.label_check import LabeledData
from vqaflow.pipeline.selection.rows import LabeledRows


def test_derive_word_task_keeps_images_that_mention_one_word():
    questions = ["Are the cats asleep?", "What is it?", "Is the dog near a cat?", "Is it a car?"]
    rows = LabeledRows(np.arange(4), questions, ["yes", "Dog", "no", "no"])
    data = LabeledData(np.eye(4), rows, np.arange(4), [])
    task = active_learning.derive_word_task(data, ["cat", "dog"], None).rows
    assert (task.image_indices.tolist(), task.answers) == ([0, 1], ["cat", "dog"])
    task = active_learning.derive_word_task(data, [], "cat").rows
    assert task.answers == ["yes", "no", "yes", "no"]


def test_select_in_order_finds_rare_cluster_and_no_scored_image():
    rng = np.random.default_rng(0)
    is_rare = np.arange(300) % 20 == 0
    embeddings = np.outer(is_rare, rng.normal(size=32)) + rng.normal(0, 0.2, (300, 32))
    rows = LabeledRows(np.arange(300), ["?"] * 300, np.where(is_rare, "yes", "no").tolist())
    data = LabeledData(embeddings, rows, np.arange(300), [])
    pool, scored_rows = active_learning.split_rows(data, 0)
    images = active_learning.select_in_order(data, pool, "ours", 20, 0)
    assert not set(images) & set(scored_rows)
    [metrics] = active_learning.compute_curve(data, images, scored_rows, [20])
    assert metrics == {"accuracy": 100, "F1": 100, "average precision": 100}


def test_add_label_noise_changes_exactly_the_returned_rows():
    rows = LabeledRows(np.arange(200), ["a?", "b?"] * 100, ["x", "1", "y", "2"] * 50)
    noisy, flipped = add_label_noise(rows, 0.2, 0)
    assert flipped
    assert flipped == {row for row in range(200) if noisy.answers[row] != rows.answers[row]}
    assert set(noisy.answers[::2]) == {"x", "y"}
