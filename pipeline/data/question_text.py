"""Decides which spellings are the same question."""

from vqaflow.pipeline.data.answers.normalization import fold_case

TRAILING_PUNCTUATION = "?.! \uff1f\u3002"  # includes the CJK question mark and full stop


def fold_question(question: str) -> str:
    """Return a string that is equal for spellings that differ in case or trailing punctuation."""
    return fold_case(question).rstrip(TRAILING_PUNCTUATION)
