"""Tells the light runtime, which `pip install ./runtime` gives, from the full install."""

from importlib.util import find_spec

from vqaflow.pipeline.errors import PipelineError


def require_full_install(subject: str) -> None:
    """Raise `PipelineError` if torch is not installed. `subject` starts the message."""
    if find_spec("torch") is None:
        raise PipelineError(
            f"{subject} needs the full install, with torch: run `pip install .` in a checkout. "
            "The light runtime has only ask, predict and serve, for a directory that "
            "`vqaflow export` wrote."
        )
