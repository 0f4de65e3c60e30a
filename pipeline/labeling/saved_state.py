"""What the page keeps between sessions besides the labels: questions, skips and scores."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.files import write_durably
from vqaflow.pipeline.io.locks import acquire_lock


class TrainingResult(BaseModel):
    """One finished training, which is one point of the curve."""

    label_count: int  # when the training was started
    scored_count: int
    score: float  # in percent
    interval: tuple[float, float]
    run_directory: Path
    notes: list[str]  # sentences on the data and the controls


class SavedState(BaseModel):
    """The content of state.json."""

    questions: list[str] = []
    # An image, a folded question, and the answer that a review kept or "" for a skipped question.
    dismissed: set[tuple[str, str, str]] = set()
    results: list[TrainingResult] = []

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file at `path`, or return an empty state if there is none."""
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError as error:
            raise PipelineError(f"{path} is corrupt. Delete it; it holds no labels.") from error

    def save(self, path: Path) -> None:
        """Replace the file at `path`."""
        with acquire_lock(path, quiet=True):
            write_durably(path, self.model_dump_json().encode())
