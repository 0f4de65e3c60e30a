"""The schema of a run's settings, and the sections that belong to no network or encoder."""

import os
import re
from math import ceil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.models.config.base import ModelSettings
from vqaflow.pipeline.io.urls import Url, redact_url
from vqaflow.pipeline.settings.flags import get_flag_fields

# `--epochs auto` trains for at least this many epochs and steps. With early stopping, the limit is
# that many epochs times the factor.
MIN_AUTO_EPOCHS = 12
MIN_AUTO_STEPS = 600
EARLY_STOPPING_EPOCH_FACTOR = 5
DEFAULT_SURE_ABOVE = 0.8
DEFAULT_VLM = "Salesforce/blip-vqa-base"
URL_SCHEME_PATTERN = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)
RESULT_RUNTIME_SETTINGS = ("precision", "feature_precision", "sure_above")

Precision = Literal["auto", "fp32", "bf16", "fp16"]


def reject_url(path: Any) -> Any:
    """Return `path`. Raise `ValueError` if it is a URL, even after `Path` merged its slashes."""
    if URL_SCHEME_PATTERN.match(str(path)) and not os.path.exists(path):
        raise ValueError(
            "this is a URL, and a local path is expected. Download or mount the data first."
        )
    return path


FullPath = Annotated[
    Path,
    BeforeValidator(reject_url),
    AfterValidator(lambda path: Path(os.path.expanduser(path)).resolve()),
]


def _split_on(separator: str) -> BeforeValidator:
    """Return a validator that splits a string at `separator`, and passes other values through."""
    return BeforeValidator(lambda text: text.split(separator) if isinstance(text, str) else text)


class Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """An immutable, validated group of settings."""


class DataSettings(Section, frozen=True):
    """The base class of a data set's settings. Each field of a subclass is a flag."""

    presets: ClassVar[dict[str, Any]] = {}  # defaults for any setting, as in a config file
    extra_splits: ClassVar[tuple[str, ...]] = ()  # splits that add questions on training images

    dataset: str = Field(description="data set")
    data_dir: FullPath | None = Field(
        default=None, description="directory of existing data files; never modified"
    )
    rule: Literal["2021", "2016", "vizwiz", "exact", "caseless", "any", "relaxed"] | None = Field(
        default=None, description="scoring rule (defaults to the data set's)"
    )
    features: FullPath | None = Field(
        default=None, description="precomputed region features to use instead of images"
    )
    max_images: int | None = Field(
        default=None, ge=1, description="maximum number of images per split"
    )
    train_splits: Annotated[
        tuple[str, ...],
        _split_on("+"),
        AfterValidator(lambda splits: tuple(sorted(set(splits)))),
    ] = Field(
        default=("train",),
        min_length=1,
        description="splits to train on, joined by +, as in train+val",
    )
    eval_split: str = Field(
        default_factory=lambda data: "test" if "val" in data.get("train_splits", ()) else "val",
        description="split to predict; defaults to val, unless val is trained on or missing",
    )
    use_model: FullPath | None = Field(
        default=None, description="model.h5 to predict with, instead of training"
    )
    skip_bad_images: bool = Field(
        default=False, description="skip unreadable images; their questions are scored as wrong"
    )
    mirror: Url | None = Field(
        default=None,
        pattern="^https?://",
        description="base URL to download from instead of the official hosts",
    )
    checksums: FullPath | None = Field(
        default=None,
        description="sha256sum file for downloads that differ from the official files",
    )
    # Not a flag: "optional" for --model zero-shot, then "absent" if no training row has a label.
    training_data: Literal["required", "optional", "absent"] = Field(
        default="required", exclude=True
    )

    @property
    def requires_training_data(self) -> bool:
        """Whether a missing or unlabeled training table is an error."""
        return not self.use_model and self.training_data == "required"

    @property
    def image_train_splits(self) -> list[str]:
        """The training splits, excluding `extra_splits`. Empty if the run only predicts."""
        names = () if self.use_model or self.training_data == "absent" else self.train_splits
        return [name for name in names if name not in self.extra_splits]

    @property
    def splits(self) -> list[str]:
        """The splits whose images the run needs."""
        return [*self.image_train_splits, self.eval_split]

    @field_validator("rule", mode="before")
    @classmethod
    def _convert_year_to_string(cls, rule: object) -> object:
        """Accept `rule = 2016`, which TOML parses as an integer."""
        return str(rule) if isinstance(rule, int) else rule

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if self.eval_split in self.image_train_splits:
            raise ValueError(
                f"--eval-split {self.eval_split} is among --train-splits. Choose another split."
            )
        if set(self.train_splits) <= set(self.extra_splits):
            extra_split = self.train_splits[0]
            raise ValueError(
                f"--train-splits: {extra_split} only adds questions to other training splits. "
                f"Combine it with one, as in train+{extra_split}."
            )
        return self


class TextSettings(Section, frozen=True):
    """Question tokenization and the answer vocabulary."""

    max_words: int = Field(
        default=14, ge=3, le=512, description="maximum number of tokens per question"
    )
    min_word_count: int = Field(
        default=1, ge=1, description="minimum occurrences of a word in the vocabulary"
    )
    min_answer_count: int = Field(
        default=9, ge=1, description="minimum occurrences of an answer class"
    )
    max_answers: int | None = Field(
        default=None, ge=2, description="maximum number of answer classes; keeps the most frequent"
    )
    answer_list: FullPath | None = Field(
        default=None, description="file that lists the answer classes"
    )
    glove: str = Field(
        default="none", description="GloVe word vectors: none, 6B, 42B, 840B or a file"
    )


class TrainingSettings(Section, frozen=True):
    """The training hyperparameters."""

    from_model: FullPath | None = Field(default=None, description="model.h5 to fine-tune")
    epochs: Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"] = Field(
        description="maximum number of epochs, or auto to derive it from the data"
    )
    held_out: float = Field(
        default=0,
        ge=0,
        le=0.5,
        description="fraction of training images held out for early stopping and calibration",
    )
    average_weights: bool = Field(
        default=False, description="predict with a moving average of the weights"
    )
    blend: bool = Field(
        default=False,
        description="blend the network with a kernel regression if that validates better",
    )
    batch_size: int = Field(ge=1, description="questions per optimizer step")
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**63,
        description="random seed for initialization, shuffling and dropout",
    )
    loss: Literal["cross-entropy", "binary"] = Field(description="loss on the soft answer scores")
    optimizer: Literal["adam", "adamax"] = Field(default="adam", description="optimizer")
    learning_rate: float = Field(gt=0, description="peak learning rate")
    beta2: float = Field(
        default=0.999, ge=0, lt=1, description="decay rate of the optimizer's second moment"
    )
    epsilon: float = Field(default=1e-8, gt=0, description="epsilon of the optimizer")
    weight_decay: float = Field(
        default=0, ge=0, description="weight decay of the weight matrices (decoupled for adam)"
    )
    warmup_steps: int = Field(default=0, ge=0, description="steps of linear learning rate warmup")
    rate_schedule: (
        Literal["cosine"]
        | Annotated[tuple[Annotated[float, Field(ge=0)], ...], _split_on(","), Field(min_length=1)]
    ) = Field(
        description="cosine, or comma-separated learning rate factors per epoch; the last repeats"
    )
    clip_norm: float = Field(
        default=0, ge=0, description="maximum gradient norm; 0 disables clipping"
    )
    window: int = Field(ge=1, description="number of images whose questions are shuffled together")

    def resolve_epochs(self, question_count: int, *, stops_early: bool = False) -> int:
        """Return the maximum epoch count, deriving `auto` from the training `question_count`."""
        if self.epochs != "auto":
            return self.epochs
        steps_per_epoch = ceil(question_count / self.batch_size)
        epoch_count = max(MIN_AUTO_EPOCHS, ceil(MIN_AUTO_STEPS / steps_per_epoch))
        return EARLY_STOPPING_EPOCH_FACTOR * epoch_count if stops_early else epoch_count


class VlmSettings(Section, frozen=True):
    """The pretrained vision-language model (VLM) that answers alone or beside the network."""

    vlm: str = Field(
        default="none",
        min_length=1,
        description="pretrained VQA model: a hub name, a directory, none, or auto to test its gain",
    )
    distill: bool = Field(
        default=False,
        description="train on a teacher's answers to unlabeled rows, then answer without the VLM",
    )

    @property
    def model_name(self) -> str | None:
        """The hub name or directory of the VLM that the run may use, if there is one."""
        return {"none": None, "auto": DEFAULT_VLM}.get(self.vlm, self.vlm)


class RuntimeSettings(Section, frozen=True):
    """Execution settings. Only those in `RESULT_RUNTIME_SETTINGS` affect results and cache keys."""

    work_dir: FullPath = Field(
        default=Path("work"), validate_default=True, description="directory for all outputs"
    )
    run_name: str | None = Field(
        default=None,
        pattern=r"^[^\p{Cc}]{1,200}$",
        description="name of the run in status, compare and the report",
    )
    device: str = Field(
        default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N"
    )
    precision: Precision = Field(
        default="auto",
        description="numeric precision (auto uses mixed precision where it is faster)",
    )
    feature_precision: Literal["fp16", "int8"] = Field(
        default="fp16", description="data type of stored region features (int8 halves their size)"
    )
    sure_above: float = Field(
        default=DEFAULT_SURE_ABOVE,
        ge=0,
        le=1,
        description="minimum probability of being correct for an answer to be marked sure",
    )
    processes: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="number of processes; by default, extraction uses every GPU and training one",
    )
    micro_batch: int | None = Field(
        default=None,
        ge=1,
        description="questions per forward pass; defaults to the most that fit in memory",
    )
    compile: bool | None = Field(
        default=None,
        description="compile the training step; on by default for large models on a GPU",
    )
    checkpoint_seconds: float = Field(
        default=120, ge=0, description="seconds between training checkpoints"
    )


class Settings(Section, frozen=True):
    """All settings of one model's run."""

    preset: Literal["paper", "small"] = Field(
        description="model sizes and hyperparameters (the papers', or small enough for a CPU)"
    )
    data: SerializeAsAny[DataSettings]
    detector: SerializeAsAny[EncoderSettings]
    text: TextSettings
    model: SerializeAsAny[ModelSettings]
    training: TrainingSettings
    vlm: VlmSettings
    runtime: RuntimeSettings

    @property
    def components(self) -> dict[str, str]:
        """The names of the trained model's components, by setting."""
        names = {
            "model": self.model.model,
            "question_encoder": self.model.questions.question_encoder,
        }
        if self.question_model:
            names["text_model"] = self.question_model
        names["detector"] = self.detector.detector
        return names

    @property
    def question_model(self) -> str | None:
        """The frozen text model that embeds the questions, if there is one."""
        name = self.model.questions.frozen_model
        return self.detector.text_tower if name == "" else name

    @property
    def answer_model(self) -> str | None:
        """The text model that embeds the answers, if the network needs their embeddings."""
        return self.detector.text_tower if self.model.needs_text_space else None

    def list_sections(self) -> list[BaseModel]:
        """Return every section, including the question encoder's settings."""
        return [*(getattr(self, name) for name in SECTIONS), self.model.questions]

    def to_nested_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values by section, with credentials in URLs redacted."""
        sections = self.model_dump(mode="json")
        sections["detector"] = dump_section(self.detector)
        sections["model"] |= self.model.questions.model_dump(mode="json")
        return sections

    def to_flat_dict(self, *, runtime: bool = True) -> dict[str, Any]:
        """Return the settings as JSON values by name.

        If `runtime` is false, omit the runtime settings that do not affect results.
        """
        sections = self.to_nested_dict()
        if not runtime:
            sections["runtime"] = {
                name: sections["runtime"][name] for name in RESULT_RUNTIME_SETTINGS
            }
        values: dict[str, Any] = {"preset": self.preset}
        for section_name in SECTIONS:
            values |= sections[section_name]
        return values

    @model_validator(mode="after")
    def _check_components_are_compatible(self) -> Self:
        questions = self.model.questions
        detector = self.detector
        is_frozen = questions.frozen_model is not None
        if is_frozen and not self.question_model:
            raise ValueError(
                f"--detector {detector.detector} has no text tower to embed questions with. Pass "
                "a --text-model, such as sentence-transformers/all-MiniLM-L6-v2."
            )
        if self.model.needs_text_space and not self.answer_model:
            raise ValueError(
                "--answers-as-text, --match-answers and --match-question need an image encoder "
                f"with a text tower, but --detector {detector.detector} has none. Use "
                "--detector siglip."
            )
        if is_frozen and self.model.masked_words:
            raise ValueError(
                f"--masked-words {self.model.masked_words} needs a trainable question encoder, but "
                "the text model is frozen. Use --masked-words 0."
            )
        if (questions.pretrained or is_frozen) and self.text.glove != "none":
            raise ValueError(
                f"--glove {self.text.glove} does not apply to --question-encoder "
                f"{questions.question_encoder}, which has pretrained embeddings. Use --glove none."
            )
        if self.model.needs_grids and not (detector.has_grids or self.data.features):
            raise ValueError(
                f"--detector {detector.detector} gives no 2x2 grids, which --region-scaling cell "
                "needs. Use --region-scaling channel."
            )
        return self


def dump_section(section: BaseModel) -> dict[str, Any]:
    """Return `section` as JSON values, with any credentials in `detector_weights` redacted."""
    values = section.model_dump(mode="json")
    if "detector_weights" in values:
        values["detector_weights"] = redact_url(values["detector_weights"])
    return values


SECTIONS = ("data", "detector", "text", "model", "training", "vlm", "runtime")
# The sections whose class does not depend on a component.
CORE_SECTIONS: dict[str, type[Section]] = {
    "text": TextSettings,
    "training": TrainingSettings,
    "vlm": VlmSettings,
    "runtime": RuntimeSettings,
}
CORE_FIELDS = {"preset": Settings.model_fields["preset"]} | {
    name: field
    for section in CORE_SECTIONS.values()
    for name, field in get_flag_fields(section).items()
}
