"""The score difference between runs or predictions files, with a paired bootstrap interval."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.console import log
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.accuracy import to_percent
from vqaflow.pipeline.evaluation.alignment import (
    find_common_rows,
    load_scored_data,
    select_score_rows,
)
from vqaflow.pipeline.evaluation.external.references import References
from vqaflow.pipeline.evaluation.intervals import Difference, run_paired_bootstrap
from vqaflow.pipeline.evaluation.messages import MIN_BOOTSTRAP_GROUPS, list_score_caveats
from vqaflow.pipeline.evaluation.results_file import score_prediction_file
from vqaflow.pipeline.evaluation.score import Scores
from vqaflow.pipeline.io.files import StrPath


class Comparison(NamedTuple):
    """Two results on the same questions."""

    difference: Difference  # the second score minus the first
    scores: list[float]  # [2] in percent
    question_count: int
    rule: str
    caveats: list[str]  # sentences


def has_same_questions(runs: Sequence[Scores]) -> bool:
    """Return whether all runs scored the same images, questions and answers, in the same order."""
    return len({run.content for run in runs}) == 1


def load_scores(paths: Sequence[Path]) -> list[Scores]:
    """Load scores artifacts with comparable `content` fingerprints.

    If any artifact lacks the fingerprint, all use the cache key of their annotations instead.
    """
    runs = [Scores.load(path) for path in paths]
    if all(run.content for run in runs):
        return runs
    return [
        replace(run, content=_read_annotations_key(path))
        for run, path in zip(runs, paths, strict=True)
    ]


def compute_difference(first: Sequence[Scores], second: Sequence[Scores], rule: str) -> Difference:
    """Return the score of `second` minus that of `first`. Each holds one run per seed."""
    differences = _average_over_seeds(second, rule) - _average_over_seeds(first, rule)
    # A run of an earlier release has no groups, so use the coarser of the two partitions.
    group_indices = min(first[0].group_indices, second[0].group_indices, key=np.max)
    return run_paired_bootstrap(differences, group_indices)


def compare_runs(
    first: StrPath,
    second: StrPath,
    rule: str | None = None,
    *,
    prediction_columns: str | None = None,
) -> Difference:
    """Return the score of `second` minus that of `first`, with a 95% confidence interval.

    Args:
        first: A run directory, or its scores.h5.
        second: Another run, scored on the same questions. If either run is of release 0.1.0, the
            two are compared on the questions that they have in common. One of the two may instead
            be any tool's predictions file, which is compared on the run's questions that it has.
        rule: The scoring rule. Defaults to the default rule of the first run.
        prediction_columns: Column names of the predictions file, as in `score_files`.

    Raises:
        PipelineError: A run has no scores under `rule`, or the questions differ.
    """
    comparison = compare_results(Path(first), Path(second), rule, prediction_columns)
    for caveat in comparison.caveats:
        log.warning("%s", caveat)
    return comparison.difference


def compare_results(
    first: Path, second: Path, rule: str | None = None, prediction_columns: str | None = None
) -> Comparison:
    """Return both scores, their difference and its caveats. See `compare_runs`."""
    paths = [first, second]
    if all(map(is_predictions_file, paths)):
        raise PipelineError(
            f"{first} and {second} are both predictions files, which have no labels. Compare each "
            "with a run, or pass each to `vqaflow score --annotations TABLE --predictions FILE`."
        )
    if is_predictions_file(first):
        runs = _score_beside_run(second, first, rule, prediction_columns)[::-1]
    elif is_predictions_file(second):
        runs = _score_beside_run(first, second, rule, prediction_columns)
    else:
        runs = _load_aligned_scores(list(map(_find_scores_file, paths)))
    if not runs:
        raise PipelineError(
            f"{first} and {second} were scored on different questions, images or answers. "
            "Score both models on the same split of the same dataset to compare them."
        )
    rule = rule or runs[0].rules[0]
    caveats = []
    for path, run in zip(paths, runs, strict=True):
        _require_rule(run, path, rule)
        metrics = json.loads(run.metrics)
        if rule != metrics["rule"]:
            metrics.pop("formatting", None)
            metrics |= metrics["other_rules"][rule]
        caveats += [f"{path}: {caveat}" for caveat in list_score_caveats(metrics)]
    group_count = min(run.group_indices.max() for run in runs) + 1
    if group_count < MIN_BOOTSTRAP_GROUPS:
        caveats.append(
            f"The interval is unreliable: it resamples {group_count} image(s) or group(s), and "
            f"needs {MIN_BOOTSTRAP_GROUPS}."
        )
    return Comparison(
        difference=compute_difference(runs[:1], runs[1:], rule),
        scores=[to_percent(_average_over_seeds([run], rule).mean()) for run in runs],
        question_count=len(runs[0].question_ids),
        rule=rule,
        caveats=caveats,
    )


def is_predictions_file(path: Path) -> bool:
    """Return whether `path` is a file that is to be read as a table, and not as a run's scores."""
    return path.is_file() and path.suffix != ".h5" and not h5py.is_hdf5(path)


def _score_beside_run(
    run_path: Path, predictions_path: Path, rule: str | None, prediction_columns: str | None
) -> list[Scores]:
    """Return the scores of a run and of a predictions file, on the questions that both have."""
    scores_path = _find_scores_file(run_path)
    run = Scores.load(scores_path)
    rule = rule or run.rules[0]
    _require_rule(run, run_path, rule)
    questions, annotations = load_scored_data(scores_path)
    references = References(annotations=annotations, questions=questions)
    rows, accuracy, metrics = score_prediction_file(
        references, predictions_path, rule, prediction_columns
    )
    run = select_score_rows(run, rows)
    return [run, replace(run, rules=[rule], accuracy=accuracy[None], metrics=json.dumps(metrics))]


def _require_rule(run: Scores, path: Path, rule: str) -> None:
    if rule not in run.rules:
        raise PipelineError(
            f"--rule {rule}: {path} has scores only for {', '.join(run.rules)}. "
            "Choose a rule that both runs have."
        )


def _load_aligned_scores(paths: Sequence[Path]) -> list[Scores]:
    """Return two runs' scores on the same questions, or [] if they are not comparable."""
    runs = load_scores(paths)
    if has_same_questions(runs):
        return runs
    if all(Scores.load(path).content for path in paths):
        return []
    common_rows = find_common_rows(*paths)
    common_count = len(common_rows[0])
    if not common_count:
        return []
    counts = [len(run.question_ids) for run in runs]
    if common_count < max(counts):
        log.warning(
            "The runs scored %d and %d questions, and are compared on the %d that both have. To "
            "compare them on more, score both models on one --val-table with --use-model.",
            *counts,
            common_count,
        )
    return list(map(select_score_rows, runs, common_rows))


def _read_annotations_key(scores_path: Path) -> str:
    header = read_header(scores_path) or {}
    return json.loads(header["inputs"])["annotations"]


def _average_over_seeds(runs: Sequence[Scores], rule: str) -> np.ndarray:
    return np.mean([run.accuracy[run.rules.index(rule)] for run in runs], axis=0)


def _find_scores_file(run_path: Path) -> Path:
    path = run_path / "scores.h5" if run_path.is_dir() else run_path
    header = read_header(path) or {}
    if header.get("kind") != "scores":
        raise PipelineError(
            f"{run_path} is not a scored run. Pass a run directory that contains scores.h5, "
            "such as work/runs/latest."
        )
    return path
