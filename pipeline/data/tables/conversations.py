"""A parser for the chat formats of LLaVA, LLaMA-Factory, OpenAI and TRL."""

import re
from typing import Any, NamedTuple, TypeGuard

USER_ROLES = ("human", "user")
ASSISTANT_ROLES = ("gpt", "assistant")
IMAGE_KEYS = ("image", "image_url", "url", "path", "source", "data", "base64")  # of a content part
IMAGE_TAG = re.compile(r"\s*<image>\s*")
# A format instruction for a generative model, such as "Answer in one word.", after the question.
TRAILING_INSTRUCTION = re.compile(
    r"(?<=[\n?.])\s*(please )?(answer|respond|reply|give|provide)\b[^\n?.]{0,60}"
    r"\b(single word|one word|short (answer|phrase)|brief(ly)?|few words)\b[^\n?.]{0,30}\.?\s*$",
    re.IGNORECASE,
)


class Conversation(NamedTuple):
    """The cells of a conversation, not yet validated as text."""

    pairs: list[tuple[Any, Any]]  # (question, answer); the answer is None if there is no reply
    images: list[Any]  # those that the turns reference


def strip_prompt_markup(question: str) -> str:
    """Remove the <image> placeholder, and a trailing instruction to answer briefly."""
    if "<image>" in question:
        question = IMAGE_TAG.sub(" ", question).strip()
    if question.endswith("?"):
        return question
    return TRAILING_INSTRUCTION.sub("", question).strip()


def parse_conversation(turns: Any) -> Conversation:
    """Pair each user turn with the assistant turn that follows it. System turns are ignored.

    Raises:
        ValueError: `turns` is not a list of objects, or a turn has an unexpected role.
    """
    if not is_object_list(turns):
        raise ValueError(
            "the conversation is not a list of turns. Write each turn as an object with the keys "
            "role and content, or from and value"
        )
    pairs: list[tuple[Any, Any]] = []
    images: list[Any] = []
    for turn in turns:
        role = str(turn.get("from") or turn.get("role")).lower()
        content = turn.get("value", turn.get("content"))
        if is_object_list(content):
            images += filter(None, map(_get_image, content))
            content = " ".join(str(part["text"]) for part in content if part.get("text"))
        if role in USER_ROLES:
            pairs.append((content, None))
        elif role in ASSISTANT_ROLES and pairs and pairs[-1][1] is None:
            pairs[-1] = (pairs[-1][0], content)
        elif role != "system":
            raise ValueError(
                f"the conversation has an unexpected turn with the role {role[:40]}. Follow each "
                "user turn with at most one assistant turn"
            )
    return Conversation(pairs, images)


def parse_prompt_and_completion(prompt: Any, answer_cells: list[Any]) -> Conversation:
    """Parse a `prompt` of messages, whose last question is answered by messages or by text."""
    if len(answer_cells) == 1 and is_turn_list(answer_cells[0]):
        return parse_conversation([*prompt, *answer_cells[0]])
    pairs, images = parse_conversation(prompt)
    if pairs and pairs[-1][1] is None:
        pairs[-1] = (pairs[-1][0], answer_cells)
    return Conversation(pairs, images)


def is_turn_list(value: Any) -> bool:
    """Return whether `value` is a list of chat messages, judging by its first item."""
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    return "role" in value[0] or "from" in value[0]


def _get_image(part: dict[str, Any]) -> Any:
    """Return the path, URL or base64 text in a part of a message, or None if it has no image."""
    for key in IMAGE_KEYS:
        if value := part.get(key):
            return _get_image(value) if isinstance(value, dict) else value
    return None


def is_object_list(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    """Return whether `value` is a list of dicts, which may be empty."""
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
