"""Tests of chat models as VLMs, against transformers' results for the whole prompt."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch

from tests.support.tiny_vlm import write_chat_model
from vqaflow.extract.config.vlm import read_output_widths
from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.vlm.base import MAX_ANSWER_TOKENS
from vqaflow.extract.vlm.loading import create_vlm
from vqaflow.extract.vlm.tokenization import MAX_QUESTION_TOKENS, make_conversation

CPU = torch.device("cpu")
QUESTIONS = ["What is this?", "is it red"]


@pytest.fixture(scope="module")
def load_chat_model(tmp_path_factory):
    """A function that returns the directory and the VLM of an architecture."""

    @cache
    def load(architecture):
        name = str(write_chat_model(tmp_path_factory.mktemp(architecture), architecture))
        return name, create_vlm(name, CPU, torch.float32)

    return load


def make_inputs(model, image, question):
    return model.tokenizer.processor.apply_chat_template(
        make_conversation(question, image),
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )


@pytest.mark.parametrize("architecture", ["idefics3", "llava", "qwen2_vl"])
def test_answer_questions_matches_generate(load_chat_model, noise_images, architecture):
    name, model = load_chat_model(architecture)
    states = [model.encode_image(image) for image in noise_images]
    outputs = model.generate_answers(states[0], QUESTIONS)  # not the most recent image
    for row, question in enumerate(QUESTIONS):
        inputs = make_inputs(model, noise_images[0], question)
        expected = model.network.generate(
            **inputs,
            max_new_tokens=MAX_ANSWER_TOKENS,
            do_sample=False,
            return_dict_in_generate=True,
            output_logits=True,
            output_hidden_states=True,
        )
        token_ids = expected.sequences[0, inputs["input_ids"].shape[1] :].tolist()
        assert outputs.answers[row] == model.tokenizer.decode_answer(token_ids).replace("\0", "")
        steps = torch.cat(expected.logits).log_softmax(-1).numpy()
        total = steps[np.arange(len(token_ids)), token_ids].sum()
        assert outputs.answer_log_probabilities[row] == pytest.approx(total, abs=1e-3)
        first_step = steps[0, outputs.token_ids[row]]
        np.testing.assert_allclose(outputs.token_log_probabilities[row], first_step, atol=1e-4)
        last_state = expected.hidden_states[0][-1][0, -1]
        np.testing.assert_allclose(outputs.hidden_states[row], last_state, atol=5e-3)
    widths = outputs.hidden_states.shape[1], outputs.image_embeddings.shape[1]
    assert widths == read_output_widths(name)


@torch.inference_mode()
def test_score_options_sums_spellings_and_closing_tokens(load_chat_model, noise_images):
    _, model = load_chat_model("idefics3")
    tokenizer = model.tokenizer.processor.tokenizer

    def compute_probability(reply):
        inputs = make_inputs(model, noise_images[0], "Why?")
        token_ids = tokenizer.encode(reply)
        inputs["input_ids"] = torch.cat([inputs["input_ids"], torch.tensor([token_ids])], dim=1)
        del inputs["attention_mask"]
        steps = model.network(**inputs).logits[0, -len(token_ids) - 1 : -1].double().softmax(-1)
        return steps[range(len(token_ids)), token_ids].prod().item()

    spellings = [(" Yes", " yes"), (" Yes sir", " yes sir"), (" 2",)]
    endings = (".", tokenizer.eos_token)
    expected = [
        sum(compute_probability(text + ending) for text in texts for ending in endings)
        for texts in spellings
    ]
    scores = model.score_options(
        model.encode_image(noise_images[0]), "Why?", ["yes", "Yes_sir", "2"]
    )
    np.testing.assert_allclose(scores, np.log(expected), atol=1e-3)


def test_tokenize_answers_adds_space_and_capital(load_chat_model):
    _, model = load_chat_model("idefics3")
    tokens = map(
        model.tokenizer.processor.tokenizer.convert_ids_to_tokens,
        model.tokenize_answers(["yes", "No"]),
    )
    assert list(tokens) == [["ĠYes"], ["ĠNo"]]


def test_tokenize_question_drops_special_tokens_and_truncates(load_chat_model):
    tokenize = load_chat_model("idefics3")[1].tokenizer.tokenize_question
    assert tokenize("<image>\nWhy?<end_of_utterance>") == tokenize("Why?")
    assert len(tokenize("a" * 5000)) == len(tokenize("")) + MAX_QUESTION_TOKENS


def test_create_vlm_rejects_model_without_chat_template(load_chat_model, tmp_path):
    directory = shutil.copytree(load_chat_model("llava")[0], tmp_path / "model")
    (directory / "chat_template.jinja").unlink()
    with pytest.raises(CheckpointError, match="not a supported VLM: it has no chat template"):
        create_vlm(str(directory), CPU, torch.float32)


def test_create_vlm_rejects_model_whose_cache_changes_result(load_chat_model, monkeypatch):
    name, _ = load_chat_model("llava")
    monkeypatch.setattr("vqaflow.extract.vlm.chat.deepcopy", lambda _: None)
    with pytest.raises(CheckpointError, match="cannot continue from an image's KV cache"):
        create_vlm(name, CPU, torch.float32)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "its model_type is 'bert'. --vlm takes a BLIP-VQA"),
        ({"model_type": "custom", "auto_map": {"AutoConfig": "code.C"}}, "repository's own code"),
    ],
)
def test_create_vlm_rejects_other_model_types(tmp_path, config, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "code.py").write_text("open('executed', 'w')")
    with pytest.raises(CheckpointError, match=cause):
        create_vlm(str(tmp_path), CPU, torch.float32)
    assert not (tmp_path / "executed").exists()
