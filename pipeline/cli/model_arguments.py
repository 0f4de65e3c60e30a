"""The MODEL argument and the flags that load it, which several commands share."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from vqaflow.pipeline.cli.parsing import add_settings, parse_runtime_settings
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.tables import filter_provided

if TYPE_CHECKING:
    from vqaflow.pipeline.inference.answerer import Answerer

MODEL_HELP = "a model.h5, an exported directory, hf://OWNER/NAME or zero-shot"
COMPONENT_SETTINGS = ("model", "question_encoder", "detector")
WEIGHTS_HELP = {
    "detector_weights": "the detector's weights, if they have moved",
    "text_model": "the frozen text model, if it has moved",
    "vlm": "the pretrained model of zero-shot, or a trained model's if it has moved",
}


def add_model_flags(parser: ArgumentParser) -> None:
    """Add the flags that `load_model_argument` reads."""
    for name in COMPONENT_SETTINGS:
        parser.add_argument(
            format_flag(name),
            metavar="FILE.py:Class",
            help="the custom class, if the model was trained with one",
        )
    for name, help_text in WEIGHTS_HELP.items():
        parser.add_argument(format_flag(name), help=help_text)
    parser.add_argument(
        "--answer-list", metavar="FILE", help="the answers that zero-shot chooses among"
    )
    add_settings(parser, "device", "sure_above")


def load_model_argument(arguments: Namespace) -> "Answerer":
    """Load the model that the string `arguments.source` names, with its pretrained weights."""
    from vqaflow.pipeline.inference.loading import load_answerer

    names = (*COMPONENT_SETTINGS, *WEIGHTS_HELP, "answer_list")
    overrides = {name: getattr(arguments, name) for name in names}
    return load_answerer(
        arguments.source, parse_runtime_settings(arguments), filter_provided(overrides)
    )
