"""Hashes vqaflow's modules from their source files, because importing them would import torch."""

import ast
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.fingerprints import compute_fingerprint

DocumentedNode = ast.Module | ast.ClassDef | ast.FunctionDef

_hashed_modules: set[str] = set()


@cache
def hash_module(module: str) -> str:
    """Return a hash of `module` and the vqaflow modules that it imports, transitively.

    Comments, docstrings and formatting do not affect it. Each file is read once per process.
    """
    _hashed_modules.add(module)
    sources = [strip_source(_read_snapshot(name)) for name in _list_dependencies(module)]
    return compute_fingerprint(sources)


def require_unedited(module: str) -> None:
    """Raise `PipelineError` if the code of `module` changed between its hashing and its import.

    Call it before the import. Otherwise, new code would write results under the old cache keys.
    """
    if module not in _hashed_modules or module in sys.modules:
        return
    for name in _list_dependencies(module):
        current = _read_source(name)
        snapshot = _read_snapshot(name)
        if current != snapshot and strip_source(current) != strip_source(snapshot):
            raise PipelineError(
                f"{find_source_path(name)} changed during the run, so the cache keys do not match "
                "its code. Run the command again."
            )


def find_source_path(module: str) -> Path | None:
    """Return the `.py` file of `module` without executing it, or None if it has none."""
    spec = find_spec(module)
    if spec and spec.origin and spec.origin.endswith(".py"):
        return Path(spec.origin)
    return None


@cache
def strip_source(source: str | bytes) -> str:
    """Return `source` with comments and docstrings removed, and formatting normalized."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, DocumentedNode) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


def _read_source(module: str) -> bytes:
    path = find_source_path(module)
    assert path, f"{module} has no source file"
    return path.read_bytes()


@cache
def _read_snapshot(module: str) -> bytes:
    """Return the source of `module` as this process first read it."""
    return _read_source(module)


@cache
def _find_direct_imports(module: str) -> frozenset[str]:
    """Return the modules that `module` imports with `from vqaflow... import`."""
    tree = ast.parse(_read_snapshot(module))
    names = (node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return frozenset(name for name in names if name.startswith("vqaflow."))


def _list_dependencies(module: str) -> list[str]:
    """Return `module` and its transitive vqaflow imports, sorted."""
    visited: set[str] = set()
    pending = [module]
    while pending:
        name = pending.pop()
        visited.add(name)
        pending.extend(_find_direct_imports(name) - visited)
    return sorted(visited)
