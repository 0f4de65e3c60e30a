"""The fields of the HTTP API's requests and responses, from which /openapi.json is generated."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

MAX_QUESTIONS = 64  # in one request
MAX_CHOICES = 256
MAX_CHOICE_CHARACTERS = 1000  # the model caches each option
MAX_TOP = 10_000


class ImageFields(BaseModel, extra="forbid"):
    """A request that carries one image."""

    image: bytes = Field(description="An image file. In JSON: base64, or a base64 data URL.")


class AnswerOptions(ImageFields):
    """The options that apply to every question of a request."""

    top: int = Field(default=5, ge=1, le=MAX_TOP, description="The maximum number of answers.")
    choices: list[Annotated[str, Field(max_length=MAX_CHOICE_CHARACTERS)]] = Field(
        default=[],
        max_length=MAX_CHOICES,
        description="The options, one of which is the answer. In a form, each value is a CSV row.",
    )


class AskFields(AnswerOptions):
    """One question about one image."""

    question: str
    figure: list[Literal["evidence", "attention"]] = []


class PredictFields(AnswerOptions):
    """Several questions about one image."""

    questions: Annotated[list[str], Field(min_length=1, max_length=MAX_QUESTIONS)]


class CorrectionFields(ImageFields):
    """The right answer to one question about one image."""

    question: str
    answer: str
    suggestion: str = Field(default="", description="The answer that the model gave.")


class AnswerSchema(BaseModel):
    """A candidate answer."""

    answer: str
    probability: float


class ReplySchema(BaseModel):
    """The output of `vqaflow ask --json`, without the evidence."""

    question: str
    sure: bool = Field(description="Whether the first answer is reliable.")
    doubts: list[str] = Field(description="The reasons why it is not.")
    out_of_distribution: bool = Field(description="If so, every probability is 0.")
    answers: list[AnswerSchema] = Field(description="By descending probability.")
    unknown_words: list[str] = Field(description="The question's out-of-vocabulary words.")
    unread: str = Field(description="The truncated end of a long question.")
    nearest_question: str | None = Field(
        description="A similar training question, if this one is unlike them."
    )


class PanelSchema(BaseModel):
    """One image of a figure."""

    label: str
    url: str = Field(description="A JPEG data URL.")


class EvidenceSchema(PanelSchema):
    """The image areas that the answer depends on."""

    boxes: list[list[float]] = Field(description="x1, y1, x2, y2 in image pixels.")
    weights: list[float]
    without: list[float] = Field(description="The answer's probability without each box.")


class AskResponse(ReplySchema):
    """A reply with the requested figures."""

    evidence: EvidenceSchema | None = None
    panels: list[PanelSchema] | None = None


class PredictResponse(BaseModel):
    """One reply for each question, in the order of the request."""

    predictions: list[ReplySchema]


class CorrectionResponse(BaseModel):
    """The state of the label table after a correction."""

    image: str = Field(description="The stored image's path, relative to the table's directory.")
    image_count: int = Field(description="The number of labeled images in the table.")
    message: str
