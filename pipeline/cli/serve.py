"""The command `vqaflow serve`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.cli.model_arguments import MODEL_HELP, add_model_flags, load_model_argument
from vqaflow.pipeline.cli.parsing import add_command, parse_positive_int
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.server import DEFAULT_MAX_QUEUE_LENGTH

LATEST_MODEL = "work/runs/latest/model.h5"


def serve(arguments: Namespace) -> None:
    """Serve a web page and an HTTP API that answer questions about uploaded images.

    vqaflow serve                       # the latest run's model
    vqaflow serve model.h5 --port 8000 --pictures photos/
    vqaflow serve model.h5 --corrections photos/corrections.csv
    vqaflow serve model.h5 --host 0.0.0.0   # set VQAFLOW_API_KEY to require a key
    """
    from vqaflow.pipeline.server import hosting
    from vqaflow.pipeline.server.api_key import API_KEY_VARIABLE, read_api_key
    from vqaflow.pipeline.server.app import create_app
    from vqaflow.pipeline.server.corrections import open_correction_table
    from vqaflow.pipeline.server.samples import load_directory_samples, load_run_samples

    api_key = read_api_key()
    samples = load_directory_samples(arguments.pictures) if arguments.pictures else []
    # Listening first reports a bad address at once. Connections wait until the model is loaded.
    with hosting.create_listener(arguments.host, arguments.port) as listener:
        loopback_address = hosting.get_loopback_address(listener)
        if arguments.corrections and not loopback_address:
            raise PipelineError(
                "--corrections writes files, so the server listens on loopback only. "
                f"Omit --host {arguments.host}, or omit --corrections."
            )
        table = open_correction_table(arguments.corrections) if arguments.corrections else None
        answerer = load_model_argument(arguments)
        # The run's images may be private, so other hosts see only those of --pictures.
        model_path = Path(arguments.source)
        if not samples and loopback_address and model_path.is_file():
            samples = load_run_samples(model_path.resolve().parent)
        app = create_app(
            answerer,
            loopback_address,
            samples,
            api_key=api_key,
            max_queue_length=arguments.max_queue,
            correction_table=table,
        )
        message = f"Open {hosting.get_url(listener)} and stop with Ctrl-C."
        if not (loopback_address or api_key):
            message += f" Anyone who can reach this address can use it: set {API_KEY_VARIABLE}."
        if table:
            message += f" Corrections are saved to {table.path}."
        hosting.run_server(app, listener, message)


def add_commands(commands: Any) -> None:
    """Add the subcommand serve to an argparse subparsers action."""
    parser = add_command(commands, serve)
    parser.add_argument("source", metavar="model", nargs="?", default=LATEST_MODEL, help=MODEL_HELP)
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, loopback only")
    parser.add_argument("--port", type=int, default=7860, help="default 7860; 0 for any free port")
    parser.add_argument(
        "--pictures",
        type=Path,
        metavar="DIRECTORY",
        help="example images, or a run directory; default: the model's run, on loopback only",
    )
    parser.add_argument(
        "--corrections",
        type=Path,
        metavar="TABLE.csv",
        help="save corrected answers to this label table, with their images; loopback only",
    )
    parser.add_argument(
        "--max-queue",
        type=parse_positive_int,
        default=DEFAULT_MAX_QUEUE_LENGTH,
        metavar="N",
        help=f"requests that may wait before others get 503; default {DEFAULT_MAX_QUEUE_LENGTH}",
    )
    add_model_flags(parser)
