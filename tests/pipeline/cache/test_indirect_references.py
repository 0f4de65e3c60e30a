"""Edits that a custom class reaches without naming them change its hash."""

import sys
from pathlib import Path

import pytest

from vqaflow.pipeline.cache.class_hash import hash_class
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.custom_code import import_custom_class, source_snapshots

HEADER = """
import collections, dataclasses, sys, types, typing
import pydantic
"""
# The definitions, in which VALUE is edited, and the expression that the class evaluates.
CASES = {
    "pydantic default": (
        "class Options(pydantic.BaseModel):\n gain: int = VALUE",
        "Options().gain",
    ),
    "pydantic factory": (
        "class Options(pydantic.BaseModel):\n"
        " gain: int = pydantic.Field(default_factory=lambda: VALUE)",
        "Options().gain",
    ),
    "pydantic private": (
        "class Options(pydantic.BaseModel):\n _gain: int = VALUE",
        "Options()._gain",
    ),
    "slots": (
        "@dataclasses.dataclass(slots=True)\nclass Options:\n gain: int\nOPTIONS = Options(VALUE)",
        "OPTIONS.gain",
    ),
    "namespace": ("OPS = types.SimpleNamespace(gain=lambda: VALUE)", "OPS.gain()"),
    "deque": ("OPS = collections.deque([lambda: VALUE])", "OPS[0]()"),
    "set": ("OPS = {lambda: VALUE}", "next(iter(OPS))()"),
    "named tuple": (
        "class Pair(typing.NamedTuple):\n a: int\n def gain(self): return VALUE\nPAIR = Pair(0)",
        "PAIR.gain()",
    ),
    "globals": ("def gain(): return VALUE", "globals()['ga' + 'in']()"),
    "eval": ("def gain(): return VALUE", "eval('gain()')"),
    "sys.modules": ("def gain(): return VALUE", "sys.modules[self.__module__].gain()"),
}


@pytest.fixture(autouse=True)
def _unload_layers():
    yield
    sys.modules.pop("layers", None)


def load_network(directory, definitions, expression, layers=None):
    path = Path(directory, "network.py").absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{HEADER}{definitions}\nclass Network:\n def run(self): return {expression}\n")
    if layers:
        path.with_name("layers.py").write_text(layers)
    source_snapshots.clear()
    return import_custom_class(str(path), "Network", "--model")


@pytest.mark.parametrize("case", CASES)
def test_hash_class_follows_indirect_reference(case):
    definitions, expression = CASES[case]
    hashes = []
    for directory, value in [("first", 2), ("copy", 2), ("edited", 3)]:
        network = load_network(directory, definitions.replace("VALUE", str(value)), expression)
        assert network().run() == value
        hashes.append(hash_class(network))
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("definitions", "expression"),
    [
        ("import layers", "layers.gain()"),
        ("from layers import gain", "gain()"),
        ("import layers", "getattr(layers, 'gain')()"),
        ("import layers\nMODULES = [layers]", "MODULES[0].gain()"),
    ],
)
def test_import_custom_class_uses_sibling_module(definitions, expression):
    networks = [
        load_network(f"v{value}", definitions, expression, f"def gain(): return {value}")
        for value in (2, 3)
    ]
    assert [network().run() for network in networks] == [2, 3]
    assert hash_class(networks[0]) != hash_class(networks[1])


def test_import_custom_class_rejects_shadowed_deferred_import():
    definitions = "def gain():\n import layers\n return layers.GAIN"
    first = load_network("v2", definitions, "gain()", "GAIN = 2")
    with pytest.raises(PipelineError, match="another module named layers"):
        load_network("v3", definitions, "gain()", "GAIN = 3")
    assert first().run() == 2
