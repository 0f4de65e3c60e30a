import json
import zipfile
from pathlib import Path

import pytest

from vqaflow.pipeline.cli import main

EDGE_CASES = Path(__file__).parents[2] / "data" / "scorer-edge-cases"


def run_score(predictions, *flags, annotations=EDGE_CASES / "annotations.json"):
    main(["score", "--annotations", str(annotations), "--predictions", str(predictions), *flags])


def test_score_prints_table_or_json(capsys):
    run_score(EDGE_CASES / "predictions.json")
    assert "57.80" in capsys.readouterr().out
    run_score(EDGE_CASES / "predictions.json", "--json", "--rule", "2016")
    assert json.loads(capsys.readouterr().out)["overall"] == 41.2


def test_score_reads_zipped_annotations_and_reordered_predictions_with_bom(capsys):
    with zipfile.ZipFile("annotations.zip", "w") as archive:
        archive.write(EDGE_CASES / "annotations.json", "annotations.json")
    rows = json.loads((EDGE_CASES / "predictions.json").read_text())
    Path("saved.json").write_text(json.dumps(rows[::-1], indent=1), "utf-8-sig", newline="\r\n")
    run_score("saved.json", "--json", annotations="annotations.zip")
    assert json.loads(capsys.readouterr().out)["overall"] == 57.8


@pytest.mark.parametrize(
    ("mutate_rows", "message"),
    [
        (
            lambda rows: [*rows[2:], {"question_id": 999, "answer": ""}],
            "2 missing (0, 1); 1 not annotated (999)",
        ),
        (lambda rows: [*rows, rows[3] | {"answer": "another"}], "1 repeated (3)"),
        (lambda rows: [{"question_id": 0}, *rows[1:]], "row 1: it has no prediction column"),
        (lambda rows: [row["answer"] for row in rows], "row 1, is not a JSON object"),
        (lambda rows: [], "has no predictions"),
    ],
)
def test_score_rejects_invalid_predictions(mutate_rows, message, capsys):
    rows = json.loads((EDGE_CASES / "predictions.json").read_text())
    Path("invalid.json").write_text(json.dumps(mutate_rows(rows)))
    with pytest.raises(SystemExit, match="1"):
        run_score("invalid.json")
    assert message in capsys.readouterr().err


def test_score_states_subset_and_formatting_loss(capsys):
    Path("labels.csv").write_text("image,question,answer\na,Why?,red\nb,Why?,blue\nc,Why?,red\n")
    Path("other.csv").write_text("image,question,prediction\na,Why?,Red.\nb,Why?,blue\n")
    run_score("other.csv", annotations="labels.csv")
    output = capsys.readouterr().out
    assert "2 questions on 2 images, matched by image and question" in output
    assert "only 2 of the 3 annotated questions" in output
    assert "With the 1 missing counted as wrong, the score is 33.33." in output
    assert "costs 50.00 points, on 1 question, such as 'Red.' for 'red'" in output
