"""How each type of VLM spells questions and answers. Loads no weights."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from vqaflow.extract.config.vlm import check_vlm, is_blip, load_vlm_processor
from vqaflow.extract.hub import load_hub_tokenizer

MAX_QUESTION_TOKENS = 256  # a longer question is truncated
SHORT_ANSWER_PROMPT = "{}\nGive a very brief answer."
PLACEHOLDER = "PLACEHOLDER"  # marks the position of a message's text in a chat template
# A matmul of fewer rows uses another kernel, whose rounding would depend on the batch.
LENGTH_MULTIPLE = 4
# WordPiece splits at punctuation, and decoding puts spaces around it: "t - shirt", "10 : 30".
SPACED_PUNCTUATION_PATTERN = re.compile(r"(?<=\w) ([-'/]) (?=\w)|(?<=\d) ?([.,:]) (?=\d)")


def normalize_answer(answer: str) -> str:
    """Return a label as running text: "garbage_bin" becomes "garbage bin"."""
    return " ".join(answer.replace("_", " ").split())


class VlmTokenizer(ABC):
    """Converts between answers and a VLM's tokens."""

    @abstractmethod
    def tokenize_spellings(self, answers: Sequence[str]) -> list[list[list[int]]]:
        """Return the tokens of each answer's distinct spellings, the most likely one first."""

    @abstractmethod
    def decode_answer(self, token_ids: Sequence[int]) -> str:
        """Return the text of a generated answer."""

    def tokenize_answers(self, answers: Sequence[str]) -> list[list[int]]:
        """Return the tokens of each answer's most likely spelling, without an end token."""
        return [spellings[0] for spellings in self.tokenize_spellings(answers)]


class BlipTokenizer(VlmTokenizer):
    """BLIP's uncased WordPiece tokenizer."""

    def __init__(self, name: str) -> None:
        self._tokenizer = load_hub_tokenizer(name)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a question is ordinary text

    def tokenize_questions(
        self, questions: Sequence[str], max_tokens: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return [B, L] padded token IDs, and a [B, L] mask that is false for the padding."""
        sequences = []
        for question in questions:
            *ids, end_id = self._tokenizer.encode(question).ids
            sequences.append([*ids[: max_tokens - 1], end_id])
        lengths = np.array(list(map(len, sequences)))
        padded_length = LENGTH_MULTIPLE * ceil(lengths.max() / LENGTH_MULTIPLE)
        is_token = np.arange(min(padded_length, max_tokens)) < lengths[:, None]
        token_ids = np.zeros(is_token.shape, np.int64)
        token_ids[is_token] = np.concatenate(sequences)
        return token_ids, is_token

    def tokenize_spellings(self, answers: Sequence[str]) -> list[list[list[int]]]:
        return [
            [self._tokenizer.encode(normalize_answer(answer), add_special_tokens=False).ids]
            for answer in answers
        ]

    def decode_answer(self, token_ids: Sequence[int]) -> str:
        return SPACED_PUNCTUATION_PATTERN.sub(r"\1\2", self._tokenizer.decode(list(token_ids)))


class ChatTokenizer(VlmTokenizer):
    """The processor and the chat template of an image-text-to-text model.

    A prompt is split after the last special token before the question, where no token can span
    the split. The part before it, with the image, is the same for every question.
    """

    def __init__(self, name: str) -> None:
        self.processor = load_vlm_processor(name)
        self._tokenizer = self.processor.tokenizer
        self.end_token_id: int | None = self._tokenizer.eos_token_id
        self.period_token_id = self._tokenize("a.")[-1]
        added_tokens = self._tokenizer.added_tokens_decoder
        special_texts = [token.content for token in added_tokens.values() if token.special]
        self._special_pattern = re.compile("|".join(map(re.escape, special_texts)))

        conversation = make_conversation(PLACEHOLDER)
        self._prompt = self.processor.apply_chat_template(conversation, add_generation_prompt=True)
        head_ids = self._tokenize(self._prompt.partition(PLACEHOLDER)[0])
        self._prefix_length = max(
            (index + 1 for index, id_ in enumerate(head_ids) if id_ in added_tokens), default=0
        )
        reply = {"role": "assistant", "content": [{"type": "text", "text": PLACEHOLDER}]}
        dialogue = self.processor.apply_chat_template([*conversation, reply])
        has_space = dialogue.startswith(f"{self._prompt} {PLACEHOLDER}")
        self._answer_prefix = " " if has_space else ""

    def tokenize_question(self, question: str) -> list[int]:
        """Return the tokens of a question's prompt, from the end of the image to the answer."""
        text = self._special_pattern.sub(" ", question).strip()
        if len(token_ids := self._tokenize(text)) > MAX_QUESTION_TOKENS:
            text = self._tokenizer.decode(token_ids[:MAX_QUESTION_TOKENS])
        return self._tokenize(self._prompt.replace(PLACEHOLDER, text))[self._prefix_length :]

    def tokenize_spellings(self, answers: Sequence[str]) -> list[list[list[int]]]:
        """Spell each answer with a capital, as chat models usually do, and then without one."""
        spellings = []
        for answer in answers:
            text = normalize_answer(self._special_pattern.sub(" ", answer))
            variants = dict.fromkeys([text[:1].upper() + text[1:], text[:1].lower() + text[1:]])
            spellings.append([self._tokenize_reply(variant) for variant in variants])
        return spellings

    def decode_answer(self, token_ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(list(token_ids), skip_special_tokens=True)
        return " ".join(text.split()).removesuffix(".")

    def _tokenize_reply(self, text: str) -> list[int]:
        """Tokenize `text` as a continuation of the prompt, at whose start no space is implied."""
        anchor = self._tokenizer.eos_token
        return self._tokenize(f"{anchor}{self._answer_prefix}{text}")[1:]

    def _tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))


def make_conversation(question: str, image: Any = None) -> list[dict[str, Any]]:
    """Return the chat messages that ask for a short answer to `question` about a PIL `image`."""
    text = SHORT_ANSWER_PROMPT.format(question)
    content = [{"type": "image", "image": image}, {"type": "text", "text": text}]
    return [{"role": "user", "content": content}]


def load_vlm_tokenizer(name: str) -> VlmTokenizer:
    """Load the tokenizer of a hub model or a directory. Raise `CheckpointError` for a non-VLM."""
    check_vlm(name)
    return BlipTokenizer(name) if is_blip(name) else ChatTokenizer(name)
