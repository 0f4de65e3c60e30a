"""Feature extraction throughput, from JPEG files and question texts to HDF5."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image

from benchmarks.seeded_checkpoint import write_checkpoint
from benchmarks.synthetic_data import write_jpegs
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.hub import load_pretrained
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.features.encoders import load_encoder
from vqaflow.pipeline.features.extraction import Extraction
from vqaflow.pipeline.features.text_embeddings import open_text_model, write_text_embeddings
from vqaflow.pipeline.features.worker import make_feature_row
from vqaflow.pipeline.features.writer import FeatureWriter, make_row_layout
from vqaflow.pipeline.runtime.devices import choose_device
from vqaflow.pipeline.settings.schema import Precision, RuntimeSettings
from vqaflow.pipeline.settings.validation import resolve_detector


@dataclass(frozen=True)
class Workload:
    """The images and settings that the extraction stage and its baseline share."""

    directory: Path  # holds the images and the output files
    index: ImageIndex
    settings: EncoderSettings
    runtime: RuntimeSettings


def benchmark_bottom_up(context: BenchmarkContext) -> BenchmarkResult:
    """Time the Faster R-CNN with seeded weights, at the papers' settings."""
    weights = write_checkpoint(context.directory / "seeded.pth")
    settings = resolve_detector({"detector": "bottom-up", "detector_weights": str(weights)})
    image_count = context.scale_count(2560, 512) if context.uses_gpu else context.scale_count(8, 8)
    baseline_count = context.scale_count(48) if context.uses_gpu else 2
    workload = _make_workload(context, settings, image_count)
    return _compare_with_sequential("Extract, bottom-up, 100 regions", workload, baseline_count)


def benchmark_detr(context: BenchmarkContext) -> BenchmarkResult:
    """Time DETR with seeded weights, at the settings of the preset "small"."""
    weights = _write_seeded_detr(context.directory / "detr")
    settings = resolve_detector(
        {"detector_weights": str(weights), "image_size": 224, "regions": 16}
    )
    image_count = context.scale_count(1536 if context.uses_gpu else 512, 512)
    workload = _make_workload(context, settings, image_count)
    work = "Extract, DETR at 224 px, 16 regions"
    return _compare_with_sequential(work, workload, context.scale_count(48))


def benchmark_siglip(context: BenchmarkContext, precision: Precision) -> BenchmarkResult:
    """Time the default SigLIP from the hub, against a loop over transformers' vision model."""
    if context.uses_gpu:
        image_count = context.scale_count(4096, 2048)
        baseline_count = 256
    else:
        image_count = context.scale_count(384, 288)
        baseline_count = 16
    settings = resolve_detector({"detector": "siglip"})
    workload = _make_workload(context, settings, image_count, precision)
    rate, seconds, warm_up_seconds = _measure_stage(workload)
    return BenchmarkResult(
        work="Extract, SigLIP 2, 14 windows" + ("" if precision == "auto" else f", {precision}"),
        unit="images",
        rate=rate,
        baseline_rate=_measure_transformers_rate(workload, baseline_count),
        baseline="transformers in fp32, one image at a time",
        seconds=seconds,
        warm_up_seconds=warm_up_seconds,
    )


def benchmark_text_encoder(context: BenchmarkContext) -> BenchmarkResult:
    """Time the default SigLIP's text tower on distinct questions, against transformers' model."""
    from transformers import SiglipTextModel

    name = resolve_detector({"detector": "siglip"}).detector_weights
    count = context.scale_count(16_384 if context.uses_gpu else 768, 16)
    questions = [f"What is on shelf {index} of the kitchen?" for index in range(count)]
    model = open_text_model(name, context.device, "auto")
    seconds = measure_seconds(
        lambda: write_text_embeddings(context.directory / "texts.h5", model, questions, 256)
    )
    network = load_pretrained(SiglipTextModel, name, dtype=torch.float32).to(model.device)
    positions = model.chunker.preprocessing.positions
    token_ids = torch.ones(32, positions, dtype=torch.long, device=model.device)
    with torch.inference_mode():
        network(token_ids[:1])  # warm-up
        baseline_seconds = measure_seconds(lambda: network(token_ids).pooler_output.cpu())
    return BenchmarkResult(
        work="Read questions, SigLIP 2",
        unit="questions",
        rate=count / seconds,
        baseline_rate=len(token_ids) / baseline_seconds,
        baseline="transformers in fp32, a batch of 32",
        seconds=seconds,
    )


def _write_seeded_detr(directory: Path) -> Path:
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    torch.manual_seed(0)
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    network = DetrForObjectDetection(config)
    for name, weight in network.model.backbone.named_parameters():
        if "convolution" in name:
            weight.data *= 0.5  # The untrained frozen batch norms do not bound the activations.
    network.save_pretrained(directory)
    return directory


def _make_workload(
    context: BenchmarkContext,
    settings: EncoderSettings,
    image_count: int,
    precision: Precision = "auto",
) -> Workload:
    directory = context.directory / f"{settings.detector}-{precision}"
    directory.mkdir(exist_ok=True)
    names = write_jpegs(directory / "images", image_count)
    index = ImageIndex.from_containers([(directory / "images", {name: name for name in names})])
    runtime = RuntimeSettings(device=context.device, processes=1, precision=precision)
    return Workload(directory, index, settings, runtime)


def _compare_with_sequential(work: str, workload: Workload, baseline_count: int) -> BenchmarkResult:
    rate, seconds, warm_up_seconds = _measure_stage(workload)
    return BenchmarkResult(
        work=work,
        unit="images",
        rate=rate,
        baseline_rate=_measure_sequential_rate(workload, baseline_count),
        baseline="fp32, one image at a time, nothing overlapped",
        seconds=seconds,
        warm_up_seconds=warm_up_seconds,
    )


def _measure_stage(workload: Workload) -> tuple[float, float, float]:
    """Run the extraction stage, and treat the time until its first write as warm-up.

    Returns:
        The images per second, the measured seconds and the warm-up seconds.
    """
    write_rows = FeatureWriter.write
    write_times = []
    row_counts = []

    def write_and_record(writer: FeatureWriter, rows: Any) -> None:
        write_rows(writer, rows)
        write_times.append(time.perf_counter())
        row_counts.append(len(rows))

    start_time = time.perf_counter()
    with patch.object(FeatureWriter, "write", write_and_record):
        extraction = Extraction(
            workload.index, workload.settings, workload.runtime, False, workload.directory
        )
        extraction.write(workload.directory / "optimized.h5")
    seconds = write_times[-1] - write_times[0]
    image_count = len(workload.index.names) - row_counts[0]
    return image_count / seconds, seconds, write_times[0] - start_time


def _measure_sequential_rate(workload: Workload, image_count: int) -> float:
    """Return the images per second of a loop that decodes, encodes in fp32 and writes each."""
    settings = workload.settings
    device = choose_device(workload.runtime.device)
    encoder: Any = load_encoder(settings, settings.detector_weights, device, torch.float32)
    encoder.fixed_shapes = False
    output_path = workload.directory / "baseline" / "features.h5"
    output_path.parent.mkdir()
    layout = make_row_layout(settings.regions, settings.feature_width, grids=False)
    read_image = workload.index.make_reader()
    provenance = {"detector_weights": ""}
    writer = FeatureWriter.open_or_create(output_path, workload.index.names, layout, provenance)

    def extract_image(row: int) -> None:
        image = encoder.prepare(decode_image(read_image(row)))
        [regions] = encoder.encode_batch([image])
        writer.write({row: make_feature_row(settings, image, regions, grids=False)})

    return _measure_loop_rate(extract_image, image_count)


def _measure_transformers_rate(workload: Workload, image_count: int) -> float:
    """Return the images per second of transformers' SigLIP in fp32, with batch size 1."""
    from transformers import AutoImageProcessor, SiglipVisionModel

    name = workload.settings.detector_weights
    device = choose_device(workload.runtime.device)
    processor = AutoImageProcessor.from_pretrained(name)
    network = load_pretrained(SiglipVisionModel, name, dtype=torch.float32).to(device)

    @torch.inference_mode()
    def extract_image(row: int) -> None:
        image = Image.open(workload.directory / "images" / workload.index.names[row])
        network(**processor(image, return_tensors="pt").to(device)).pooler_output.cpu()

    return _measure_loop_rate(extract_image, image_count)


def _measure_loop_rate(extract_image: Callable[[int], None], image_count: int) -> float:
    """Return the calls per second over `image_count` rows, after a warm-up call on row 0."""
    extract_image(0)
    start_time = time.perf_counter()
    for row in range(1, 1 + image_count):
        extract_image(row)
    return image_count / (time.perf_counter() - start_time)
