import numpy as np

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.data.text.training_set import tokenize_questions
from vqaflow.pipeline.settings.schema import TextSettings


def test_tokenize_questions_stores_highest_scoring_answer_per_type():
    answers = [["no"] * 6 + ["yes"] * 4] * 2 + [["yes"] * 10] + [["red"] * 10] * 4
    majority = [question_answers[0] for question_answers in answers]
    types = ["is"] * 3 + ["what"] * 4
    annotations = Annotations.from_texts(range(7), answers, majority, types, types)
    questions = Questions(np.arange(7), types, types)

    training_set = tokenize_questions([(questions, annotations)], TextSettings(min_answer_count=1))

    assert training_set.question_types == ["is", "what", ""]
    assert training_set.best_answers == ["yes", "red", "red"]
