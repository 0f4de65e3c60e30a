"""A project in the current directory that uses the custom components of examples/."""

import shutil
from pathlib import Path

from tests.support.shapes import COLORS, draw_shape
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.stages.features import get_features_stage
from vqaflow.pipeline.stages.final_model import get_model_stage

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
NETWORK_FILE = "gated_network.py"
ENCODER_FILE = "colour_encoder.py"
DATASET_FILE = "folder_dataset.py"
EXAMPLE_FLAGS = {
    "model": f"{NETWORK_FILE}:Gated",
    "detector": f"{ENCODER_FILE}:Colours",
    "dataset": f"{DATASET_FILE}:Folders",
    "data_dir": "pets",
    "width": 16,
    "word_width": 8,
    "epochs": 30,
    "learning_rate": 0.03,
    "warmup_steps": 0,
    "device": "cpu",
    "vlm": "none",
}
BAG_ENCODER_SOURCE = """
import torch, vqaflow

class Bag(vqaflow.QuestionEncoder):
    class Settings(vqaflow.QuestionSettings):
        scale: float = 1

    def __init__(self, settings, sizes):
        super().__init__(settings, sizes)
        self.words = torch.nn.Embedding(sizes.tokens, settings.width)
        self.scale = settings.questions.scale

    def forward(self, tokens):
        return tokens.with_values(self.scale * self.words(tokens.values))
"""


def copy_examples():
    shutil.copytree(EXAMPLES_DIRECTORY, ".", dirs_exist_ok=True)


def write_example_project():
    """Copy the examples, and write colored squares to pets/SPLIT/COLOR/."""
    copy_examples()
    for split, seeds in [("train", range(4)), ("val", [8]), ("hard", [9])]:
        for color in COLORS:
            directory = Path("pets", split, color)
            directory.mkdir(parents=True)
            for seed in seeds:
                draw_shape(color, "square", seed).save(directory / f"{seed}.png")


def replace_in_file(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def compute_cache_keys(**overrides):
    """Return the cache keys of the evaluation features and of the model."""
    [plan] = make_plans(resolve_settings(EXAMPLE_FLAGS | overrides))
    return {
        "features": get_features_stage(plan, plan.eval_split).artifact.fingerprint,
        "model": get_model_stage(plan).artifact.fingerprint,
    }
