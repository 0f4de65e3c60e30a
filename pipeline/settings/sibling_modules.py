"""Gives a custom component's file its own sibling modules, when another file's have their names.

Python keeps one module per name, so a second `import layers` would return the first `layers.py`.
"""

import ast
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.cache.class_hash import is_user_module


class Sibling(NamedTuple):
    """A top-level module or package that a component imports from its own directories."""

    location: Path
    is_deferred: bool  # whether a function imports it, which happens after the file has run


@contextmanager
def use_sibling_modules(source: bytes, directories: Sequence[str]) -> Iterator[None]:
    """Within the block, hide the user modules that shadow those of `source` in `directories`.

    Raises:
        ImportError: A function imports a shadowed module, and so would get the other one.
    """
    siblings = _find_siblings(source, directories)
    shadowed = {name for name, sibling in siblings.items() if _is_shadowed(name, sibling)}
    for name in sorted(shadowed):
        if siblings[name].is_deferred:
            raise ImportError(
                f"A function imports {siblings[name].location}, but another module named {name} "
                "is already loaded. Move that import to the top of its file, or rename the module."
            )
    hidden = {name: sys.modules.pop(name) for name in _list_loaded_names(shadowed)}
    try:
        yield
        for name, sibling in siblings.items():
            if sibling.is_deferred:  # load it now, before another component's can take its name
                with suppress(Exception):  # the function reports the error, if it is ever called
                    import_module(name)
    finally:
        for name in _list_loaded_names(shadowed):
            del sys.modules[name]
        sys.modules.update(hidden)


def _find_siblings(source: bytes, directories: Sequence[str]) -> dict[str, Sibling]:
    """Return the modules in `directories` that `source` imports, directly or through others."""
    siblings: dict[str, Sibling] = {}
    pending_sources = [source]
    while pending_sources:
        for name, is_deferred in _iter_imports(pending_sources.pop()):
            if name not in siblings:
                location = _get_location(PathFinder.find_spec(name, directories))
                if location is None or not is_user_module(name):
                    continue
                siblings[name] = Sibling(location, is_deferred)
                pending_sources += _read_sources(location)
            if is_deferred:
                siblings[name] = siblings[name]._replace(is_deferred=True)
    return siblings


def _read_sources(location: Path) -> list[bytes]:
    """Return a module's source, or those of the modules directly in a package."""
    paths = location.glob("*.py") if location.is_dir() else [location]
    return [path.read_bytes() for path in paths if path.suffix == ".py" and path.is_file()]


def _iter_imports(source: bytes) -> Iterator[tuple[str, bool]]:
    """Yield the top-level name of each absolute import, and whether it is inside a function."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # executing the file reports it
        return
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for scope in (tree, *functions):
        for node in ast.walk(scope):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield alias.name.partition(".")[0], scope is not tree
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0], scope is not tree


def _get_location(spec: ModuleSpec | None) -> Path | None:
    """Return a package's directory or a module's file."""
    if spec is None:
        return None
    location = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(location).resolve() if location else None


def _is_shadowed(name: str, sibling: Sibling) -> bool:
    module = sys.modules.get(name)
    return module is not None and _get_location(module.__spec__) != sibling.location


def _list_loaded_names(packages: set[str]) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] in packages]
