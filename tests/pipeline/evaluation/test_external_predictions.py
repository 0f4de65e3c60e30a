import json
import random
from pathlib import Path

import pandas as pd
import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.external.image_names import match_image_names
from vqaflow.pipeline.evaluation.formatting_loss import strip_formatting
from vqaflow.pipeline.evaluation.results_file import score_files

LABELS = pd.DataFrame(
    {
        "image": ["images/a.png", "images/a.png", "images/b.png", "images/c.png"],
        "question": ["What color?", "How many?", "What color?", "How many?"],
        "answer": ["red", "2", "blue", "-5"],
    }
)
ANSWERS = ["RED", "2", "green", "-5"]
EXPECTED = {"0": 100, "1": 100, "2": 0, "3": 100}


def score_predictions(path, labels=LABELS, **options):
    labels.to_csv("labels.csv", index=False)
    return score_files("labels.csv", path, per_question=True, **options)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("p.csv", lambda frame, name: frame.to_csv(name)),
        ("p.csv", lambda frame, name: frame.to_csv(name, sep=";", encoding="utf-8-sig")),
        ("p.tsv", lambda frame, name: frame.to_csv(name, sep="\t", index=False)),
        ("p.json", lambda frame, name: frame.to_json(name)),
        ("p.json", lambda frame, name: frame.to_json(name, orient="records")),
        ("p.jsonl", lambda frame, name: frame.to_json(name, orient="records", lines=True)),
        ("p.out", lambda frame, name: frame.to_json(name, orient="records", lines=True)),
        ("p.parquet", lambda frame, name: frame.to_parquet(name)),
    ],
)
def test_score_files_reads_each_format_and_prefers_predictions_to_labels(name, write):
    write(LABELS.assign(pred=ANSWERS)[::-1], name)
    metrics = score_predictions(name)
    assert metrics["per_question"] == EXPECTED
    assert (metrics["rule"], metrics["overall"], metrics["images"]) == ("caseless", 75, 3)


@pytest.mark.parametrize(
    "content",
    [
        dict(enumerate(ANSWERS)),
        {"results": [{"questionId": i, "prediction": text} for i, text in enumerate(ANSWERS)]},
        [{"id": f"{i}.0", "output": [{"answer": text}]} for i, text in enumerate(ANSWERS)],
        [
            {"question_id": i, "prompt": f"USER: {LABELS.question[i]} Be brief.", "text": text}
            for i, text in enumerate(ANSWERS)
        ],
    ],
)
def test_score_files_matches_json_layouts_by_id(content):
    Path("p.json").write_text(json.dumps(content))
    metrics = score_predictions("p.json")
    assert (metrics["per_question"], metrics["matched_by"]) == (EXPECTED, "question id")


@pytest.mark.parametrize("seed", range(5))
def test_score_files_matches_renumbered_subsets_by_image_and_question(seed):
    rng = random.Random(seed)
    rows = rng.sample(range(4), 3)
    frame = LABELS.assign(answer=ANSWERS).iloc[rows].assign(question_id=range(1, 4))
    frame["image"] = [rng.choice([f"C:\\data\\{name}", name[7:-4]]) for name in frame.image]
    frame.assign(question=frame.question.str.upper()).to_csv("p.csv", index=False)
    metrics = score_predictions("p.csv")
    assert metrics["per_question"] == {str(row): EXPECTED[str(row)] for row in rows}
    total = sum(metrics["per_question"].values())
    assert metrics["subset"]["overall_with_missing"] == total / 4


def test_score_files_accepts_repeated_rows_that_agree():
    pd.concat([LABELS.assign(prediction=ANSWERS)] * 2).to_csv("p.csv")
    metrics = score_predictions("p.csv")
    assert metrics["per_question"] == EXPECTED
    assert "subset" not in metrics


def test_score_files_ignores_predictions_for_unlabeled_rows():
    LABELS.assign(prediction=ANSWERS).to_csv("p.csv")
    metrics = score_predictions("p.csv", LABELS.assign(answer=["red", "", "blue", ""]))
    assert metrics["overall"] == 50
    assert metrics["subset"]["unmatched_predictions"] == 2


def test_score_files_counts_empty_prediction_as_wrong_and_unescapes_formulas():
    LABELS.assign(prediction=["red", "", "blue", "'-x"]).to_csv("p.csv")
    metrics = score_predictions("p.csv", LABELS.assign(answer=["red", "2", "blue", "-x"]))
    assert metrics["per_question"] == {"0": 100, "1": 0, "2": 100, "3": 100}


def test_score_files_converts_option_letters_and_pairs_equal_questions_in_order():
    labels = pd.DataFrame(
        {"image": "a", "question": "Which?", "A": ["cat", "car"], "B": ["dog", "bus"]}
    ).assign(answer=["B", "A"])
    labels[["image", "question"]].assign(response=["(b)", "B. bus"]).to_csv("p.csv")
    assert score_predictions("p.csv", labels)["per_question"] == {"0": 100, "1": 0}


def test_score_files_reads_json_table_with_column_overrides():
    LABELS.rename(columns={"answer": "truth"}).to_json("labels.json", orient="records")
    LABELS.assign(blip=ANSWERS).to_csv("p.csv")
    options = {"columns": "answer=truth", "prediction_columns": "prediction=blip"}
    assert score_files("labels.json", "p.csv", **options)["overall"] == 75
    LABELS.to_json("labels.json", orient="records")
    assert score_files("labels.json", "p.csv", prediction_columns="prediction=blip")["images"] == 3


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (LABELS.assign(blip=ANSWERS), "it may be the labels. The other columns are blip"),
        (pd.DataFrame({"id": range(1, 5), "pred": ANSWERS}), "numbered from 0 to 3"),
        (pd.DataFrame({"question": LABELS.question, "pred": ANSWERS}), "only by their question"),
        (LABELS.assign(image="z.png", pred=ANSWERS), "No row of p.csv matches"),
        (LABELS.assign(a_pred=ANSWERS, b_pred=ANSWERS), "several prediction columns"),
        (pd.DataFrame({"pred": ANSWERS}), "no question_id, image or question column"),
    ],
)
def test_score_files_rejects_predictions_that_could_be_misread(frame, message):
    frame.to_csv("p.csv", index=False)
    with pytest.raises(PipelineError, match=message):
        score_predictions("p.csv")


def test_match_image_names_keeps_directories_with_equal_file_names_apart():
    references = {"dogs/1.png", "dogs/2.png"}
    matches = match_image_names({"cats/1.png", "/data/dogs/1.PNG"}, references)
    assert matches == {"/data/dogs/1.PNG": "dogs/1.png"}
    assert match_image_names({"other/2.jpg"}, references) == {"other/2.jpg": "dogs/2.png"}
    coco_name = "COCO_val2014_000000000042.jpg"
    assert match_image_names({"42"}, {coco_name}) == {"42": coco_name}


def test_strip_formatting_keeps_punctuation_that_changes_the_meaning():
    for first, second in [("Yes.", "yes"), ('"garbage bin"!', "garbage_bin"), ("1.5.", "1.5")]:
        assert strip_formatting(first) == strip_formatting(second)
    for first, second in [("-5", "5"), ("1.5", "1,5"), ("B-", "B"), ("5%", "5"), ("?", "!")]:
        assert strip_formatting(first) != strip_formatting(second)
