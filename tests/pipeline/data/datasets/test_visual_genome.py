import json
import logging
import shutil
from pathlib import Path

from tests.support.running import run_stage
from tests.support.toy_benchmarks import write_genome
from vqaflow.pipeline.data.text.training_set import TrainingSet

FIRST_VQA_QUESTION_ID = 100_000  # the toy Visual Genome's ids are lower


def build_training_set(**flags):
    run_stage("TokenizeQuestions", **flags)
    [path] = Path("work/tokens").glob("*.h5")
    return TrainingSet.load(path)


def get_genome_examples(training_set):
    """Return (image name, answer, total target score) by Visual Genome question id."""
    return {
        question_id: (
            training_set.image_names[row],
            training_set.answers[training_set.target_classes[row, 0]],
            training_set.target_scores[row].sum(),
        )
        for row, question_id in enumerate(training_set.question_ids.tolist())
        if question_id < FIRST_VQA_QUESTION_ID
    }


def test_genome_questions_on_val_images_are_excluded(server, toy, caplog):
    write_genome(server.root)
    with caplog.at_level(logging.INFO):
        training_set = build_training_set(
            data_dir=toy, mirror=server.url, train_splits="train+vg", min_word_count=1
        )
    assert get_genome_examples(training_set) == {
        9001: ("COCO_train2014_000000000100.jpg", "red", 1),
        9003: ("COCO_train2014_000000000101.jpg", "green", 1),
    }
    assert "shade" in training_set.words
    assert "planted" not in training_set.words
    assert "Visual Genome: excluded 1 questions" in caplog.text


def test_genome_questions_on_val_images_are_included_when_training_on_val(server, toy):
    write_genome(server.root)
    training_set = build_training_set(data_dir=toy, mirror=server.url, train_splits="train+val+vg")
    assert set(get_genome_examples(training_set)) == {9001, 9003, 9004}


def test_genome_parses_an_excerpt_of_the_published_file(toy, shared_data):
    excerpt = shared_data / "formats" / "visual_genome_question_answers.json"
    shutil.copy(excerpt, toy / "question_answers.json")
    (toy / "image_data.json").write_text(json.dumps([{"image_id": 4, "coco_id": 100}]))
    Path("answers.txt").write_text("purple\nred\n")
    training_set = build_training_set(
        data_dir=toy, train_splits="train+vg", answer_list="answers.txt"
    )
    assert 987283 in training_set.question_ids
