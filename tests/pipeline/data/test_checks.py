import shutil
from pathlib import Path

import pytest

from tests.support.custom_data import run_custom
from tests.support.edge_case_datasets import write_case
from tests.support.running import WEIGHTLESS_FLAGS
from vqaflow.pipeline.data import checks
from vqaflow.pipeline.data.text.training_set import TrainingSet


def run_data_check(data_directory, **flags):
    """Run the CheckData stage in an empty work directory. Return its text and the training set."""
    shutil.rmtree("work", ignore_errors=True)
    run_custom("CheckData", data_directory, detector=WEIGHTLESS_FLAGS["detector"], **flags)
    [check_path] = Path("work/checks").glob("*.h5")
    [training_set_path] = Path("work/tokens").glob("*.h5")
    return str(checks.DataCheck.load(check_path)), TrainingSet.load(training_set_path)


@pytest.mark.parametrize("case", ["long-questions", "long-chinese", "numbers"])
def test_data_check_finds_no_truncation_with_small_preset(edge_case_directory, case):
    text, training_set = run_data_check(edge_case_directory / case)
    assert len({tuple(row) for row in training_set.tokens.tolist()}) == 2
    assert "truncated" not in text


def test_data_check_counts_questions_truncated_by_paper_preset(edge_case_directory):
    text, training_set = run_data_check(edge_case_directory / "long-questions", preset="paper")
    assert training_set.tokens.shape[1] == 14
    assert "60 question(s) are truncated to 14 tokens" in text


def test_data_check_lists_merged_spellings(edge_case_directory):
    text, training_set = run_data_check(edge_case_directory / "answers-differing-in-case")
    assert '"MW" = "mW". --rule exact' in text
    assert len(training_set.answers) == 1


def test_data_check_finds_no_merged_spellings_under_exact_rule(edge_case_directory):
    text, training_set = run_data_check(
        edge_case_directory / "answers-differing-in-case", rule="exact"
    )
    assert "merges" not in text
    assert training_set.answers == ["MW", "mW"]


def test_data_check_reports_out_of_vocabulary_answers(edge_case_directory):
    text, _ = run_data_check(edge_case_directory / "sentence-answers")
    assert "100.00% of the scored questions" in text


def test_data_check_runs_added_check(edge_case_directory, monkeypatch):
    def check_class_count(inputs):
        yield f"There are {len(inputs.answer_classes)} classes."

    monkeypatch.setattr(checks, "CHECKS", [*checks.CHECKS, check_class_count])
    text, _ = run_data_check(edge_case_directory / "numbers")
    assert text.endswith("There are 2 classes.")


def test_data_check_states_highest_reachable_score():
    directory = write_case("alternative-answers")
    text, _ = run_data_check(directory)
    assert "highest reachable score under rule caseless is 50.00" in text
    assert "--rule any" in text
    assert "reachable" not in run_data_check(directory, rule="any")[0]


def test_data_check_names_spellings_of_one_number():
    directory = write_case("mixed-number-types")
    assert "spellings" not in run_data_check(directory)[0]
    path = directory / "val.jsonl"
    path.write_text(path.read_text().replace("1.0", '"1.0"'))
    assert 'different answers: "1" and "1.0"' in run_data_check(directory)[0]


def test_data_check_names_questions_with_one_answer():
    text, _ = run_data_check(write_case("question-leaks-answer"))
    assert "3 repeated training question(s) have one answer only" in text
    assert '"is the disc red?" (yes)' in text
    assert "what color" not in text


def test_data_check_counts_listed_answer_without_training_row():
    directory = write_case("compound-split-names")
    path = directory / "testset.csv"
    path.write_text(path.read_text().replace(",blue", ",navy"))
    Path("answers.txt").write_text("red\ngreen\nblue\nnavy\n")
    text, training_set = run_data_check(directory, answer_list="answers.txt")
    assert training_set.answers == ["red", "green", "blue", "navy"]
    assert 'no training row, so the model does not learn them: "navy"' in text
    assert "40.00% of the scored questions" in text


def test_tokenize_questions_makes_each_training_option_a_class():
    directory = write_case("option-indices")
    path = directory / "labels.jsonl"
    path.write_text(path.read_text().replace("]", ', "violet"]'))
    text, training_set = run_data_check(directory)
    assert sorted(training_set.answers) == ["blue", "green", "red", "violet"]
    assert "no training row" not in text
