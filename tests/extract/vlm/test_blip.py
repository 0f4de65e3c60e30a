"""Tests of BLIP-VQA, against transformers' implementation."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tests.support.tiny_vlm import BLIP_VOCABULARY, IMAGE_SIZE, WORDS, write_blip
from vqaflow.extract.errors import CheckpointError, NonFiniteOutputError
from vqaflow.extract.hub import load_hub_tokenizer
from vqaflow.extract.optimized.packed_linear import has_onednn
from vqaflow.extract.vlm.base import MAX_ANSWER_TOKENS
from vqaflow.extract.vlm.loading import create_vlm
from vqaflow.extract.vlm.outputs import MAX_SCORED_OPTIONS

CPU = torch.device("cpu")
QUESTIONS = ["What is the color?", "shape", "Is the circle red or is it blue?", "", "how many"]
START_ID, END_ID = BLIP_VOCABULARY.index("[DEC]"), BLIP_VOCABULARY.index("[SEP]")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_blip(tmp_path_factory.mktemp("blip"), seed=1)


@pytest.fixture(scope="module")
def model(directory):
    return create_vlm(str(directory), CPU, torch.float32)


@pytest.fixture(scope="module")
def state(model, noise_images):
    return model.encode_image(noise_images[0])


@pytest.fixture(scope="module")
def reference(directory):
    from transformers import BlipForQuestionAnswering

    return BlipForQuestionAnswering.from_pretrained(directory).requires_grad_(False)


@pytest.fixture(scope="module")
def pixels(noise_images):
    from transformers import BlipImageProcessorPil

    processor = BlipImageProcessorPil(size={"height": IMAGE_SIZE, "width": IMAGE_SIZE})
    return processor(noise_images[0], return_tensors="pt").pixel_values


def tokenize_question(directory, question):
    return torch.tensor([load_hub_tokenizer(str(directory)).encode(question).ids])


def test_answer_questions_matches_generate(directory, model, state, reference, pixels):
    outputs = model.generate_answers(state, QUESTIONS)
    image_states = reference.vision_model(pixels)[0]
    for row, question in enumerate(QUESTIONS):
        question_ids = tokenize_question(directory, question)
        expected = reference.generate(
            question_ids,
            pixels,
            max_new_tokens=MAX_ANSWER_TOKENS,
            return_dict_in_generate=True,
            output_logits=True,
            output_hidden_states=True,
        )
        token_ids = expected.sequences[0, 1:].tolist()
        assert outputs.answers[row] == model.tokenizer.decode_answer(token_ids)
        steps = torch.cat(expected.logits).log_softmax(-1)
        total = steps[range(len(token_ids)), token_ids].sum().item()
        assert outputs.answer_log_probabilities[row] == pytest.approx(total, abs=1e-3)
        top = slice(len(BLIP_VOCABULARY))
        first_step = steps[0, outputs.token_ids[row, top]]
        np.testing.assert_allclose(outputs.token_log_probabilities[row, top], first_step, atol=1e-3)
        question_states = reference.text_encoder(question_ids, encoder_hidden_states=image_states)
        features = torch.cat([expected.hidden_states[0][-1][0, 0], question_states[0][0].mean(0)])
        np.testing.assert_allclose(outputs.hidden_states[row], features, atol=5e-3)
    np.testing.assert_allclose(outputs.image_embeddings[-1], image_states[0].mean(0), atol=5e-3)
    assert (outputs.token_ids[:, len(BLIP_VOCABULARY) :] == -1).all()


def test_score_options_matches_teacher_forcing(directory, model, state, reference, pixels):
    options = ["red", "Red circle", "red_square", "red", "", "x7"]
    question_states = reference.text_encoder(
        tokenize_question(directory, QUESTIONS[0]),
        encoder_hidden_states=reference.vision_model(pixels)[0],
    )[0]
    expected = []
    for token_ids in model.tokenize_answers(options):
        inputs = torch.tensor([[START_ID, *token_ids]])
        logits = reference.text_decoder(inputs, encoder_hidden_states=question_states).logits[0]
        expected.append(logits.log_softmax(-1)[range(len(logits)), [*token_ids, END_ID]].sum())
    scores = model.score_options(state, QUESTIONS[0], options)
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_rank_options_rescores_best_first_tokens(model, state):
    options = [f"{first} {second}" for first in WORDS for second in WORDS[:4]]
    ranking = model.rank_options(state, QUESTIONS[0], options)
    top_ids = model.generate_answers(state, QUESTIONS[:1]).token_ids[0]
    top_words = [BLIP_VOCABULARY[id_] for id_ in top_ids if BLIP_VOCABULARY[id_] in WORDS]
    first_words = {options[index].split()[0] for index in ranking.indices}
    assert first_words == set(top_words[: MAX_SCORED_OPTIONS // 4])
    expected = model.score_options(state, QUESTIONS[0], options)[ranking.indices]
    np.testing.assert_allclose(ranking.log_probabilities, expected, atol=1e-4)
    assert (np.diff(ranking.log_probabilities) <= 0).all()


@settings(max_examples=10)
@given(st.lists(st.text("ab ?é猫", max_size=90), min_size=1, max_size=40))
def test_answer_questions_is_independent_of_batch(model, state, questions):
    together = model.generate_answers(state, questions).select_rows([-1])
    alone = model.generate_answers(state, questions[-1:])
    assert together.answer_log_probabilities == pytest.approx(
        alone.answer_log_probabilities, abs=1e-3
    )
    np.testing.assert_allclose(together.hidden_states, alone.hidden_states, atol=5e-3)


@pytest.mark.skipif(not has_onednn(CPU), reason="int8 needs an x86 CPU")
def test_int8_is_close_to_fp32(directory, model, state, noise_images):
    quantized = create_vlm(str(directory), CPU, torch.int8)
    actual = quantized.generate_answers(quantized.encode_image(noise_images[0]), QUESTIONS)
    expected = model.generate_answers(state, QUESTIONS).hidden_states.astype(float)
    assert 0 < np.linalg.norm(actual.hidden_states - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_fp16_on_gpu_is_close_to_fp32(directory, model, state, noise_images):
    gpu_model = create_vlm(str(directory), torch.device("cuda"), torch.float16)
    gpu_state = gpu_model.encode_image(noise_images[0])
    actual = gpu_model.generate_answers(gpu_state, QUESTIONS).hidden_states
    np.testing.assert_allclose(
        actual, model.generate_answers(state, QUESTIONS).hidden_states, atol=0.1
    )
    scores = gpu_model.score_options(gpu_state, QUESTIONS[0], WORDS)
    np.testing.assert_allclose(scores, model.score_options(state, QUESTIONS[0], WORDS), atol=0.3)


@pytest.mark.parametrize("answer", ["t-shirt", "2.5", "red, blue", "1,000"])
def test_decode_answer_restores_punctuation(model, answer):
    assert model.tokenizer.decode_answer(model.tokenize_answers([answer])[0]) == answer


def test_tokenize_questions_keeps_special_token_names_as_text(model):
    token_ids, _ = model.tokenizer.tokenize_questions(["red [SEP] blue"], 32)
    assert (token_ids == END_ID).sum() == 1


def test_create_vlm_rejects_mismatched_config(directory, tmp_path):
    copy = shutil.copytree(directory, tmp_path / "model")
    config = json.loads((copy / "config.json").read_text())
    config["text_config"]["num_hidden_layers"] += 1
    (copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=r"not a complete BLIP-VQA.* encoder\.layers\.2"):
        create_vlm(str(copy), CPU, torch.float32)


def test_answer_questions_rejects_nan(directory, tmp_path, noise_images):
    copy = shutil.copytree(directory, tmp_path / "model")
    tensors = load_file(directory / "model.safetensors")
    tensors["vision_model.post_layernorm.bias"] = torch.full([32], torch.nan)
    save_file(tensors, copy / "model.safetensors")
    corrupt = create_vlm(str(copy), CPU, torch.float32)
    with pytest.raises(NonFiniteOutputError, match="--precision fp32"):
        corrupt.generate_answers(corrupt.encode_image(noise_images[0]), QUESTIONS)
