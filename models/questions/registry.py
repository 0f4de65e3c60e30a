"""Builds the question encoder that a network's settings name. Imports no torch."""

import pkgutil
from typing import TYPE_CHECKING

from vqaflow.models.config.base import DataSizes, ModelSettings

if TYPE_CHECKING:
    from vqaflow.models.questions.base import QuestionEncoder

# `module:Class` in this package, by name. They are imported on demand, so that a network neither
# imports transformers nor has the code of unused encoders in its code hash.
BUILT_IN_QUESTION_ENCODERS = {
    "transformer": "transformer:TransformerQuestions",
    "lstm": "lstm:LstmQuestions",
    "gru": "gru:GruQuestions",
    "bert": "bert:BertQuestions",
    "frozen": "frozen:FrozenQuestions",
}

_registered_encoders: dict[str, type["QuestionEncoder"]] = {}


def register_question_encoder(name: str, encoder_class: type["QuestionEncoder"]) -> None:
    """Make networks use `encoder_class` when `settings.questions.question_encoder` is `name`."""
    _registered_encoders[name] = encoder_class


def build_question_encoder(settings: ModelSettings, sizes: DataSizes) -> "QuestionEncoder":
    """Build the built-in or registered encoder that `settings.questions` names.

    Raises:
        ValueError: If `settings.questions` is missing or names an unknown encoder.
    """
    if settings.questions is None:
        raise ValueError(
            f"{type(settings).__name__}.questions is None. Pass the question encoder's settings, "
            "such as questions=LstmQuestionsSettings(word_width=300)."
        )
    name = settings.questions.question_encoder
    if name in _registered_encoders:
        encoder_class = _registered_encoders[name]
    elif name in BUILT_IN_QUESTION_ENCODERS:
        encoder_class = pkgutil.resolve_name(f"{__package__}.{BUILT_IN_QUESTION_ENCODERS[name]}")
    else:
        raise ValueError(
            f"Unknown question_encoder {name!r}. Choose from "
            f"{', '.join(BUILT_IN_QUESTION_ENCODERS)}, or call register_question_encoder first."
        )
    return encoder_class(settings, sizes)
