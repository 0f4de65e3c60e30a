"""Hashes a custom class by the code that would run, wherever the class was defined.

The hash follows live objects instead of files, because a notebook has no file, and an imported
module keeps running its old code after its file is edited.

These hashes are in the cache keys of extracted features. Any change to the sequence of tokens that
`hash_class` produces makes users extract their features again.
"""

import dis
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from vqaflow.pipeline.cache.indirect_references import (
    ATOMIC_TYPES,
    has_dynamic_lookup,
    is_named_attribute_access,
    iter_contained_code,
    iter_field_defaults,
    iter_slot_values,
    list_module_members,
)
from vqaflow.pipeline.cache.module_hash import find_source_path, hash_module, strip_source
from vqaflow.pipeline.io.fingerprints import compute_fingerprint

# The parts of a repr that vary between processes: addresses and generated module names.
UNSTABLE_REPR_PATTERN = re.compile(r" at 0x[0-9a-f]+|vqaflow_user_\w+")
CONTAINER_TYPES = (Mapping, list, tuple)
# The other non-callable types whose content `iter_children` follows.
FOLLOWED_TYPES = (CodeType, property, cached_property, classmethod)

# The public classes that custom components use are hashed by these versions instead of their
# source, so that refactoring vqaflow invalidates no user's features. The values are opaque: they
# equal the source hashes of release 0.2.0, whose cache keys thus stay valid. Change a value only if
# unedited custom code would give different results with the class.
INTERFACE_VERSIONS = {
    # Image encoders
    "ImageEncoder": "faa3d8c5f1890241",
    "Prepared": "faa3d8c5f1890241",
    "Regions": "faa3d8c5f1890241",
    "EncoderSettings": "681024bd136f8e06",
    # Data sets
    "Dataset": "4bb9b6f2f7923ca0",
    "DataSettings": "e46251e4e9b62163",
    "TableDataset": "56aff7783d4714e4",
    "TableSettings": "56aff7783d4714e4",
    # Networks and question encoders. A trained model's cache key also covers their source.
    "VqaModel": "fbea27576f6657d2",
    "ModelSettings": "62b8a481240243d1",
    "QuestionSettings": "62b8a481240243d1",
    "DataSizes": "62b8a481240243d1",
    "Padded": "74ab8514e021d810",
    "Watched": "74ab8514e021d810",
    "QuestionEncoder": "a5a685538c4f4134",
    "PretrainedQuestions": "a5a685538c4f4134",
    # Errors
    "ExtractionError": "570ab2c6a650d4a7",
    "CheckpointError": "570ab2c6a650d4a7",
    "UnreadableImageError": "570ab2c6a650d4a7",
    "PipelineError": "40aaa5abdd5c151f",
}


def hash_class(component: type, *, follow_indirect: bool = True) -> str:
    """Return a hash of the class's methods and the user functions, classes and constants they use.

    Third-party code is hashed by name. vqaflow's code is hashed by `INTERFACE_VERSIONS` if it is
    listed there, and otherwise by its source. The hash depends on Python's minor version.

    If `follow_indirect` is false, the result is the hash that release 0.2.0 stored in model files.
    """
    graph = _ObjectGraph(user_package=component.__module__.partition(".")[0])
    tokens: list[str] = []
    pending: list[object] = [component]
    visit_indices: dict[int, int] = {}  # by id
    visited: list[object] = []  # keeps each object alive, so that its id is not reused
    while pending:
        value = pending.pop()
        if isinstance(value, ATOMIC_TYPES):
            tokens.append(repr(value))
        elif id(value) in visit_indices:
            tokens.append(f"as number {visit_indices[id(value)]}")
        else:
            # Python may or may not intern equal constants, so their identity must not count.
            if not isinstance(value, tuple | frozenset):
                visit_indices[id(value)] = len(visited)
                visited.append(value)
            children = list(graph.iter_children(value))
            if follow_indirect:
                children += graph.iter_indirect_children(value)
            pending.extend(children)
            tokens.append(f"{type(value).__name__} of {len(children)}")
    return compute_fingerprint(tokens)


class _ObjectGraph:
    """The edges from each object to the objects that determine its behavior."""

    def __init__(self, user_package: str) -> None:
        self.user_package = user_package  # counts as user code even if it is in site-packages
        self._named_module_ids: set[int] = set()  # modules whose used attributes are followed

    def iter_children(self, value: Any) -> Iterator[object]:
        """Yield the objects that determine the behavior of `value`."""
        if isinstance(value, type | FunctionType) and not self._is_user_module(value.__module__):
            yield value.__qualname__, _get_library_version(value)
        elif isinstance(value, type):
            yield from _iter_class_members(value)
        elif isinstance(value, FunctionType):
            yield from self._iter_function_children(value)
        elif isinstance(value, ModuleType):
            yield None if self._is_user_module(value.__name__) else value.__name__
        elif isinstance(value, CodeType):
            for instruction in _list_instructions(value):
                yield instruction.opname, instruction.argval
        elif isinstance(value, Mapping):
            yield from value.items()
        elif isinstance(value, list | tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(
                _format_stable_repr(item) if callable(item) else repr(item) for item in value
            )
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, partial):
            yield value.func, value.args, value.keywords
        elif isinstance(value, cached_property):
            yield value.func
        elif isinstance(value, MethodType):
            yield value.__func__, value.__self__
        elif hasattr(type(value), "tolist"):  # an array or a tensor
            yield repr(value.tolist())
        else:
            yield from self._iter_instance_children(value)
        if isinstance(value, classmethod | staticmethod):
            yield value.__func__

    def iter_indirect_children(self, value: Any) -> Iterator[object]:
        """Yield the objects that `value` can reach without naming them. Call it second."""
        if isinstance(value, ModuleType):
            if self._is_user_module(value.__name__) and id(value) not in self._named_module_ids:
                yield list_module_members(vars(value))
        elif isinstance(value, FunctionType):
            if self._is_user_code(value):
                yield from self._iter_looked_up_members(value)
        elif isinstance(value, type):
            if self._is_user_code(value) and issubclass(value, BaseModel):
                yield from iter_field_defaults(value)
        elif self._is_user_code(value):
            yield from iter_slot_values(value)
            if isinstance(value, CONTAINER_TYPES) and _has_public_method(type(value)):
                yield type(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(filter(self._is_user_code, value), key=_format_stable_repr)
        elif not (callable(value) or isinstance(value, (*CONTAINER_TYPES, *FOLLOWED_TYPES))):
            yield from iter_contained_code(value, self._is_user_code)

    def _iter_looked_up_members(self, function: FunctionType) -> Iterator[object]:
        """Yield all the members of each user module in which `function` may look up any name."""
        if not self._is_user_module(function.__globals__.get("__name__")):
            return
        instructions = list(_iter_nested_instructions(function.__code__))
        if has_dynamic_lookup(instructions):
            yield list_module_members(function.__globals__)
            for instruction in instructions:  # a constant may name a module to import
                if instruction.opname == "LOAD_CONST" and str(instruction.argval).isidentifier():
                    yield self._read_user_source(str(instruction.argval), None)
        for instruction, following in pairwise(instructions):
            if instruction.opname == "LOAD_GLOBAL" and not is_named_attribute_access(following):
                value = function.__globals__.get(instruction.argval)
                if isinstance(value, ModuleType) and self._is_user_module(value.__name__):
                    yield list_module_members(vars(value))

    def _iter_instance_children(self, value: object) -> Iterator[object]:
        is_user_object = self._is_user_module(type(value).__module__)
        yield type(value), None if is_user_object else _format_stable_repr(value)
        # The state of a library's non-callable object, such as a logger, does not affect results.
        yield _list_attributes(value) if is_user_object or callable(value) else None

    def _iter_function_children(self, function: FunctionType) -> Iterator[object]:
        """Yield the function's attributes, code, defaults, closure, globals and local imports."""
        yield _list_attributes(function)
        if not self._is_user_module(function.__globals__.get("__name__")):
            return  # a library's decorator, whose attributes include the user's function
        yield function.__code__, function.__defaults__, function.__kwdefaults__
        instructions = list(_iter_nested_instructions(function.__code__))
        used_names = list(
            dict.fromkeys(item.argval for item in instructions if item.opcode in dis.hasname)
        )
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                yield from self._iter_with_used_attributes(cell.cell_contents, used_names)
        for index, instruction in enumerate(instructions):
            if instruction.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(instruction.argval)
                yield from self._iter_with_used_attributes(value, used_names)
            elif instruction.opname == "IMPORT_NAME":
                package = function.__globals__.get("__package__")
                for module in _list_imported_modules(instructions, index):
                    yield self._read_user_source(module, package)

    def _iter_with_used_attributes(self, value: object, used_names: list[str]) -> Iterator[object]:
        """Yield `value` and, if it is a user module, its attributes that are in `used_names`."""
        yield value
        if not (isinstance(value, ModuleType) and self._is_user_module(value.__name__)):
            return
        self._named_module_ids.add(id(value))
        for name in used_names:
            if name in vars(value):
                other_names = [other for other in used_names if other != name]
                yield from self._iter_with_used_attributes(vars(value)[name], other_names)

    def _read_user_source(self, module: str, package: str | None) -> str | None:
        """Return the stripped source of a user module without importing it, or None for others."""
        with suppress(ImportError, ValueError):
            module = resolve_name(module, package)
            path = find_source_path(module)
            if path and self._is_user_module(module, str(path)):
                return strip_source(path.read_bytes())
        return None

    def _is_user_module(self, module: str | None, path: str | None = None) -> bool:
        package = (module or "").partition(".")[0]
        is_component_package = package == self.user_package and package != "vqaflow"
        return is_component_package or is_user_module(module, path)

    def _is_user_code(self, value: object) -> bool:
        """Return whether `value` is a user's function or class, or an instance of such a class."""
        owner = value if isinstance(value, type | FunctionType) else type(value)
        return self._is_user_module(owner.__module__)


def is_user_module(module: str | None, path: str | None = None) -> bool:
    """Return whether `module` is outside vqaflow, the standard library and installed packages.

    `path` is the file of a module that may not be imported yet.
    """
    package = (module or "").partition(".")[0]
    if package == "vqaflow":
        return False
    path = path or _get_module_file(module or "") or _get_module_file(package)
    if not path:
        return package not in sys.stdlib_module_names
    if path.startswith(sysconfig.get_path("stdlib")):
        return False
    return not any(path.startswith(entry) and _is_site_directory(entry) for entry in sys.path)


def _get_library_version(value: type | FunctionType) -> str | None:
    """Return the interface version or source hash of vqaflow's code, or None for other code."""
    if not (value.__module__ or "").startswith("vqaflow."):
        return None
    return INTERFACE_VERSIONS.get(value.__qualname__) or hash_module(value.__module__)


def _format_stable_repr(value: object) -> str:
    return UNSTABLE_REPR_PATTERN.sub("", repr(value))


def _has_public_method(cls: type) -> bool:
    return any(
        isinstance(member, FunctionType | property) and not name.startswith("_")
        for name, member in vars(cls).items()
    )


def _get_module_file(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__file__", None)


@cache
def _is_site_directory(directory: str) -> bool:
    """Return whether pip or the system installs packages into this entry of `sys.path`."""
    path = Path(directory)
    if path.name in ("site-packages", "dist-packages"):
        return True
    return path.is_absolute() and path != Path.cwd() and any(path.glob("*.dist-info"))


def _iter_class_members(cls: type) -> Iterator[object]:
    yield cls.__bases__
    ignored_prefixes: tuple[str, ...] = ("__", "_abc_")
    if issubclass(cls, BaseModel):
        # The resolved values of presets and fields are in the cache key already.
        ignored_prefixes += ("presets", "model_")
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType) or not name.startswith(ignored_prefixes):
            yield name, member


def _list_attributes(value: object) -> list[tuple[str, object]]:
    """Return the instance attributes, omitting all dunder attributes but `__wrapped__`."""
    return [
        (name, attribute)
        for name, attribute in getattr(value, "__dict__", {}).items()
        if name == "__wrapped__" or not name.startswith("__")
    ]


def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the bytecode without the instructions that depend on docstrings and formatting."""
    return [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname not in ("NOP", "EXTENDED_ARG")
    ]


def _iter_nested_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the functions and comprehensions defined in it."""
    yield from _list_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_nested_instructions(constant)


def _list_imported_modules(instructions: list[dis.Instruction], index: int) -> list[str]:
    """Return the modules that the `IMPORT_NAME` at `index` may load. They may be relative."""
    level = instructions[index - 2].argval
    from_list = instructions[index - 1].argval or ()
    name = instructions[index].argval
    module = "." * level + name
    prefix = f"{module}." if name else module
    return [module, *(prefix + item for item in from_list)]
