"""Flips some of a data set's labels, and counts how many of the flagged rows are flipped ones."""

import argparse
import time

import numpy as np
from tabulate import tabulate

from benchmarks.labeled_data import add_data_arguments, load_data
from vqaflow.pipeline.selection.label_errors import find_label_errors
from vqaflow.pipeline.selection.rows import LabeledRows


def add_label_noise(rows: LabeledRows, fraction: float, seed: int) -> tuple[LabeledRows, set[int]]:
    """Give about `fraction` of the rows another answer to their question, and return those rows."""
    rng = np.random.default_rng(seed)
    answers = list(rows.answers)
    flipped = set()
    for question_rows in rows.group_by_question():
        texts, classes = rows.encode_answers(question_rows)
        if len(texts) < 2:
            continue
        for index in np.flatnonzero(rng.random(len(classes)) < fraction):
            row = int(question_rows[index])
            answers[row] = texts[(classes[index] + rng.integers(1, len(texts))) % len(texts)]
            flipped.add(row)
    return rows._replace(answers=answers), flipped


def main() -> None:
    """Print the counts for the unchanged labels, and for each seed's flipped labels."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks label-errors", description=__doc__)
    add_data_arguments(parser)
    parser.add_argument("--fraction", type=float, default=0.05, help="of the labels to flip")
    arguments = parser.parse_args()
    data = load_data(arguments)
    records = []
    for seed in (None, *arguments.seeds):
        rows, flipped = add_label_noise(
            data.rows, 0 if seed is None else arguments.fraction, seed or 0
        )
        start_time = time.process_time()
        flagged = {error.row for error in find_label_errors(data.embeddings, rows, data.groups)}
        found_count = len(flagged & flipped)
        records.append(
            {
                "seed": seed,
                "rows": len(rows.answers),
                "flipped": len(flipped),
                "flagged": len(flagged),
                "precision": 100 * found_count / len(flagged) if flipped and flagged else None,
                "recall": 100 * found_count / len(flipped) if flipped else None,
                "CPU seconds": time.process_time() - start_time,
            }
        )
    print(tabulate(records, "keys", "pipe", floatfmt=".1f"))
