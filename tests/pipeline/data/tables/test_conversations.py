import pytest

from tests.support.custom_data import make_conversation
from tests.support.tables import read_json_content
from vqaflow.pipeline.errors import PipelineError

EXPECTED_ANSWERS = {("a", "b?"): ["c"], ("a", "d"): ["e"]}
MESSAGES = [
    {"role": "system", "content": "Help"},
    {"role": "user", "content": "b?<image>"},
    {"role": "assistant", "content": "c"},
    {"role": "user", "content": [{"type": "text", "text": "d"}]},
    {"role": "assistant", "content": "e"},
]


def test_llava_conversation_yields_one_question_per_turn():
    prompt = "b?\nAnswer the question using a single word or phrase."
    with_image = make_conversation("a", (prompt, "c"), ("d", "e"))
    text_only = {"conversations": make_conversation("", ("x", "y"))["conversations"]}
    assert read_json_content([with_image, text_only]) == EXPECTED_ANSWERS


def test_messages_conversation_yields_one_question_per_turn():
    assert read_json_content([{"messages": MESSAGES, "images": ["a", "a"]}]) == EXPECTED_ANSWERS


def test_conversation_rejects_several_images():
    with pytest.raises(PipelineError, match="row 1: it has more than one image"):
        read_json_content([{"messages": MESSAGES, "images": ["a", "z"]}])
