"""Infers question types for tables, which have no column for them."""

from collections import Counter
from collections.abc import Iterable

from vqaflow.pipeline.data.question_text import TRAILING_PUNCTUATION

MIN_REPEATED_IMAGES = 3  # model files store the types, and a rarer question may be private
MIN_REPEATED_FRACTION = 0.01  # of all images, which bounds the number of types


def get_question_prefix(question: str) -> str:
    """Return the question's first two words in lower case, which is its default type."""
    return " ".join(question.lower().split()[:2]).rstrip("?")


def normalize_question(question: str) -> str:
    """Return the question in lower case, with single spaces and no trailing punctuation."""
    return " ".join(question.lower().split()).rstrip(TRAILING_PUNCTUATION)


def find_repeated_types(pairs: Iterable[tuple[int, str]]) -> dict[str, str]:
    """Return a type of its own for each repeated question that shares its prefix with another.

    Args:
        pairs: The image hash and the question of each example.

    Returns:
        The normalized question, by each of its spellings. Other questions have their prefix.
    """
    distinct_pairs = set(pairs)
    image_count = len({image for image, _ in distinct_pairs})
    min_count = max(MIN_REPEATED_IMAGES, MIN_REPEATED_FRACTION * image_count)
    normalized = {text: normalize_question(text) for text in {text for _, text in distinct_pairs}}
    normalized_pairs = {(image, normalized[text]) for image, text in distinct_pairs}
    counts = Counter(question for _, question in normalized_pairs)
    prefix_counts = Counter(map(get_question_prefix, counts))
    return {
        text: question
        for text, question in normalized.items()
        if counts[question] >= min_count and prefix_counts[get_question_prefix(question)] > 1
    }
