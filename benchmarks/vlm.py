"""Compare a VLM's speed, answers and accuracy with those of transformers. Needs the hub."""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.default_model import QUESTIONS
from benchmarks.synthetic_data import write_jpegs
from benchmarks.timing import BenchmarkContext, BenchmarkResult
from vqaflow.extract.config.vlm import is_blip, load_vlm_processor
from vqaflow.extract.hub import load_hub_object, load_pretrained
from vqaflow.extract.image.decoding import decode_image
from vqaflow.extract.vlm.base import MAX_ANSWER_TOKENS, VisionLanguageModel
from vqaflow.extract.vlm.tokenization import make_conversation, normalize_answer
from vqaflow.pipeline.data.datasets.examples import TableExample, build_examples
from vqaflow.pipeline.data.datasets.image_resolver import ImageResolver
from vqaflow.pipeline.data.tables.table import read_table
from vqaflow.pipeline.features.vlm_loading import load_vlm
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.runtime.devices import describe_device, has_bf16
from vqaflow.pipeline.settings.schema import DEFAULT_VLM

Generate = Callable[[Image.Image, str], list[int]]  # returns the tokens of an answer
WORK_BY_CASE = {"new": "VLM on a new image", "further": "VLM on a further question"}
TIMED_QUESTION_COUNT = 10


def benchmark_vlm(context: BenchmarkContext, case: str) -> BenchmarkResult:
    """Time BLIP-VQA's default path for one of `WORK_BY_CASE`, against transformers' defaults."""
    model = load_vlm(DEFAULT_VLM, context.device)
    baselines = {"baseline": _load_baseline(DEFAULT_VLM, model.device, torch.float32)}
    question_count = context.scale_count(TIMED_QUESTION_COUNT, 2)
    seconds = _measure_latencies(model, baselines, context.directory, question_count)
    return BenchmarkResult(
        work=WORK_BY_CASE[case],
        unit="answers",
        rate=1 / median(seconds[case]),
        baseline_rate=1 / median(seconds["baseline"]),
        baseline="transformers' BLIP-VQA `generate` in fp32, which keeps nothing of an image",
        seconds=sum(seconds[case]),
    )


def main() -> None:
    """Print the latencies or, with --table, the agreement and the accuracy on real questions."""
    arguments = _parse_arguments()
    if arguments.table is None:
        _print_latencies(arguments.vlm, arguments.device, arguments.cpu_time)
        return
    path = arguments.table.absolute()
    examples = build_examples(
        [read_table(path, {})], ImageResolver(path.parent, ContentHasher(None))
    )
    examples_by_image = defaultdict(list)
    for example in examples:
        examples_by_image[example.image.name].append(example)
    groups = list(examples_by_image.values())
    random.Random(0).shuffle(groups)
    exact_model = load_vlm(arguments.vlm, arguments.device, "fp32")
    if arguments.agreement_questions:
        _print_agreement(arguments.vlm, exact_model, groups, arguments.agreement_questions)
    if arguments.accuracy_images:
        default_model = load_vlm(arguments.vlm, arguments.device)
        _print_accuracy(default_model, exact_model, groups[: arguments.accuracy_images])


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks vlm", description=__doc__)
    parser.add_argument("--vlm", default=DEFAULT_VLM, help="a hub name or a directory")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N")
    parser.add_argument(
        "--cpu-time", action="store_true", help="measure CPU time, for a machine under load"
    )
    parser.add_argument(
        "--table", type=Path, help="a labeled table beside its image files; replaces the timing"
    )
    parser.add_argument(
        "--agreement-questions",
        type=int,
        default=100,
        metavar="N",
        help="questions on which to compare fp32 with transformers",
    )
    parser.add_argument(
        "--accuracy-images",
        type=int,
        default=200,
        metavar="N",
        help="images on which to compare the default precision with fp32",
    )
    return parser.parse_args()


def _print_latencies(name: str, device_name: str, uses_cpu_time: bool) -> None:
    model = load_vlm(name, device_name)
    dtypes = [torch.float32, torch.bfloat16] if has_bf16(model.device) else [torch.float32]
    baselines = {str(dtype): _load_baseline(name, model.device, dtype) for dtype in dtypes}
    clock = time.process_time if uses_cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as directory:
        seconds = _measure_latencies(model, baselines, Path(directory), TIMED_QUESTION_COUNT, clock)
    medians = {key: median(values) for key, values in seconds.items()}
    print(f"{name} in {model.dtype} on {describe_device(model.device)}")
    for key in baselines:
        print(f"transformers in {key}: {medians[key] * 1000:.0f} ms")
    for case, work in WORK_BY_CASE.items():
        gains = ", ".join(f"{medians[key] / medians[case]:.1f}x {key}" for key in baselines)
        print(f"{work}: {medians[case] * 1000:.0f} ms ({gains})")


def _measure_latencies(
    model: VisionLanguageModel,
    baselines: dict[str, Generate],
    directory: Path,
    question_count: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, list[float]]:
    """Return each question's seconds by case and by baseline, which take turns."""
    image_directory = directory / "vlm-images"
    seconds = defaultdict(list)
    names = write_jpegs(image_directory, question_count + 1)
    for index, name in enumerate(names):
        image = decode_image((image_directory / name).read_bytes())
        question, further_question = (QUESTIONS[(index + i) % len(QUESTIONS)] for i in (0, 1))
        start_time = clock()
        state = model.encode_image(image)
        model.generate_answers(state, [question])
        seconds["new"].append(clock() - start_time)
        start_time = clock()
        model.generate_answers(state, [further_question])
        seconds["further"].append(clock() - start_time)
        for key, generate in baselines.items():
            start_time = clock()
            generate(image, question)
            seconds[key].append(clock() - start_time)
    return {key: values[1:] for key, values in seconds.items()}  # the first is the warm-up


def _print_agreement(
    name: str, model: VisionLanguageModel, groups: Sequence[list[TableExample]], question_count: int
) -> None:
    """Compare the answers to five questions of each image with those of transformers."""
    generate = _load_baseline(name, model.device, torch.float32, memoizes_image=True)
    matches: list[bool] = []
    for examples in groups:
        questions = [example.question for example in examples[:5]][: question_count - len(matches)]
        if not questions:
            break
        image = _load_image(examples[0])
        answers = model.generate_answers(model.encode_image(image), questions).answers
        for question, answer in zip(questions, answers, strict=True):
            matches.append(answer == model.tokenizer.decode_answer(generate(image, question)))
    print(f"fp32 gives transformers' answer for {sum(matches)} of {len(matches)} questions")


def _print_accuracy(
    default_model: VisionLanguageModel,
    exact_model: VisionLanguageModel,
    groups: Sequence[list[TableExample]],
) -> None:
    """Print both models' exact-match accuracy, ignoring case and underscores."""
    is_correct, is_equal = [], []
    for examples in groups:
        image, questions = _load_image(examples[0]), [example.question for example in examples]
        outputs = [
            model.generate_answers(model.encode_image(image), questions).answers
            for model in (default_model, exact_model)
        ]
        for example, *answers in zip(examples, *outputs, strict=True):
            expected = {normalize_answer(answer).lower() for answer in example.answers}
            is_correct.append([answer.lower() in expected for answer in answers])
            is_equal.append(answers[0] == answers[1])
    default_scores, exact_scores = 100 * np.array(is_correct).T
    changes = default_scores - exact_scores
    print(
        f"On {len(changes):,} questions about {len(groups)} images, {default_model.dtype} scores "
        f"{default_scores.mean():.2f} and fp32 {exact_scores.mean():.2f}: a change of "
        f"{changes.mean():+.2f}, with a standard error of {changes.std() / len(changes) ** 0.5:.2f}"
        f". {np.mean(is_equal):.1%} of the answers are equal"
    )


def _load_image(example: TableExample) -> Image.Image:
    return decode_image((example.image.container / str(example.image.member)).read_bytes())


def _reuse_last_image(tower: torch.nn.Module) -> None:
    """Make a transformers vision model return its previous output for the same pixels."""
    compute_output = tower.forward
    output_by_pixels: dict[bytes, Any] = {}

    def get_output(pixel_values: torch.Tensor, **options: Any) -> Any:
        key = pixel_values.numpy(force=True).tobytes()
        if key not in output_by_pixels:
            output_by_pixels.clear()
            output_by_pixels[key] = compute_output(pixel_values, **options)
        return output_by_pixels[key]

    tower.forward = get_output


def _load_baseline(
    name: str, device: torch.device, dtype: torch.dtype, *, memoizes_image: bool = False
) -> Generate:
    from transformers import AutoModelForImageTextToText, BlipForQuestionAnswering, BlipProcessor

    is_chat_model = not is_blip(name)
    architecture = AutoModelForImageTextToText if is_chat_model else BlipForQuestionAnswering
    processor = load_vlm_processor(name) if is_chat_model else load_hub_object(BlipProcessor, name)
    network = load_pretrained(architecture, name, dtype=dtype).to(device)
    for module_name, module in network.named_modules():
        if memoizes_image and module_name.endswith("vision_model"):
            _reuse_last_image(module)

    @torch.inference_mode()
    def generate(image: Image.Image, question: str) -> list[int]:
        text = question
        if is_chat_model:
            text = processor.apply_chat_template(
                make_conversation(question), add_generation_prompt=True
            )
        inputs = processor(images=[image], text=text, return_tensors="pt").to(device, dtype)
        token_ids = network.generate(**inputs, max_new_tokens=MAX_ANSWER_TOKENS, do_sample=False)
        answer_start = inputs["input_ids"].shape[1] if is_chat_model else 1
        return list(token_ids[0, answer_start:].tolist())

    return generate
