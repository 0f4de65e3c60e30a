"""Samples questions from the token bigrams that a model file stores.

A model file has the text of its repeated questions only. Random walks over its bigrams give
questions in the wording of the others. They need not be grammatical: their purpose is to query the
model near its training distribution.
"""

import random

import numpy as np
from tokenizers import Tokenizer

from vqaflow.pipeline.data.text.tokenizer import UNKNOWN

MAX_SYNTHETIC_QUESTIONS = 128
WALK_COUNT = 8 * MAX_SYNTHETIC_QUESTIONS  # a small vocabulary gives many duplicates
MIN_TOKENS = 3
MAX_TOKENS = 14
STOP_PROBABILITY = 0.25  # after each token, since the bigrams have no end marker
START = -1  # the token id that precedes a question


def sample_questions(bigrams: np.ndarray, tokenizer: Tokenizer) -> list[str]:
    """Return up to `MAX_SYNTHETIC_QUESTIONS` distinct questions, with a fixed seed.

    Args:
        bigrams: [N] codes, each with the previous token's id plus 1 in its upper 32 bits, and the
            token's id in its lower 32 bits.
        tokenizer: The tokenizer that assigned the ids.
    """
    token_ids = set(range(tokenizer.get_vocab_size())) - {tokenizer.token_to_id(UNKNOWN)}
    successors: dict[int, list[int]] = {}
    for code in bigrams.tolist():
        previous_id, token_id = divmod(code, 1 << 32)
        if token_id in token_ids:
            successors.setdefault(previous_id - 1, []).append(token_id)
    rng = random.Random(0)
    texts = [tokenizer.decode(_sample_walk(successors, rng)) for _ in range(WALK_COUNT)]
    questions = [f"{text.rstrip(' ?')}?" for text in texts if text]
    return list(dict.fromkeys(questions))[:MAX_SYNTHETIC_QUESTIONS]


def _sample_walk(successors: dict[int, list[int]], rng: random.Random) -> list[int]:
    token_ids: list[int] = []
    current_id = START
    while current_id in successors and len(token_ids) < MAX_TOKENS:
        current_id = rng.choice(successors[current_id])
        token_ids.append(current_id)
        if len(token_ids) >= MIN_TOKENS and rng.random() < STOP_PROBABILITY:
            break
    return token_ids
