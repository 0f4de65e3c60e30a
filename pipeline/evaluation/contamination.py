"""Marks the scores of a model whose VLM may have been trained on the scored data."""

from collections.abc import Iterable

from vqaflow.extract.hub import parse_model_name
from vqaflow.extract.vlm.training_data import describe_training_overlap
from vqaflow.pipeline.evaluation.accuracy import Metrics


def describe_vlm(vlm_name: str | None, dataset: str, image_names: Iterable[str]) -> Metrics:
    """Return the metrics "vlm" and, if its training data may overlap, "contamination".

    Args:
        vlm_name: The hub name or directory of the model's VLM, or None if it uses none.
        dataset: The value of --dataset.
        image_names: The scored images.
    """
    if not vlm_name:
        return {}
    repository, _ = parse_model_name(vlm_name)
    caveat = describe_training_overlap(repository, dataset, image_names)
    return {"vlm": vlm_name} | ({"contamination": caveat} if caveat else {})
