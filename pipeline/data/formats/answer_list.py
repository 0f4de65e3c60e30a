"""The reader for answer vocabularies, such as the 3,129 answers commonly used with VQA v2."""

import csv
from pathlib import Path

from vqaflow.pipeline.data.formats.vqa_json import parse_json
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import read_file


def read_answer_list(path: Path) -> list[str]:
    """Return the answers in `path`, in file order.

    A .json file contains an array, a map from answer to index, or OpenVQA's pair of maps. A .csv
    file has `answer,index` rows. Any other file has one answer per line.

    Raises:
        PipelineError: The file is empty, is not UTF-8, or has another structure.
    """
    suffix = path.suffix.lower()
    try:
        if suffix == ".json":
            answers = _read_json_answers(path)
        elif suffix == ".csv":
            answers = _read_csv_answers(path)
        else:
            answers = _read_nonblank_lines(path)
    except (UnicodeDecodeError, csv.Error) as error:
        raise PipelineError(
            f"{path} is not a readable answer list: {error}. Save it as UTF-8 text."
        ) from error
    if not answers:
        raise PipelineError(f"{path} lists no answers. Add answers, or specify another file.")
    return [answer.strip() for answer in answers]


def _read_nonblank_lines(path: Path) -> list[str]:
    lines = read_file(path).decode("utf-8-sig").splitlines()
    return [line for line in lines if line.strip()]


def _read_json_answers(path: Path) -> list[str]:
    schema = list[str | dict[str, int | str]] | dict[str, int]
    document = parse_json(read_file(path), schema, str(path))
    if isinstance(document, list) and document and isinstance(document[0], dict):
        document = document[0]  # OpenVQA's [answer to index, index to answer]
    if not all(isinstance(answer, str) for answer in document):
        raise PipelineError(f"{path} mixes strings and objects. List the answers as strings.")
    return list(document)


def _read_csv_answers(path: Path) -> list[str]:
    rows = [row for row in csv.reader(_read_nonblank_lines(path)) if any(row)]
    for row in rows:
        if len(row) != 2 or not row[1].strip().isdecimal():
            raise PipelineError(
                f"{path}: the row {row} is not of the form `answer,index`. Correct or remove it."
            )
    return [answer for answer, _ in rows]
