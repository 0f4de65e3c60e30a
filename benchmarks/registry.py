"""The benchmarks by name, and the default selection for a CPU and for a GPU."""

from typing import NamedTuple


class Benchmark(NamedTuple):
    """A benchmark function, given by name so that only the process that runs it imports torch."""

    function: str  # "module:function" within this package
    arguments: tuple[object, ...] = ()  # passed after the context
    is_cpu_only: bool = False


# Benchmarks with their own flags and output. Each function parses `sys.argv`, less the name.
COMMANDS = {
    "end-to-end": "end_to_end.command:main",
    "selective-risk": "selective_risk:main",
    "server-stress": "server_stress:main",
    "vlm": "vlm:main",
    "labeling": "labeling:main",
    "active-learning": "active_learning:main",
    "label-errors": "label_errors:main",
}

BASELINE_MODELS = ("mcan", "butd", "mfh", "ban", "dfaf")
TRAINING = "training:benchmark_training"
BENCHMARKS = {
    "bottom-up": Benchmark("extraction:benchmark_bottom_up"),
    "detr": Benchmark("extraction:benchmark_detr"),
    "siglip": Benchmark("extraction:benchmark_siglip", ("auto",)),
    "siglip-fp32": Benchmark("extraction:benchmark_siglip", ("fp32",)),
    "texts": Benchmark("extraction:benchmark_text_encoder"),
    "ask-new": Benchmark("answer_latency:benchmark_new_image"),
    "ask-further": Benchmark("answer_latency:benchmark_cached_image"),
    "onnx-new": Benchmark("export:benchmark_export", ("torch",)),
    "onnx-vlm": Benchmark("export:benchmark_export", ("vlm",)),
    "onnx-cold": Benchmark("export:benchmark_export", ("command",)),
    "vlm-new": Benchmark("vlm:benchmark_vlm", ("new",)),
    "vlm-further": Benchmark("vlm:benchmark_vlm", ("further",)),
    "serve": Benchmark("server:benchmark_server", (1,)),
    "serve-questions": Benchmark("server:benchmark_server", (5,)),
    "mlin-512": Benchmark(TRAINING, ("mlin", "paper", 512)),
    "mlin-64": Benchmark(TRAINING, ("mlin", "paper", 64)),
    "qbn-512": Benchmark(TRAINING, ("qbn", "paper", 512)),
    "qbn-64": Benchmark(TRAINING, ("qbn", "paper", 64)),
    **{f"{model}-64": Benchmark(TRAINING, (model, "paper", 64)) for model in BASELINE_MODELS},
    "mlin-small": Benchmark(TRAINING, ("mlin", "small", 64)),
    "read": Benchmark("feature_reads:benchmark_feature_reads"),
    "predict-small": Benchmark("prediction:benchmark_prediction", ("small",)),
    "predict-paper": Benchmark("prediction:benchmark_prediction", ("paper",)),
    "download": Benchmark("download:benchmark_download", is_cpu_only=True),
    "tokenize": Benchmark("commands:benchmark_tokenization", is_cpu_only=True),
    "score": Benchmark("commands:benchmark_scoring", is_cpu_only=True),
    "start-up": Benchmark("commands:benchmark_startup", is_cpu_only=True),
    "rehearsal": Benchmark("full_epoch:benchmark_full_epoch"),
}

# "rehearsal" takes 10 GB and ten minutes, so it runs only by name.
_DEFAULTS = [name for name in BENCHMARKS if name != "rehearsal"]
# A step with batch size 512 takes a minute on a CPU.
CPU_DEFAULTS = [name for name in _DEFAULTS if not name.endswith("512")]
# A GPU host may have no access to the Hugging Face hub.
_NEEDS_HUB = (
    "siglip",
    "siglip-fp32",
    "texts",
    "ask-new",
    "ask-further",
    "onnx-new",
    "onnx-vlm",
    "onnx-cold",
    "vlm-new",
    "vlm-further",
    "serve",
    "serve-questions",
)
_CPU_SIZED = ("detr", "mlin-64", "mlin-small", "predict-small")
GPU_DEFAULTS = [name for name in _DEFAULTS if name not in (*_NEEDS_HUB, *_CPU_SIZED)]
