"""The `score` and `compare` commands."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.cli.parsing import add_command, add_settings, parse_runtime_settings
from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.answers.rules import RULES
from vqaflow.pipeline.evaluation.compare import compare_results, is_predictions_file
from vqaflow.pipeline.evaluation.messages import (
    describe_classes,
    format_question_count,
    list_score_caveats,
)
from vqaflow.pipeline.evaluation.results_file import score_files
from vqaflow.pipeline.evaluation.text_tables import format_question_type_table, format_score_table
from vqaflow.pipeline.workspace.run_records import RunRecord, describe_differences, find_run


def score(arguments: Namespace) -> None:
    """Score any tool's predictions against a custom table or a benchmark's annotations.

    vqaflow score --annotations labels.csv --predictions other_tool.jsonl
    vqaflow score --annotations v2_mscoco_val2014_annotations.json --predictions results.json
    vqaflow score --annotations v2_Annotations_Val_mscoco.zip --predictions results.json --json
    """
    metrics = score_files(
        arguments.annotations,
        arguments.predictions,
        arguments.rule,
        answer_key=arguments.answer_key,
        per_question=arguments.per_question,
        columns=arguments.columns,
        prediction_columns=arguments.prediction_columns,
    )
    if arguments.json or arguments.per_question:
        print(json.dumps(metrics, indent=2))
        for caveat in list_score_caveats(metrics):
            log.warning("%s", caveat)
    else:
        matching = f", matched by {metrics['matched_by']}" if "matched_by" in metrics else ""
        sections = [
            format_question_type_table(metrics),
            format_question_count(metrics) + matching,
            format_score_table([({"rule": metrics["rule"]}, metrics)]),
            describe_classes(metrics["per_class"]),
            *list_score_caveats(metrics),
        ]
        print("\n\n".join(sections))


def compare(arguments: Namespace) -> None:
    """Print the score difference between a run and another run, or any tool's predictions.

    vqaflow compare work/runs/mlin-val-* work/runs/qbn-val-*
    vqaflow compare baseline wider      # by their --run-name
    vqaflow compare work/runs/latest other_tool.csv
    """
    work_dir = parse_runtime_settings(arguments).work_dir
    paths = [find_run(name, work_dir) for name in (arguments.first, arguments.second)]
    result = compare_results(paths[0], paths[1], arguments.rule, arguments.prediction_columns)
    has_two_runs = not any(map(is_predictions_file, paths))
    first, second = (RunRecord(path if path.is_dir() else path.parent) for path in paths)
    differences = first.find_differences(second) if has_two_runs else {}
    if arguments.json:
        details = {
            "differences": differences,
            "scores": result.scores,
            "questions": result.question_count,
            "rule": result.rule,
            "caveats": result.caveats,
        }
        print(json.dumps(result.difference._asdict() | details))
    else:
        print(
            f"second minus first: {result.difference} points, with a 95% paired bootstrap "
            "interval over images or their groups"
        )
        print(
            f"They score {result.scores[0]:.2f} and {result.scores[1]:.2f} on "
            f"{format_question_count({'questions': result.question_count})}, under rule "
            f"{result.rule}."
        )
        if has_two_runs:
            print(describe_differences(differences))
    for caveat in result.caveats:
        log.warning("%s", caveat)


def add_commands(commands: Any) -> None:
    """Register `score` and `compare` with the subparsers `commands`."""
    parser = add_command(commands, score)
    parser.add_argument(
        "--annotations",
        type=Path,
        required=True,
        help="a custom table, or a benchmark's annotations JSON or its zip file",
    )
    parser.add_argument(
        "--predictions",
        type=Path,
        required=True,
        help="a table of answers, each with its question's id, or its image and question",
    )
    add_settings(parser, "columns")
    _add_prediction_columns(parser)
    parser.add_argument(
        "--rule",
        choices=RULES,
        help="the scoring rule (default: caseless for a custom table, or else the benchmark's)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument(
        "--per-question", action="store_true", help="print JSON that includes each question's score"
    )
    parser.add_argument(
        "--answer-key",
        type=Path,
        help="TDIUC's answer list; questions whose answer is not in it score zero",
    )

    parser = add_command(commands, compare)
    parser.add_argument("first", help="a directory in WORK_DIR/runs, or a --run-name")
    parser.add_argument("second", help="another run on the same questions, or a predictions file")
    _add_prediction_columns(parser)
    parser.add_argument(
        "--rule", choices=RULES, help="the scoring rule (default: that of the first run)"
    )
    add_settings(parser, "work_dir")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def _add_prediction_columns(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--prediction-columns",
        metavar="ROLE=NAME,...",
        help="the predictions file's columns for prediction, question_id, image and question",
    )
