"""Compares an exported model with the original in fp32."""

from collections.abc import Sequence

import numpy as np
from PIL.Image import Image

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.export.examples import InputLimits, make_example_batch, make_example_images
from vqaflow.pipeline.export.network_graph import NetworkGraph
from vqaflow.pipeline.inference.backends.onnx.backend import OnnxBackend
from vqaflow.pipeline.inference.backends.onnx.graphs import OnnxNetwork
from vqaflow.pipeline.inference.backends.torch_backend import TorchBackend

NETWORK_TOLERANCE = 1e-3
# Of an embedding's distance from the original, relative to the original's norm. SigLIP 2 in int8
# has at most about 0.17, and a quantization that ruins it has about 0.6.
ENCODER_TOLERANCES = {"fp32": 2e-3, "int8": 0.3}
QUESTIONS = ("What color is the cup?", "Is it raining?", "¿Hay más de 12 personas aquí? 何人?")


def verify_encoders(original: TorchBackend, exported: OnnxBackend) -> dict[str, float]:
    """Return the largest error of each encoder, by name, on synthetic inputs.

    Raises:
        PipelineError: An error exceeds its tolerance.
    """
    errors = {"image encoder": _measure_image_error(original, exported, make_example_images())}
    if exported.manifest.text:
        questions = [*QUESTIONS, *original.metadata.examples]
        errors["text encoder"] = _measure_text_error(original, exported, questions)
    precision = exported.manifest.precision
    advice = "Export with --precision fp32." if precision == "int8" else "Use the model.h5 itself."
    for name, error in errors.items():
        _check_error(name, error, ENCODER_TOLERANCES[precision], advice)
    return errors


def verify_network(original: VqaModel, exported: OnnxNetwork, limits: InputLimits) -> float:
    """Return the largest difference in any output, at other sizes than those that were traced.

    The logits' difference is relative to their largest magnitude, if that exceeds 1.

    Raises:
        PipelineError: The graph fails, or the difference exceeds `NETWORK_TOLERANCE`.
    """
    min_regions, max_regions, max_tokens = limits
    graph = NetworkGraph(original)
    differences = []
    for region_counts, token_counts in (
        ([min_regions], [1]),
        ([max_regions], [min(5, max_tokens)]),
        ([max_regions, 1], [1, min(8, max_tokens)]),
        ([max_regions] * 4, [max_tokens, 1, 1, 1]),
    ):
        batch = make_example_batch(original, region_counts, token_counts)
        expected = graph.compute_outputs(batch)
        try:
            actual = exported.run_batch(batch)
        except Exception as error:  # ONNX Runtime's errors have no common class
            raise PipelineError(
                f"The exported network fails on {token_counts} tokens and {region_counts} "
                f"regions, so nothing was written. Its code must not branch on input sizes. {error}"
            ) from error
        logit_scale = max(1, np.abs(expected.logits).max())
        differences.append((actual.logits - expected.logits) / logit_scale)
        differences.append(actual.probabilities - expected.probabilities)
        differences.append(actual.image_embeddings - expected.image_embeddings)
        differences += [actual.attention[name] - maps for name, maps in expected.attention.items()]
    largest = float(np.max([np.abs(difference).max() for difference in differences]))
    advice = "A custom network must ignore padding, and must not branch on input sizes."
    _check_error("network", largest, NETWORK_TOLERANCE, advice)
    return largest


def _check_error(name: str, error: float, tolerance: float, advice: str) -> None:
    if not error <= tolerance:  # also true for NaN
        raise PipelineError(
            f"The exported {name} differs from the original by {error:.2g}, which exceeds the "
            f"tolerance of {tolerance:g}, so nothing was written. {advice}"
        )


def _measure_image_error(
    original: TorchBackend, exported: OnnxBackend, images: Sequence[Image]
) -> float:
    key = "grids" if exported.manifest.grids else "features"
    errors = []
    rows = zip(original.encode_images(images), exported.encode_images(images), strict=True)
    for expected, actual in rows:
        # Rounding can reorder regions with nearly equal scores, so they are matched by box.
        distances = np.abs(expected["boxes"][:, None] - actual["boxes"]).max(2)  # in pixels
        if expected["counts"] != actual["counts"] or distances.min(1).max() > 1:
            return np.inf
        errors.append(_compute_relative_error(expected[key], actual[key][distances.argmin(1)]))
    return float(np.max(errors))


def _measure_text_error(
    original: TorchBackend, exported: OnnxBackend, questions: Sequence[str]
) -> float:
    pairs = zip(
        original.embed_questions(questions), exported.embed_questions(questions), strict=True
    )
    errors = []
    for expected, actual in pairs:
        if expected.values.shape != actual.values.shape:
            return np.inf
        errors.append(_compute_relative_error(expected.values, actual.values))
    return float(np.max(errors))


def _compute_relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the largest distance between [..., C] vectors, relative to the expected one's norm."""
    expected = expected.astype(np.float32)
    norms = np.linalg.norm(expected, axis=-1).clip(min=1e-6)
    return float((np.linalg.norm(actual - expected, axis=-1) / norms).max())
