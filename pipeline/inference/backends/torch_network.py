"""Saves, restores and runs a torch network. Training uses this module without a `Predictor`."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqaflow.extract.errors import get_first_line
from vqaflow.extract.optimized.precision import make_autocast
from vqaflow.models.base import VqaModel
from vqaflow.models.layers import Padded
from vqaflow.pipeline.data.loading.loader import Batch, BatchLoader
from vqaflow.pipeline.data.loading.windows import iter_batch_indices, plan_windows
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file import (
    ComponentOverrides,
    ModelMetadata,
    StoredModel,
    make_invalid_model_error,
    save_model,
)
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.runtime.devices import choose_device, choose_inference_dtype, use_device
from vqaflow.pipeline.settings.networks import build_network
from vqaflow.pipeline.settings.schema import RuntimeSettings
from vqaflow.pipeline.settings.validation import build_network_settings

IMAGES_PER_WINDOW = 512
BATCH_SIZES = {"cpu": 64, "cuda": 512}  # questions, by device type
OUT_OF_MEMORY_ADVICE = "use --device cpu"


class NetworkRunner:
    """Moves a network to the device of `runtime`, and runs it in evaluation mode."""

    def __init__(self, network: VqaModel, runtime: RuntimeSettings) -> None:
        self.device = choose_device(runtime.device)
        self.dtype = choose_inference_dtype(runtime.precision, self.device)
        self.network = network.to(self.device).eval()
        # `VqaModel.attention` hooks the shared modules, and would record another thread's pass.
        self.forward_lock = threading.Lock()

    @contextmanager
    def use_inference_mode(self) -> Iterator[None]:
        """Select the device, disable autograd and enable autocast within the block."""
        with (
            use_device(self.device, self.dtype, OUT_OF_MEMORY_ADVICE),
            torch.inference_mode(),
            make_autocast(self.device, self.dtype),
        ):
            yield

    def iter_logits(
        self, loader: BatchLoader, question_indices: np.ndarray
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Yield batches of the loader's `question_indices`, each with its [B, A] logits.

        The loader must have this runner's device and dtype. Questions are grouped by image, so
        their order can change. `use_inference_mode` is active in the caller's loop body too.
        """
        windows = plan_windows(loader.image_indices[question_indices], IMAGES_PER_WINDOW, None)
        batch_indices = iter_batch_indices(
            (question_indices[window] for window in windows),
            BATCH_SIZES[self.device.type],
            DistributedContext(),
        )
        with self.use_inference_mode():
            for batch in loader.iter_batches(batch_indices):
                with self.forward_lock:
                    logits = self.network(*batch.inputs)
                yield batch, logits


def pool_image_features(regions: Padded) -> Tensor:
    """Average [B, K, C] features or [B, K, 2, 2, C] grids to [B, C] fp32 embeddings on the CPU."""
    return regions.with_values(regions.values.float()).pool_cells().mean().cpu()


def save_network(
    path: Path,
    network: VqaModel,
    metadata: ModelMetadata,
    *,
    curves: Mapping[str, Tensor],
    attributes: Mapping[str, Any],
    uncertainty: UncertaintyEstimator | None = None,
) -> None:
    """Write `network` as a model file. The other arguments are those of `save_model`."""
    save_model(
        path,
        metadata,
        weights=_convert_to_arrays(network.state_dict()),
        parameter_count=sum(parameter.numel() for parameter in network.parameters()),
        curves=_convert_to_arrays(curves),
        attributes=attributes,
        uncertainty=uncertainty,
    )


def restore_network(stored: StoredModel, overrides: ComponentOverrides) -> VqaModel:
    """Build a stored model's network on the CPU, leaving the random generator's state unchanged.

    Raises:
        PipelineError: A custom class is missing from `overrides`, or the weights do not match.
    """
    metadata = stored.metadata
    if not stored.weights:
        raise PipelineError(
            f"{stored.path} has no weights, because it is part of an ONNX export. To answer "
            "questions, pass its directory. For anything else, pass the original model.h5."
        )
    with torch.random.fork_rng(devices=[]):
        settings = build_network_settings(metadata.get_network_values(overrides))
        network = build_network(settings, metadata.sizes)
    try:
        weights = {name: torch.as_tensor(array) for name, array in stored.weights.items()}
        network.load_state_dict(weights)
    except (RuntimeError, TypeError, ValueError) as error:
        if "state_dict" in get_first_line(error) and metadata.code and overrides:
            raise PipelineError(
                f"The weights in {stored.path} do not match the network's code. "
                f"Use the code that the model was trained with, or retrain it. {error}"
            ) from error
        raise make_invalid_model_error(stored.path, error) from error
    return network


def _convert_to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
