"""The Python counterpart of `vqaflow label`."""

import os
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqaflow.pipeline.console import format_path
from vqaflow.pipeline.io.files import StrPath
from vqaflow.pipeline.labeling import DEFAULT_PORT
from vqaflow.pipeline.labeling.app import create_app
from vqaflow.pipeline.labeling.options import LabelingOptions
from vqaflow.pipeline.labeling.session import LabelingSession
from vqaflow.pipeline.server.hosting import (
    create_listener,
    get_loopback_address,
    get_url,
    run_server,
)


def label(
    directory: StrPath,
    questions: str | Sequence[str] = (),
    *,
    model: StrPath | None = None,
    port: int = DEFAULT_PORT,
    open_browser: bool = True,
    config: StrPath | None = None,
    **settings: Any,
) -> Path:
    """Serve the labeling page on loopback until Ctrl-C, and return the label table's path.

    Call it in the main thread.

    Args:
        directory: The images, which may be in subdirectories. The table is written there.
        questions: One question or several. By default, the last session's, or the page asks.
        model: The source of the first suggestions, as for `vqaflow.load`. By default, the last
            model that the page trained, or else zero-shot.
        port: The port on 127.0.0.1. 0 selects any free port.
        open_browser: Whether to open the page in the default browser, if there is a display.
        config: A TOML file of training settings.
        **settings: Training settings, as for `vqaflow.train`. A subprocess trains, so a custom
            component is given as "FILE.py:Class".

    Raises:
        PipelineError, ExtractionError, OSError: The directory, a table or a setting is invalid.
    """
    options = LabelingOptions.create(Path(directory), settings, Path(config) if config else None)
    questions = [questions] if isinstance(questions, str) else questions
    with (
        create_listener("127.0.0.1", port) as listener,
        LabelingSession(options, questions, os.fspath(model) if model else None) as session,
    ):
        app = create_app(session, get_loopback_address(listener))
        url = get_url(listener)
        if open_browser and _has_display():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        message = (
            f"{len(session.store.catalog.names):,} images, {len(session.store.labels):,} labels. "
            f"New labels go to {format_path(options.table_path)}.\nOpen {url} and stop with Ctrl-C."
        )
        with suppress(KeyboardInterrupt):
            run_server(app, listener, message)
    return options.table_path


def _has_display() -> bool:
    """Return False where `webbrowser` would start a text browser in this terminal."""
    return sys.platform == "darwin" or not {"DISPLAY", "WAYLAND_DISPLAY"}.isdisjoint(os.environ)
