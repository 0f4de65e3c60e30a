"""Finds what custom code can reach without naming it: through defaults, slots and lookups.

These functions yield nothing for code without such references, whose hash is thus unaffected.
"""

import dis
import gc
import logging
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

ATOMIC_TYPES = (str, bytes, int, float, complex, range, slice, type(None), type(...))
LOOKUP_FUNCTIONS = {"globals", "eval", "exec", "__import__", "import_module"}
LOOKUP_ATTRIBUTES = {("sys", "modules"), ("importlib", "import_module")}
MAX_CONTAINER_DEPTH = 4  # to which a library's object is searched for the user's code

IsUserCode = Callable[[object], bool]


def iter_field_defaults(cls: type[BaseModel]) -> Iterator[object]:
    """Yield the defaults of a pydantic model, except for flags, whose values are in cache keys."""
    is_settings = any(base.__module__.startswith("vqaflow.") for base in cls.__mro__)
    for name, field in cls.model_fields.items():
        if not is_settings or (field.exclude and name in cls.__annotations__):
            yield name, field.default, field.default_factory
    for name, attribute in cls.__private_attributes__.items():
        yield name, attribute.default, attribute.default_factory


def iter_slot_values(value: object) -> Iterator[object]:
    """Yield the name and value of each slot that is set."""
    if isinstance(value, BaseModel):
        yield from filter(None, (value.__pydantic_private__, value.__pydantic_extra__))
        return
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, MemberDescriptorType) and "__slots__" in vars(cls):
                with suppress(AttributeError):
                    yield name, member.__get__(value)


def iter_contained_code(container: object, is_user_code: IsUserCode) -> Iterator[object]:
    """Yield what a library's non-callable object holds that its repr does not identify."""
    if isinstance(container, SimpleNamespace | Namespace):
        if not all(isinstance(value, ATOMIC_TYPES) for value in vars(container).values()):
            yield vars(container)
        return
    level = [container]
    for _ in range(MAX_CONTAINER_DEPTH):
        # These types refer to global state.
        opaque_types = (type, ModuleType, FunctionType, logging.Logger)
        referents = gc.get_referents(
            *(item for item in level if not isinstance(item, opaque_types))
        )
        yield from filter(is_user_code, referents)
        level = [item for item in referents if not is_user_code(item)]


def has_dynamic_lookup(instructions: Sequence[dis.Instruction]) -> bool:
    """Return whether a function may look up a global by a computed name, as with `globals()`."""
    return any(
        first.opname == "LOAD_GLOBAL"
        and (first.argval in LOOKUP_FUNCTIONS or _get_names(first, second) in LOOKUP_ATTRIBUTES)
        for first, second in pairwise(instructions)
    )


def is_named_attribute_access(instruction: dis.Instruction) -> bool:
    """Return whether `instruction` reads one attribute of the preceding value, by its name."""
    return instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and instruction.argval != "__dict__"


def list_module_members(namespace: Mapping[str, Any]) -> list[tuple[str, object]]:
    """Return a module's globals. For a script or a notebook, omit its results and its history."""
    members = [(name, value) for name, value in namespace.items() if not name.startswith("__")]
    if namespace.get("__name__") != "__main__":
        return members
    return [
        (name, value)
        for name, value in members
        if isinstance(value, type | FunctionType)
        or (not name.startswith("_") and (name.isupper() or isinstance(value, ATOMIC_TYPES)))
    ]


def _get_names(first: dis.Instruction, second: dis.Instruction) -> tuple[str, str]:
    return str(first.argval), str(second.argval)
