"""Helpers for the tests of tokenizers and answer classes."""

from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.data.text.tokenizer import encode_questions, get_vocabulary


def tokenize_to_words(tokenizer, question, max_tokens=14):
    """Return the tokens of `question` as strings."""
    ids, lengths = encode_questions(tokenizer, [question], max_tokens)
    vocabulary = get_vocabulary(tokenizer)
    return [vocabulary[token_id] for token_id in ids[0, : lengths[0]]]


def make_annotations(*answer_lists):
    """Return the annotations of one question for each list of annotators' answers."""
    majority = [max(answers, key=answers.count) for answers in answer_lists]
    question_ids = range(len(answer_lists))
    return Annotations.from_texts(question_ids, answer_lists, majority, majority, majority)
