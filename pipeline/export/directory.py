"""Writes and checks the files of an exported directory."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import torch

from vqaflow.extract.image.base import MIN_CONFIDENCE, HubImageEncoder
from vqaflow.extract.image.siglip import Siglip
from vqaflow.extract.optimized.packed_linear import get_max_weight_level
from vqaflow.extract.text.bpe_index import BpeIndex
from vqaflow.extract.text.encoders import SiglipTextEncoder
from vqaflow.models.base import VqaModel
from vqaflow.pipeline.console import log
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.export.encoder_graphs import write_image_encoder, write_text_encoder
from vqaflow.pipeline.export.examples import InputLimits, make_example_images
from vqaflow.pipeline.export.int8_probe import write_int8_probe
from vqaflow.pipeline.export.network_graph import write_network
from vqaflow.pipeline.export.operators import MAX_LEVEL
from vqaflow.pipeline.export.verification import verify_encoders, verify_network
from vqaflow.pipeline.inference.backends.onnx.backend import OnnxBackend
from vqaflow.pipeline.inference.backends.onnx.graphs import OnnxNetwork
from vqaflow.pipeline.inference.backends.onnx.manifest import (
    ANSWERS_FILE,
    IMAGE_ENCODER_FILE,
    INT8_PROBE_FILE,
    MANIFEST_FILE,
    MODEL_FILE,
    NETWORK_FILE,
    TEXT_ENCODER_FILE,
    TOKENIZER_FILE,
    TOKENIZER_INDEX_FILE,
    Manifest,
)
from vqaflow.pipeline.inference.backends.torch_backend import TorchBackend
from vqaflow.pipeline.inference.backends.torch_network import restore_network
from vqaflow.pipeline.inference.model_file import ComponentOverrides, StoredModel, load_model
from vqaflow.pipeline.inference.model_file.copying import copy_without_weights
from vqaflow.pipeline.io.hdf5 import save_fields
from vqaflow.pipeline.settings.schema import RuntimeSettings


def write_directory(
    stored: StoredModel, overrides: ComponentOverrides, directory: Path, *, allow_int8: bool
) -> None:
    """Export `stored` into the empty `directory`, and compare the result with the original.

    Raises:
        PipelineError: A component cannot be exported, or its export gives other outputs.
    """
    original = load_fp32_backend(stored, overrides)
    image_encoder, text_model = original.encoders.image_encoder, original.encoders.text_model
    assert isinstance(image_encoder, HubImageEncoder)
    has_siglip = isinstance(image_encoder, Siglip) or isinstance(text_model, SiglipTextEncoder)
    int8 = allow_int8 and has_siglip
    grids = original.network.settings.needs_grids
    limits = _get_input_limits(original)

    log.info("Exporting the network")  # first, because it is the most likely to fail
    attention_names, network_error = export_network(original.network, limits, directory)
    log.info("Exporting the image encoder")
    write_image_encoder(image_encoder, directory / IMAGE_ENCODER_FILE, grids=grids, int8=int8)
    tokenizer = stored.metadata.tokenizer
    if text_model:
        log.info("Exporting the text encoder")
        write_text_encoder(text_model, directory / TEXT_ENCODER_FILE, int8=int8)
        tokenizer = text_model.chunker.serialize_tokenizer()
        if index := BpeIndex.from_tokenizer_json(tokenizer):
            save_fields(directory / TOKENIZER_INDEX_FILE, asdict(index))
    can_saturate = int8 and get_max_weight_level() == MAX_LEVEL
    if can_saturate:
        write_int8_probe(directory / INT8_PROBE_FILE)

    manifest = Manifest(
        precision="int8" if int8 else "fp32",
        can_saturate=can_saturate,
        image=image_encoder.preprocessing,
        text=text_model.chunker.preprocessing if text_model else None,
        max_tokens=stored.metadata.sizes.positions,
        max_regions=limits.max_regions,
        grids=grids,
        attention=attention_names,
        min_class_confidence=MIN_CONFIDENCE,
    )
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2), "utf-8")
    (directory / TOKENIZER_FILE).write_text(tokenizer, "utf-8")
    (directory / ANSWERS_FILE).write_text(json.dumps(stored.metadata.answers))
    copy_without_weights(stored.path, directory / MODEL_FILE)

    metadata = load_model(directory / MODEL_FILE).metadata
    exported = OnnxBackend(directory, Manifest.load(directory), metadata)
    errors = {"network": network_error} | verify_encoders(original, exported)
    summary = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    log.info("Largest errors against the original in fp32: %s", summary)


def export_network(
    network: VqaModel, limits: InputLimits, directory: Path
) -> tuple[list[str], float]:
    """Write and check the network's graph. Return its attention maps' names and its error.

    A custom network whose code depends on the region or token count gets a graph of fixed lengths.
    """

    def write_and_verify(*, fixed_lengths: bool) -> tuple[list[str], float]:
        names = write_network(
            network, limits, directory / NETWORK_FILE, fixed_lengths=fixed_lengths
        )
        return names, verify_network(network, OnnxNetwork(directory, names), limits)

    try:
        return write_and_verify(fixed_lengths=False)
    except PipelineError:
        return write_and_verify(fixed_lengths=True)


def load_fp32_backend(stored: StoredModel, overrides: ComponentOverrides) -> TorchBackend:
    """Return the model on the CPU with its encoders in fp32, whatever it was trained with."""
    detector = stored.metadata.detector | {"dtype": str(torch.float32)}
    metadata = replace(stored.metadata, detector=detector, precision="fp32")
    runtime = RuntimeSettings(device="cpu", precision="fp32")
    return TorchBackend(restore_network(stored, overrides), metadata, runtime, overrides)


def _get_input_limits(backend: TorchBackend) -> InputLimits:
    sizes = backend.metadata.sizes
    max_tokens = sizes.positions + 1 if sizes.state_width else sizes.positions
    settings = backend.encoders.image_settings
    if settings.min_regions:
        return InputLimits(settings.min_regions, settings.regions, max_tokens)
    # Every image has the same count, which can be lower than --regions allows.
    [features] = backend.encode_images(make_example_images()[:1])
    return InputLimits(int(features["counts"]), int(features["counts"]), max_tokens)
