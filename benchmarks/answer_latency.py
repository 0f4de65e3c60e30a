"""The latency of single questions, against a small vision-language model. Needs the hub."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import torch
from PIL import Image

from benchmarks.default_model import QUESTIONS, train_default_model
from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from vqaflow.pipeline.runtime.devices import choose_device, choose_training_dtype

BASELINE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
BASELINE_DESCRIPTION = "SmolVLM-256M-Instruct's whole call, without image splitting"


def benchmark_new_image(context: BenchmarkContext) -> BenchmarkResult:
    """Time questions that each require encoding their image."""
    return _compare_latency(context, "Ask about a new image", cache_image=False)


def benchmark_cached_image(context: BenchmarkContext) -> BenchmarkResult:
    """Time questions about an image that the model has just encoded."""
    return _compare_latency(context, "Ask a further question", cache_image=True)


def _compare_latency(context: BenchmarkContext, work: str, *, cache_image: bool) -> BenchmarkResult:
    """Alternate between the default model for custom data and the baseline, and compare medians."""
    run, image_paths = train_default_model(context)
    model = run.model
    ask_baseline = load_baseline(context)
    latencies = []
    baseline_latencies = []
    for path, question in zip(image_paths, QUESTIONS[: context.scale_count(16, 3)], strict=False):
        if cache_image:
            model.ask(path, "What is this?")
        latencies.append(measure_seconds(partial(model.ask, path, question)))
        baseline_latencies.append(measure_seconds(partial(ask_baseline, path, question)))
    return summarize_latencies(work, BASELINE_DESCRIPTION, latencies, baseline_latencies)


def summarize_latencies(
    work: str, baseline: str, latencies: Sequence[float], baseline_latencies: Sequence[float]
) -> BenchmarkResult:
    """Return the rates of the median latencies, without the first of each, which is a warm-up."""
    return BenchmarkResult(
        work=work,
        unit="answers",
        rate=1 / median(latencies[1:]),
        baseline_rate=1 / median(baseline_latencies[1:]),
        baseline=baseline,
        seconds=sum(latencies[1:]),
    )


def load_baseline(context: BenchmarkContext) -> Callable[[Path, str], str]:
    """Return a function that generates `BASELINE_MODEL`'s answer about an image file."""
    from transformers import AutoModelForImageTextToText, AutoProcessor

    device = choose_device(context.device)
    dtype = choose_training_dtype("auto", device)
    processor = AutoProcessor.from_pretrained(BASELINE_MODEL, do_image_splitting=False)
    network = AutoModelForImageTextToText.from_pretrained(BASELINE_MODEL, dtype=dtype).to(device)

    @torch.inference_mode()
    def generate_answer(image_path: Path, question: str) -> str:
        content = [{"type": "image"}, {"type": "text", "text": f"{question} Answer in one word."}]
        chat = [{"role": "user", "content": content}]
        prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(text=prompt, images=[Image.open(image_path)], return_tensors="pt")
        tokens = network.generate(**inputs.to(device, dtype), max_new_tokens=8, do_sample=False)
        return processor.decode(tokens[0, inputs["input_ids"].shape[1] :])

    return generate_answer
