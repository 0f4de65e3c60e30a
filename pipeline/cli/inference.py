"""The commands that run a trained model: ask and predict."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.pipeline.cli.model_arguments import MODEL_HELP, add_model_flags, load_model_argument
from vqaflow.pipeline.cli.parsing import add_command, add_settings, parse_positive_int
from vqaflow.pipeline.console import log
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.messages import (
    describe_calibration,
    describe_overlap,
    format_question_count,
    list_score_caveats,
)
from vqaflow.pipeline.evaluation.text_tables import encode_csv, format_csv, format_score_table
from vqaflow.pipeline.io.files import write_if_changed
from vqaflow.pipeline.settings.flags import format_flag

if TYPE_CHECKING:
    from pandas import DataFrame

    from vqaflow.pipeline.evaluation.accuracy import Metrics

TABLE_FLAGS = ("data_dir", "columns", "rule")
DIRECTORY_FLAGS = ("question", "top")
FIGURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf")


def ask(arguments: Namespace) -> None:
    """Answer one question about one image.

    vqaflow ask work/runs/latest/model.h5 photo.jpg "What colour is the cup?"
    vqaflow ask model.h5 photo.jpg "Is it raining?" --figure evidence.png --json
    vqaflow ask model.h5 photo.jpg "Is it raining?" --figure panels.png --attention
    vqaflow ask model.h5 photo.jpg "What is on the table?" --choices "a cup,a book,a cat"
    """
    from vqaflow.pipeline.inference.choices import parse_choices

    _validate_ask_arguments(arguments)
    choices = [] if arguments.choices is None else parse_choices(arguments.choices)
    reply = load_model_argument(arguments).ask(
        arguments.image, arguments.question, arguments.top, choices=choices
    )
    if arguments.json:
        has_evidence = arguments.figure or not reply.is_evidence_slow
        evidence = reply.evidence.to_dict() if has_evidence else None
        print(json.dumps(reply.to_dict() | {"evidence": evidence}, indent=2))
    else:
        if not reply.sure:
            print("Not sure.", *reply.doubts)
        for answer, probability in reply.answers:
            percentage = "n/a" if reply.out_of_distribution else f"{probability:.1%}"
            print(f"{percentage:>6}  {answer}", flush=True)
    if reply.unknown_words:
        log.warning("Words outside the model's vocabulary: %s", ", ".join(reply.unknown_words))
    if reply.nearest_question:
        log.warning("The nearest trained wording is: %s", reply.nearest_question)
    if reply.unread:
        log.warning("The question is too long, and was truncated before: %s", reply.unread[:200])
    if arguments.figure:
        from vqaflow.pipeline.inference.figure import draw_figure

        arguments.figure.parent.mkdir(parents=True, exist_ok=True)
        draw_figure(reply, attention=arguments.attention).save(arguments.figure)


def _validate_ask_arguments(arguments: Namespace) -> None:
    figure = arguments.figure
    if figure and figure.suffix.lower() not in FIGURE_SUFFIXES:
        raise PipelineError(
            f"--figure {figure} has an unsupported suffix. Use one of {', '.join(FIGURE_SUFFIXES)}."
        )
    if arguments.attention and not figure:
        raise PipelineError("--attention adds panels to a figure. Also pass --figure FILE.png.")
    if not arguments.image.is_file():
        raise PipelineError(
            f"The image {arguments.image} is not a file. The arguments are MODEL IMAGE QUESTION."
        )
    if figure and figure.exists() and figure.samefile(arguments.image):
        raise PipelineError(f"--figure {figure} would overwrite the image. Choose another path.")


def predict(arguments: Namespace) -> None:
    """Answer every row of a table, or the same questions about every image of a directory.

    vqaflow predict model.h5 new/questions.csv --out answers.csv
    vqaflow predict model.h5 new/labels.xlsx --json     # the rows, and the metrics
    vqaflow predict model.h5 photos/ --question "Is it cracked?" --top 3 --out review.csv
    vqaflow predict zero-shot photos/ --question "What is this?" --question "Is it red?"
    """
    _validate_predict_arguments(arguments)
    output_path = arguments.out
    if output_path:
        output_path.parent.mkdir(parents=True, exist_ok=True)
    rows, metrics = _predict_rows(arguments)
    reason_counts = rows.attrs["doubts"]
    unsure_count = (~rows.sure).sum()
    if unsure_count:
        lines = [f"Not sure of {unsure_count:,} of {len(rows):,} answers, whose `sure` is false."]
        lines += [f"  {count:,} question(s): {reason}" for reason, count in reason_counts.items()]
        log.warning("%s", "\n".join(lines))
    if output_path:
        write_if_changed(output_path, encode_csv(rows.to_dict("list")))
    if arguments.json:
        records = json.loads(rows.to_json(orient="records"))
        print(json.dumps({**(metrics or {}), "doubts": reason_counts, "predictions": records}))
    elif not output_path:
        print(format_csv(rows.to_dict("list")), end="")
    if metrics and not arguments.json:
        print(
            format_question_count(metrics),
            format_score_table([({"rule": metrics["rule"]}, metrics)]),
            describe_calibration(metrics),
            sep="\n\n",
            file=sys.stdout if output_path else sys.stderr,  # stdout may be carrying the CSV
        )
    if metrics and "overlap" in metrics:
        log.warning("%s", describe_overlap(metrics["overlap"], "scored"))
    for caveat in list_score_caveats(metrics or {}):
        log.warning("%s", caveat)


def _validate_predict_arguments(arguments: Namespace) -> None:
    output_path, path = arguments.out, arguments.input
    if output_path and (output_path.suffix.lower() != ".csv" or output_path.exists()):
        raise PipelineError(f"--out {output_path} must be a .csv file that does not exist yet.")
    if not path.is_dir() and not path.is_file():
        raise PipelineError(
            f"{path} is not a file or a directory. The arguments are MODEL TABLE, or MODEL "
            "DIRECTORY --question TEXT."
        )
    if path.is_dir() and not arguments.question:
        raise PipelineError(f"{path} is a directory. Pass --question TEXT, or name a table.")
    input_type = "directory" if path.is_dir() else "table"
    for name in TABLE_FLAGS if path.is_dir() else DIRECTORY_FLAGS:
        if getattr(arguments, name) is not None:
            raise PipelineError(
                f"{format_flag(name)} does not apply to the {input_type} {path}. Remove the flag."
            )


def _predict_rows(arguments: Namespace) -> tuple["DataFrame", "Metrics | None"]:
    from vqaflow.pipeline.inference.directory_prediction import predict_directory

    model = load_model_argument(arguments)
    skip_bad_images = arguments.skip_bad_images
    if arguments.question:
        rows = predict_directory(
            model,
            arguments.input,
            arguments.question,
            top=arguments.top or 1,
            skip_bad_images=skip_bad_images,
        )
        return rows, None
    options = {name: getattr(arguments, name) for name in TABLE_FLAGS}
    return model.predict_table(arguments.input, skip_bad_images=skip_bad_images, **options)


def add_commands(commands: Any) -> None:
    """Add the subcommands ask and predict to an argparse subparsers action."""
    _add_ask_arguments(add_command(commands, ask))
    _add_predict_arguments(add_command(commands, predict))


def _add_ask_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="model", help=MODEL_HELP)
    parser.add_argument("image", type=Path)
    parser.add_argument("question")
    parser.add_argument(
        "--top", type=parse_positive_int, default=5, help="number of answers; default 5"
    )
    parser.add_argument("--choices", metavar="A,B,C", help="answer with one of these options")
    parser.add_argument("--figure", type=Path, metavar="FILE.png", help="draw the evidence")
    parser.add_argument("--attention", action="store_true", help="add attention maps to --figure")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_model_flags(parser)


def _add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="model", help=MODEL_HELP)
    parser.add_argument(
        "input", type=Path, help="a table with the columns image and question, or a directory"
    )
    parser.add_argument(
        "--question", action="append", metavar="TEXT", help="for a directory; may be repeated"
    )
    parser.add_argument(
        "--top", type=parse_positive_int, help="number of answers, for a directory; default 1"
    )
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="default: standard output")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--data-dir", help="the image directory; default: the table's directory")
    parser.add_argument(
        "--skip-bad-images", action="store_true", help="give unreadable images empty answers"
    )
    add_settings(parser, "columns", "rule")
    add_model_flags(parser)
