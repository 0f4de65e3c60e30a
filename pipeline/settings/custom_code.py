"""Imports the class of a custom component from a file or a module."""

import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from traceback import format_exception
from types import ModuleType

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.settings import sibling_modules

# The content of each imported file when the current command first read it, by path. Worker
# processes receive a copy, so editing a file does not affect a running command.
source_snapshots: dict[str, bytes] = {}


def import_custom_class(location: str, class_name: str, flag: str) -> object:
    """Run the user's code at `location` and return its attribute `class_name`.

    Args:
        location: A path that ends in `.py`, or a module name.
        class_name: A class name, which may be dotted.
        flag: The flag that named the class, for error messages.

    Raises:
        PipelineError: If the file or the class does not exist, or the import raises.
    """
    argument = f"{flag} {location}:{class_name}"
    if location.endswith(".py") and location not in source_snapshots:
        if not os.path.isfile(location):
            raise PipelineError(f"{argument}: there is no such file. Check the path.")
        source_snapshots[location] = Path(location).read_bytes()
    try:
        attribute: object = _import_module(location)
    except Exception as error:  # the user's code may raise anything
        traceback = _format_user_traceback(error)
        raise PipelineError(f"{argument} cannot be imported:\n{traceback}") from error
    for name in class_name.split("."):
        attribute = getattr(attribute, name, None)
        if attribute is None:
            raise PipelineError(
                f"{argument}: {location} has no {class_name}. Check the class name."
            )
    return attribute


def _import_module(location: str) -> ModuleType:
    # The `luigi` script does not put the current directory on `sys.path`.
    if not location.endswith(".py"):
        with _extend_sys_path([os.getcwd()]):
            return pkgutil.resolve_name(f"{location}:")
    return _execute_file(location, source_snapshots[location])


@cache
def _execute_file(path: str, source: bytes) -> ModuleType:
    """Execute `source` once per path and content, as a module whose name shadows no other."""
    module = ModuleType(f"vqaflow_user_{compute_fingerprint([path, source.hex()])}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    directories = [os.path.dirname(path), os.getcwd()]
    with (
        _extend_sys_path(directories),
        sibling_modules.use_sibling_modules(source, directories),
    ):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _extend_sys_path(directories: list[str]) -> Iterator[None]:
    sys.path[:0] = directories
    try:
        yield
    finally:
        for directory in directories:
            sys.path.remove(directory)


def _format_user_traceback(error: Exception) -> str:
    """Return the traceback of `error` without its header and the import machinery's frames."""
    internal_paths = (
        __file__,
        sibling_modules.__file__,
        "importlib",
        "pkgutil.py",
        "contextlib.py",
    )
    frames = format_exception(error)[1:]
    return "".join(frame for frame in frames if not any(path in frame for path in internal_paths))
