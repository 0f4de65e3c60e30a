"""Sentences that describe metrics, shared by the terminal output and the HTML report."""

from vqaflow.pipeline.evaluation.accuracy import Metrics

MIN_BOOTSTRAP_GROUPS = 10  # With fewer groups, the bootstrap interval is unreliable.
CONTROL_LABELS = {
    "shuffled_images": "the shuffled-image control",
    "shuffled_questions": "the shuffled-question control",
    "question_type_prior": "the question-type prior",
}
RULES = {
    "2021": "the official VQA accuracy, where a full score needs three matching annotators",
    "2016": "the 2016 version of the official VQA accuracy, which the papers use",
    "exact": "a prediction is correct if it matches the reference answer exactly",
    "caseless": "a prediction is correct if it matches the reference, ignoring case and spacing",
    "any": "a prediction is correct if it matches any listed answer, ignoring case and spacing",
    "relaxed": "a prediction is correct if it matches any listed answer, or a number within 5%",
}


def format_question_count(metrics: Metrics) -> str:
    """Return "6 questions on 3 images in 2 groups", without the counts that `metrics` lacks."""
    text = _format_count(metrics["questions"], "question")
    if "images" in metrics:
        text += f" on {_format_count(metrics['images'], 'image')}"
    if "groups" in metrics:
        text += f" in {_format_count(metrics['groups'], 'group')}"
    return text


def describe_controls(metrics: Metrics) -> str:
    """State which controls the model beats: those where its gain's 95% interval is above zero."""
    unit = "groups" if "groups" in metrics else "images"
    if metrics[unit] < MIN_BOOTSTRAP_GROUPS:
        return (
            f"There are too few {unit} to compare the model with its controls: "
            f"{metrics[unit]} scored, {MIN_BOOTSTRAP_GROUPS} required."
        )
    significant = []
    inconclusive = []
    for name, control in metrics["controls"].items():
        gain = control["gain"]
        if gain["low"] > 0:
            significant.append(f"{CONTROL_LABELS[name]} by {gain['points']:.1f} points")
        else:
            inconclusive.append(f"{CONTROL_LABELS[name]} ({gain['points']:+.1f} points)")
    clauses = []
    if significant:
        clauses.append(f"beats {' and '.join(significant)}")
    if inconclusive:
        clauses.append(f"does not significantly beat {' or '.join(inconclusive)}")
    return f"The model {', but '.join(clauses)}."


def describe_base_model(metrics: Metrics) -> str:
    """State the score of --from-model, the change from it, and how many of its answers remain."""
    base = metrics["base_model"]
    gain = base["gain"]
    text = (
        f"The base model scores {base['overall']:.2f} on the same questions. Fine-tuning "
        f"changed the score by {gain['points']:+.1f} points (95% interval: "
        f"{gain['low']:+.1f} to {gain['high']:+.1f})."
    )
    if agreement := base.get("agreement"):
        text += (
            " On the base model's other questions, the two models agree in "
            f"{agreement['percent']:.1f}% of {_format_count(agreement['questions'], 'answer')}."
        )
    return text


def describe_classes(per_class: Metrics) -> str:
    """State the macro means of precision, recall and F1."""
    macro = per_class["macro"]
    return (
        f"Macro means over {_format_count(per_class['class_count'], 'answer')}: precision "
        f"{macro['precision']:.1f}, recall {macro['recall']:.1f}, F1 {macro['f1']:.1f}."
    )


def describe_calibration(metrics: Metrics) -> str:
    """State the fraction and score of the answers marked sure, and the calibration error."""
    calibration = metrics["calibration"]
    if calibration["sure_accuracy"] is None:
        coverage = "No answer is marked sure."
    else:
        coverage = (
            f"{calibration['sure']:.1f}% of the answers are marked sure, and their score is "
            f"{calibration['sure_accuracy']:.1f}."
        )
    if calibration["error"] is None:
        return coverage
    return f"{coverage} The expected calibration error is {calibration['error']:.1f} points."


def describe_overlap(overlap: Metrics, split: str) -> str:
    """State how many images of `split` are in the training set, and the score on the others."""
    fraction = overlap["images"] / overlap["scored_images"]
    summary = f"{overlap['images']:,} of the {overlap['scored_images']:,} {split} images "
    if "groups" in overlap:
        summary += (
            f"({fraction:.1%}), in {overlap['groups']:,} of "
            f"{_format_count(overlap['scored_groups'], 'group')}, "
        )
    else:
        summary += f"({fraction:.1%}) "
    summary += "are also in the training set, or share a group with a training image."
    if not overlap["unseen_questions"]:
        return f"{summary} No question is about an unseen image."
    return (
        f"{summary} On the {_format_count(overlap['unseen_questions'], 'question')} about "
        f"unseen images, the score is {overlap['unseen_overall']:.2f}."
    )


def describe_formatting(metrics: Metrics) -> str:
    """State the points that case or punctuation alone costs, with an example."""
    formatting = metrics["formatting"]
    return (
        f"Case or punctuation alone costs {formatting['overall'] - metrics['overall']:.2f} points, "
        f"on {_format_count(formatting['questions'], 'question')}, such as "
        f"{formatting['prediction']!r} for {formatting['answer']!r}. With both ignored, the score "
        f"is {formatting['overall']:.2f}."
    )


def describe_subset(metrics: Metrics) -> str:
    """State how many questions have no prediction, and how many predictions have no question."""
    subset = metrics["subset"]
    sentences = []
    if missing_count := subset["annotated_questions"] - metrics["questions"]:
        sentences.append(
            f"The predictions cover only {metrics['questions']:,} of the "
            f"{subset['annotated_questions']:,} annotated questions, and are scored on those. With "
            f"the {missing_count:,} missing counted as wrong, the score is "
            f"{subset['overall_with_missing']:.2f}."
        )
    if unmatched_count := subset["unmatched_predictions"]:
        sentences.append(
            f"{_format_count(unmatched_count, 'prediction')} without an annotated question "
            f"{'is' if unmatched_count == 1 else 'are'} ignored."
        )
    return " ".join(sentences)


def list_score_caveats(metrics: Metrics) -> list[str]:
    """Return the sentences on any subset, formatting loss or overlap with a VLM's training data."""
    caveats = []
    if "subset" in metrics:
        caveats.append(describe_subset(metrics))
    if "formatting" in metrics:
        caveats.append(describe_formatting(metrics))
    if "contamination" in metrics:
        caveats.append(metrics["contamination"])
    return caveats


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
