"""Runs `vqaflow label`, in a subprocess or in this process."""

import csv
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import BIN_DIRECTORY, start_process, wait_until
from tests.support.running import WEIGHTLESS_FLAGS
from tests.support.shapes import write_shape_images
from tests.support.web import Client, run_app
from vqaflow.pipeline.data.labels.table import DEFAULT_FILE_NAME
from vqaflow.pipeline.errors import USER_ERRORS, PipelineError
from vqaflow.pipeline.labeling.app import create_app
from vqaflow.pipeline.labeling.options import LabelingOptions
from vqaflow.pipeline.labeling.session import LabelingSession
from vqaflow.pipeline.labeling.store import LabelChange
from vqaflow.pipeline.settings.flags import format_flag

DIRECTORY = Path("mine")
QUESTION = "What colour is it?"
LABEL_FLAGS = {name: value for name, value in WEIGHTLESS_FLAGS.items() if name != "dataset"}


@contextmanager
def start_label_command(*arguments, port=0, **flags):
    """Yield the process of `vqaflow label` on `DIRECTORY`, and a `Client` of it."""
    command = [BIN_DIRECTORY / "vqaflow", "label", DIRECTORY, "--no-browser", f"--port={port}"]
    command += [f"{format_flag(name)}={value}" for name, value in (LABEL_FLAGS | flags).items()]
    log_path = Path("label.txt")
    with start_process([*command, *arguments], log_path) as process:
        wait_until(lambda: "Ctrl-C" in log_path.read_text(), process)
        with Client(log_path.read_text().split("Open ")[1].split()[0]) as client:
            yield process, client


def create_session(questions=(QUESTION,), model=None, **flags):
    """Return a session on `DIRECTORY` whose background tasks are not running."""
    return LabelingSession(LabelingOptions.create(DIRECTORY, LABEL_FLAGS | flags), questions, model)


def run_session_app(session):
    """Return a context manager that serves `session` in a thread, and yields a `Client`."""
    return run_app(create_app(session, "127.0.0.1"))


def read_label_rows():
    """Return the label table's rows as any CSV reader sees them."""
    with (DIRECTORY / DEFAULT_FILE_NAME).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, strict=True))


def make_change(image, answer, **fields):
    """Return one of the `changes` of POST /api/actions."""
    return {"image": image, "question": QUESTION, "answer": answer} | fields


class InProcessWorker:
    """Replaces `Worker`, so that a test can call a task's `run_step` without a subprocess."""

    progress = None

    def __init__(self, *_):
        pass

    def create_object(self, factory):
        self._held_object = factory()

    def call(self, method, *arguments):
        try:
            return method(self._held_object, *arguments)
        except USER_ERRORS as error:
            raise PipelineError(str(error)) from error

    def kill(self):
        pass


def run_until_idle(task):
    """Run the steps of a background task in this thread."""
    while task.run_step():
        pass


def write_images(count):
    """Write unlabeled images to `DIRECTORY`, and return each one's answer to `QUESTION`."""
    rows = write_shape_images(DIRECTORY, count)
    return {image: answer for image, question, answer in rows if question == QUESTION}


def save_answers(session, answers):
    """Save the answer to `QUESTION` for each image of the mapping `answers`."""
    changes = [LabelChange(image, QUESTION, answer) for image, answer in answers.items()]
    assert session.apply_changes(changes) == []
