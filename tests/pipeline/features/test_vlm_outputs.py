"""Tests of writing, reusing and reading VLM outputs files."""

import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from tests.support.tiny_vlm import WORDS, make_vlm_job, write_blip
from vqaflow.extract.image.decoding import decode_image
from vqaflow.extract.vlm.blip import Blip
from vqaflow.pipeline.data.records import encode_choices
from vqaflow.pipeline.errors import BadImagesError, PipelineError
from vqaflow.pipeline.features.vlm_loading import LazyVlm
from vqaflow.pipeline.features.vlm_store import VlmOutputStore


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A job of five images, in shards of two."""
    monkeypatch.setattr("vqaflow.pipeline.features.vlm_worker.SHARD_SIZE", 2)
    return make_vlm_job(tmp_path, 5)


@pytest.fixture
def encode():
    """A spy on the encoding of an image."""
    with patch.object(
        Blip, "encode_prepared", autospec=True, side_effect=Blip.encode_prepared
    ) as spy:
        yield spy


def write_job(job, directory_name="first", **changes):
    """Write `job` with `changes`, using a VLM that is not loaded yet, and return the path."""
    path = Path(directory_name, "outputs.h5")
    path.parent.mkdir(exist_ok=True)
    replace(job, **{"vlm": replace(job.vlm)} | changes).write(path)
    return path


def read_outputs(path):
    with VlmOutputStore([path]) as store:
        return store.read()


def encode_image_of(job, question_index):
    data = Path(job.questions.image_names[question_index]).read_bytes()
    return job.vlm.model.encode_image(decode_image(data))


def assert_outputs_close(actual, expected):
    for name in (
        "hidden_states",
        "image_embeddings",
        "token_log_probabilities",
        "answer_log_probabilities",
    ):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=5e-3)
    assert actual.answers.tolist() == expected.answers.tolist()
    assert actual.token_ids[:, 0].tolist() == expected.token_ids[:, 0].tolist()


def test_write_stores_each_questions_outputs_and_encodes_each_image_once(job, encode):
    path = write_job(job)
    assert encode.call_count == 5
    with VlmOutputStore([path, path]) as store:
        assert store.weights_id == job.vlm.model.weights_id
        assert store.is_answered.tolist() == [True] * 30
        for index, question in enumerate(job.questions.questions):
            expected = job.vlm.model.generate_answers(encode_image_of(job, index), [question] * 2)
            assert_outputs_close(store.read(np.array([15 + index, index])), expected)


def test_write_encodes_copies_of_an_image_once(job, encode):
    Path("photos/4.jpg").write_bytes(Path("photos/0.jpg").read_bytes())
    questions = replace(job.questions, image_hashes=np.tile([1, 2, 3, 4, 1], 3))
    outputs = read_outputs(write_job(job, questions=questions))
    assert encode.call_count == 4
    assert_outputs_close(outputs.select_rows([4, 9]), outputs.select_rows([0, 5]))


def test_write_copies_subset_without_loading_the_model(job):
    first = write_job(job)
    mask = [index % 4 == 1 for index in range(15)]
    with patch("vqaflow.extract.vlm.loading.create_vlm", side_effect=AssertionError):
        second = write_job(
            job, "second", questions=job.questions.filter_by_mask(mask), reusable=[first]
        )
    np.testing.assert_equal(read_outputs(second), read_outputs(first).select_rows(mask))


def test_write_answers_only_new_questions_and_changed_images(job):
    first = write_job(job, questions=job.questions.filter_by_mask([i != 7 for i in range(15)]))
    Path("photos/0.jpg").write_bytes(Path("photos/0.jpg").read_bytes() + b"edit")
    Path("corrupt.h5").write_text("not HDF5")
    with patch.object(
        Blip, "start_decoding", autospec=True, side_effect=Blip.start_decoding
    ) as spy:
        second = write_job(job, "second", reusable=[first, Path("corrupt.h5")])
    assert [len(call.args[2]) for call in spy.call_args_list] == [3, 1]
    assert_outputs_close(read_outputs(second), read_outputs(write_job(job, "third")))


@pytest.mark.parametrize("change", ["weights", "precision", "preprocessor"])
def test_write_ignores_rows_of_another_model(job, encode, change):
    first = write_job(job)
    vlm = replace(job.vlm, precision="bf16")
    if change == "weights":
        vlm = LazyVlm(str(write_blip(Path("other"), seed=2)), "cpu", "fp32")
    elif change == "preprocessor":
        Path("blip/preprocessor_config.json").write_text('{"image_mean": [0, 0, 0]}')
        vlm = replace(job.vlm)
    second = write_job(job, "second", vlm=vlm, reusable=[first])
    assert encode.call_count == 10
    if change == "weights":
        with pytest.raises(PipelineError, match="different weights"):
            VlmOutputStore([first, second])


def test_write_reuses_only_completed_rows_of_partial_file(job, encode):
    partial_path = write_job(job, "first.partial")
    partial_path.with_name("done").write_bytes(bytes([1, 1, 0, 0, 1]))
    write_job(job, "second", reusable=[partial_path])
    assert encode.call_count == 5 + 2


def test_write_rejects_partial_file_of_another_dtype(job):
    write_job(job).with_name("done").write_bytes(bytes([1, 1, 0, 0, 0]))
    with pytest.raises(PipelineError, match=r"another dtype \(torch.float32, and here"):
        write_job(job, vlm=replace(job.vlm, precision="bf16"))


def test_write_reports_bad_image_and_keeps_the_others(job, encode):
    content = Path("photos/2.jpg").read_bytes()
    Path("photos/2.jpg").write_bytes(b"corrupt")
    with pytest.raises(BadImagesError, match=r"(?s)1 of 5 images.*photos/2\.jpg"):
        write_job(job)
    Path("photos/2.jpg").write_bytes(content)
    path = write_job(job)
    assert encode.call_count == 5
    assert path.read_bytes() == write_job(job, "second").read_bytes()


def test_write_marks_questions_of_skipped_image(job):
    Path("photos/2.jpg").write_bytes(b"corrupt")
    with VlmOutputStore([write_job(job, skip_bad_images=True)]) as store:
        assert np.flatnonzero(~store.is_answered).tolist() == [2, 7, 12]
        skipped = store.read(np.array([7]))
    assert skipped.answers.tolist() == [""]
    assert (skipped.token_ids == -1).all()
    assert np.isneginf(skipped.token_log_probabilities).all()
    assert not skipped.hidden_states.any()


def test_write_ranks_choices_or_answer_list_and_reuses_them(job, encode):
    choices = [["red", "blue"] if index % 2 else [] for index in range(15)]
    job = replace(job, questions=replace(job.questions, choices=encode_choices(choices)))
    first = write_job(job, scores_options=True, answer_list=WORDS)
    second = write_job(job, "second", scores_options=True, reusable=[first])
    assert encode.call_count == 5
    with VlmOutputStore([first, second]) as store:
        scores = store.read_options()
    for row, options in [(0, WORDS), (1, choices[1]), (15 + 1, choices[1])]:
        state = encode_image_of(job, row % 15)
        expected = job.vlm.model.score_options(state, job.questions.questions[row % 15], options)
        padding = [-1] * (len(WORDS) - len(options))
        assert scores.indices[row].tolist() == [*np.argsort(-expected), *padding]
        actual = scores.log_probabilities[row, : len(options)]
        np.testing.assert_allclose(actual, np.sort(expected)[::-1], atol=1e-4)
    assert (scores.indices[15] == -1).all()


def test_write_accepts_no_questions(job):
    outputs = read_outputs(write_job(job, questions=job.questions.filter_by_mask([False] * 15)))
    assert outputs.hidden_states.shape == (0, 64)


def test_write_holds_no_rows_in_memory_at_ten_times_the_size(job, tmp_path):
    write_job(job)  # completes the lazy imports
    peaks, sizes = [], []
    for image_count in (3, 30):
        sized_job = make_vlm_job(tmp_path, image_count, question_count=16)
        tracemalloc.start()
        path = write_job(sized_job, f"size-{image_count}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(path.stat().st_size)
    assert peaks[1] - peaks[0] < (sizes[1] - sizes[0]) / 3


def test_lazy_vlm_is_pickled_without_its_model(job):
    assert job.vlm.model
    copy = pickle.loads(pickle.dumps(job.vlm))
    assert copy == job.vlm
    assert "model" not in vars(copy)
