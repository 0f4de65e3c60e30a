"""Cache keys, provenance, weight downloads and loading of image encoders."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.hub import parse_model_name
from vqaflow.pipeline.io.download import Remote, download
from vqaflow.pipeline.io.files import get_user_cache_directory
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.io.urls import redact_url
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS
from vqaflow.pipeline.settings.registry import get_component_label
from vqaflow.pipeline.settings.serialization import make_settings_key, serialize_settings

if TYPE_CHECKING:
    import torch

    from vqaflow.extract.image.base import ImageEncoder


def make_weights_key(weights: str, hasher: ContentHasher) -> str:
    """Return the content hash of a local file or directory, or NAME@REVISION of a hub model."""
    if weights and Path(weights).exists():
        return hasher.hash_path(Path(weights))
    return "@".join(parse_model_name(weights))


def make_encoder_key(settings: EncoderSettings, hasher: ContentHasher) -> dict[str, Any]:
    """Return an encoder's cache key: its settings and version, with files replaced by hashes."""
    settings.check_weights()
    weights = settings.detector_weights
    weights_key = (
        redact_url(weights) if settings.weights_urls else make_weights_key(weights, hasher)
    )
    settings_key = make_settings_key(IMAGE_ENCODERS, settings, hasher)
    return settings_key | {"detector_weights": weights_key} | _make_version_key(settings)


def _make_version_key(settings: EncoderSettings) -> dict[str, Any]:
    """Return the part of the cache key that identifies the encoder's implementation.

    It is a hash of the code by default. Extraction is expensive, so an encoder may declare a
    `version` instead, which keeps its features valid across edits. Version 1 adds nothing.
    """
    is_custom = settings.detector not in IMAGE_ENCODERS.built_in
    # A version that a custom subclass merely inherits would hide edits to the subclass.
    if settings.version is None or (is_custom and not _has_custom_version(type(settings))):
        return {"code": IMAGE_ENCODERS.hash_code(settings.detector)}
    return {} if settings.version == 1 else {"version": settings.version}


def _has_custom_version(settings_class: type) -> bool:
    is_built_in = settings_class.__module__.startswith("vqaflow.")
    return "version" in vars(settings_class) and not is_built_in


def get_provenance(encoder: "ImageEncoder") -> dict[str, str]:
    """Return the HDF5 attributes that record which encoder produced a features file."""
    settings = encoder.settings
    settings_key = make_settings_key(IMAGE_ENCODERS, settings, ContentHasher(None))
    file_hashes = {
        f"{name} content": settings_key[name] for name, value in settings if isinstance(value, Path)
    }
    values = serialize_settings(IMAGE_ENCODERS, settings) | _make_version_key(settings)
    return {
        "detector": get_component_label(settings.detector),
        "detector_settings": json.dumps(values | file_hashes),
        "detector_weights": encoder.weights_id,
        "dtype": str(encoder.dtype),
    }


def fetch_weights(settings: EncoderSettings, download_directory: Path) -> str:
    """Download the encoder's weights if they have URLs, and return `load_encoder`'s `weights`.

    Published weights go to the user's cache directory, which all work directories share. Weights
    from any other URL go to `download_directory`.
    """
    settings.check_weights()
    settings.check_installed()
    if not settings.weights_urls:
        return settings.detector_weights
    remote = Remote(
        f"{get_component_label(settings.detector)}.weights",
        settings.weights_urls,
        advice=_format_download_advice(settings),
        sha256_by_url=tuple(settings.checksums.items()),
    )
    is_published = settings.detector_weights in settings.published_weights
    target = remote.get_path(get_user_cache_directory() if is_published else download_directory)
    return str(download(remote, target, IMAGE_ENCODERS.load(settings.detector).check_download))


def _format_download_advice(settings: EncoderSettings) -> str:
    """Return a sentence that lists the alternatives to weights that cannot be downloaded."""
    alternatives = ["Provide a copy with --detector-weights FILE|URL"]
    alternatives += [
        f"use other published weights with --detector-weights {weights}"
        for weights in settings.published_weights
        if weights != settings.detector_weights
    ]
    alternatives += [
        f"choose --detector {detector}"
        for detector in IMAGE_ENCODERS.built_in
        if detector != settings.detector
    ]
    return f"{', '.join(alternatives[:-1])}, or {alternatives[-1]}."


def load_encoder(
    settings: EncoderSettings,
    weights: str,
    device: "torch.device",
    dtype: "torch.dtype",
    *,
    fused: bool = False,
) -> "ImageEncoder":
    """Load an image encoder. In fp16 or bf16, wrap it with a fallback to fp32.

    Args:
        settings: The encoder's settings.
        weights: The result of `fetch_weights`.
        device: The device to run on.
        dtype: The dtype to compute in.
        fused: Use fused convolutions.
    """
    import torch

    from vqaflow.extract.image.fallback import Fp32FallbackEncoder

    create_encoder = partial(IMAGE_ENCODERS.load(settings.detector), settings, weights, device)
    encoder: ImageEncoder = create_encoder(dtype)
    encoder.fused = fused
    if not encoder.weights_id:
        weights_key = make_weights_key(weights, ContentHasher(None))
        encoder.weights_id = f"{get_component_label(settings.detector)} {weights_key}"
    # With the version in the id, a model rejects the features of any other version.
    if version := _make_version_key(settings).get("version"):
        encoder.weights_id += f" version {version}"
    if dtype in (torch.float16, torch.bfloat16):
        return Fp32FallbackEncoder(encoder, partial(create_encoder, torch.float32))
    return encoder
