"""The base classes of network and question encoder settings, and the sizes of the data."""

from typing import Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BaseModel, Field


class QuestionSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base class of a question encoder's settings. Each field of a subclass is a flag."""

    presets: ClassVar[dict[str, Any]] = {}  # defaults for any setting, as in a config file
    recipe: ClassVar[set[str]] = set()  # fields that affect only training; model files omit them

    question_encoder: str = Field(description="question encoder")
    # Not a flag: the flags of the encoder that this one replaced; see `get_replacement`.
    replaced_flags: tuple[str, ...] = Field(default=(), exclude=True)

    def get_replacement(self) -> dict[str, Any]:
        """Return the settings that select an equivalent, cheaper encoder, or {} if none exists."""
        return {}

    @property
    def pretrained(self) -> str | None:
        """The hub name or directory of the pretrained tokenizer and weights, if there are any."""
        return None

    @property
    def frozen_model(self) -> str | None:
        """The text model whose hidden states the encoder takes instead of token ids, if any.

        An empty string selects the image encoder's text tower.
        """
        return None

    @property
    def pretrained_rate(self) -> float:
        """The learning rate multiplier of the pretrained weights. 0 freezes them."""
        return 1


class ModelSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base class of a network's settings. Each field of a subclass is a flag."""

    presets: ClassVar[dict[str, Any]] = {}  # defaults for any setting, as in a config file

    model: str = Field(description="network, or a comma-separated list of networks")
    blocks: int = Field(ge=1, le=64, description="number of stacked blocks")
    width: int = Field(ge=1, le=8192, description="hidden size of every word and region")
    heads: int = Field(ge=1, le=128, description="number of attention heads")
    head_width: int = Field(ge=1, le=1024, description="channels per attention head")
    dropout: float = Field(default=0.1, ge=0, lt=1, description="dropout probability")
    masked_words: float = Field(
        default=0,
        ge=0,
        lt=1,
        description="fraction of tokens masked for the auxiliary masked-word loss; 0 disables it",
    )
    region_scaling: Literal["cell", "channel", "none"] = Field(
        default="none",
        description="how the question modulates region features (cell needs 2x2 grids)",
    )
    box_positions: bool = Field(
        default=False, description="add an embedding of each region's box to its features"
    )
    standardise: bool = Field(
        default=False, description="standardize each feature channel with training statistics"
    )
    input_dropout: float = Field(
        default=0,
        ge=0,
        lt=1,
        description="dropout probability of region features and frozen text embeddings",
    )
    answers_as_text: bool = Field(
        default=False,
        description="also score answers by their text embeddings; needs --detector siglip",
    )
    match_answers: bool = Field(
        default=False,
        description="add answer-region similarity to the logits; needs --detector siglip",
    )
    match_question: bool = Field(
        default=False,
        description="add question-region similarity to the logit of yes; needs --detector siglip",
    )
    # Not a flag: the question encoder's settings, an instance of a `QuestionSettings` subclass.
    questions: Any = Field(default=None, exclude=True)

    @property
    def needs_grids(self) -> bool:
        """Whether the network takes a 2x2 grid of features per region."""
        return self.region_scaling == "cell"

    @property
    def needs_text_space(self) -> bool:
        """Whether the network has a `TextSimilarityHead`, which needs answer embeddings."""
        return self.answers_as_text or self.match_answers or self.match_question

    @property
    def is_large(self) -> bool:
        """Whether the matmuls are large enough for `torch.compile` to be worth its start-up."""
        return self.width >= 256


class DataSizes(BaseModel, frozen=True, extra="forbid"):
    """The sizes of a network that the data determines. Model files store them as `data_sizes`."""

    tokens: int  # vocabulary size
    positions: int  # maximum tokens per question
    answers: int  # number of answer classes
    feature_width: int  # channels per region
    state_width: int | None = None  # hidden size of a frozen text model, which replaces token ids
    text_width: int | None = None  # leading feature channels that are in a text embedding space
    word_vector_width: int | None = None  # GloVe's width, which overrides `word_width`
    # The transformers config of a pretrained question encoder, as JSON.
    pretrained_config: str | None = Field(
        default=None, validation_alias=AliasChoices("pretrained_config", "bert_config")
    )


class CustomNetworkSizes(DataSizes, frozen=True):
    """The `sizes` argument of a custom network, in which `answers` is the number of outputs.

    The documented interface lets a custom network size its last layer by `sizes.answers`, and
    `answers_as_text` needs more outputs than there are classes.
    """

    class_count: int

    @classmethod
    def from_data_sizes(cls, sizes: DataSizes, output_count: int) -> Self:
        """Return `sizes` with `answers` set to `output_count`."""
        overrides = {"answers": output_count, "class_count": sizes.answers}
        return cls.model_validate(sizes.model_dump() | overrides)

    def to_data_sizes(self) -> DataSizes:
        """Return the sizes in which `answers` is the number of classes."""
        values = self.model_dump(exclude={"class_count"})
        return DataSizes.model_validate(values | {"answers": self.class_count})
