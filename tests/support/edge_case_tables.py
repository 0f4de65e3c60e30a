"""Write small custom data sets, one subdirectory per edge case: edge_case_tables.py DIRECTORY"""

import csv
import json
import random
import re
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import openpyxl
from PIL import Image, ImageDraw

HEADER = ["image", "question", "answer"]
COLORS = ["red", "green", "blue"]
BALL_QUESTION = "What colour is the ball?"
BALL_COLORS = {f"{index}.png": COLORS[index % 3] for index in range(30)}  # by image name
BALL_ROWS = [[name, BALL_QUESTION, color] for name, color in BALL_COLORS.items()]
QUOTED_QUESTION = '"STOP" is not on it, so what colour is it?'
UNEVALUATED_FORMULA_CELL = re.compile(rb'<c r="(\w+)"><f>(.*?)</f><v ?/?>(</v>)?</c>')


def make_ball_answers(annotator_count=1):
    """Return the expected answers to `BALL_ROWS` by (image, question)."""
    return {(name, question): [color] * annotator_count for name, question, color in BALL_ROWS}


def write_table(path, rows, header=HEADER):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def write_ball_images(directory):
    directory.mkdir(parents=True)
    for index, (name, color) in enumerate(BALL_COLORS.items()):
        left = index % 25
        top = index // 2
        image = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(image).ellipse([left, top, left + 36, top + 36], fill=color)
        image.save(directory / name)


def write_ball_dataset(directory, rows, header=HEADER, table_name="t.csv"):
    write_ball_images(directory)
    write_table(directory / table_name, rows, header)


def write_noise_image(directory, name, seed):
    """Write a random image, and return a row whose answer can be memorized but not learned."""
    rng = random.Random(seed)
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize((32, 32), Image.NEAREST).save(path)
    return [name, "Which code?", rng.choice("ABCD")]


def write_leakage_cases(root):
    """Write the data sets in which an evaluation image could also be a training image."""
    directory = root / "copies"
    rows = []
    for seed in range(40):
        rows.append(write_noise_image(directory, f"{seed}.png", seed))
        rows.append(write_noise_image(directory, f"{seed} (1).png", seed))
    write_table(directory / "t.csv", rows)

    directory = root / "val-within-train"
    rows = [write_noise_image(directory, f"{seed}.png", seed) for seed in range(40)]
    write_table(directory / "train.csv", rows)
    write_table(directory / "val.csv", rows[:10])

    directory = root / "base"
    rows = [write_noise_image(directory, f"{seed}.png", seed) for seed in range(40)]
    write_table(directory / "t.csv", rows)

    directory = root / "base-moved"  # the images of "base" under other paths, and ten new ones
    rows = [write_noise_image(directory, f"jan/{seed}.png", seed) for seed in range(50)]
    write_table(directory / "t.csv", rows)


def write_split_cases(root):
    """Write the data sets that have a second table beside train.csv."""
    second_tables = {
        "dev-table": "dev.csv",
        "labelled-test": "test.csv",
        "second-table": "train2.csv",
    }
    for case, table_name in second_tables.items():
        write_ball_dataset(root / case, BALL_ROWS[:20], table_name="train.csv")
        write_table(root / case / table_name, BALL_ROWS[20:])


def write_similar_text_cases(root):
    """Write the data sets with two questions or answers that normalization could merge."""
    prefix = "Look at the round thing that lies in the middle of this picture and tell me its "
    pairs_by_case = {
        "long-questions": [(prefix + "shape", "round"), (prefix + "number", "one")],
        "long-chinese": [
            ("请问这张照片里左边那个物体是什么形状\uff1f", "圆"),
            ("请问这张照片里左边那个物体是什么材料\uff1f", "纸"),
        ],
        "numbers": [("Is it wider than 1.5 cm?", "yes"), ("Is it wider than 15 cm?", "no")],
        "answers-differing-in-case": [("Which small unit?", "mW"), ("Which large unit?", "MW")],
    }
    for case, pairs in pairs_by_case.items():
        write_ball_dataset(root / case, [[name, *pair] for name in BALL_COLORS for pair in pairs])


def write_column_cases(root):
    """Write the CSV data sets with unusual columns or cells."""
    rows = [[name, question, f"a {color} ball, kind {name}"] for name, question, color in BALL_ROWS]
    write_ball_dataset(root / "sentence-answers", rows)

    rows = [[name, question, str([color] * 9 + [name])] for name, question, color in BALL_ROWS]
    write_ball_dataset(root / "list-in-cell", rows)

    rows = [[name, question, *COLORS, color] for name, question, color in BALL_ROWS]
    header = ["image", "question", "answer1", "answer2", "answer3", "correct"]
    write_ball_dataset(root / "multiple-choice", rows, header)

    rows = [[f"q{9000 + index}", *row] for index, row in enumerate(BALL_ROWS)]
    write_ball_dataset(root / "own-ids", rows, ["question_id", *HEADER])

    header = ["file_name", "question", "answer"]
    write_ball_dataset(root / "imagefolder", BALL_ROWS, header, "metadata.csv")

    rows = [[Path(name).stem, question, color] for name, question, color in BALL_ROWS]
    write_ball_images(root / "ids-without-suffix/images")
    write_table(root / "ids-without-suffix/t.csv", rows, ["image_id", "question", "answer"])

    rows = [[name.upper(), question, color] for name, question, color in BALL_ROWS]
    write_ball_dataset(root / "other-case", rows)


def write_format_cases(root):
    """Write the data sets in file formats other than CSV."""
    for case in ("answer-objects", "json-array", "tsv-with-quotes", "empty-formula"):
        write_ball_images(root / case)

    records = [
        {"image": name, "question": question, "answers": [{"answer": color}] * 10}
        for name, question, color in BALL_ROWS
    ]
    (root / "answer-objects/t.jsonl").write_text("\n".join(map(json.dumps, records)))

    records = [dict(zip(HEADER, row, strict=True)) for row in BALL_ROWS]
    (root / "json-array/t.json").write_text(json.dumps(records))

    rows = [[name, QUOTED_QUESTION, color] for name, color in BALL_COLORS.items()]
    (root / "tsv-with-quotes/t.tsv").write_text("\n".join(map("\t".join, [HEADER, *rows])))

    write_empty_formula_workbook(root / "empty-formula/t.xlsx")


def write_empty_formula_workbook(path):
    """Write a workbook whose answer2 column has formulas with an empty stored result."""
    workbook = openpyxl.Workbook()
    workbook.active.append([*HEADER, "answer2"])
    for row_number, row in enumerate(BALL_ROWS, 2):
        workbook.active.append([*row, f'=IF(E{row_number}="","",E{row_number})'])
    buffer = BytesIO()
    workbook.save(buffer)
    # openpyxl stores no results, so the XML is patched to what Excel would store.
    evaluated_cell = rb'<c r="\1" t="str"><f>\2</f><v></v></c>'
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(path, "w") as output:
        for name in source.namelist():
            output.writestr(name, UNEVALUATED_FORMULA_CELL.sub(evaluated_cell, source.read(name)))


def write_edge_case_datasets(root):
    write_leakage_cases(root)
    write_split_cases(root)
    write_similar_text_cases(root)
    write_column_cases(root)
    write_format_cases(root)


if __name__ == "__main__":
    write_edge_case_datasets(Path(sys.argv[1]))
