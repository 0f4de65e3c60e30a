"""Which edits of a custom component change its hash, and thus which cache keys."""

import shutil
import sys
from pathlib import Path

import pytest

import vqaflow
from tests.support.example_components import (
    DATASET_FILE,
    ENCODER_FILE,
    EXAMPLE_FLAGS,
    EXAMPLES_DIRECTORY,
    NETWORK_FILE,
    compute_cache_keys,
    copy_examples,
    replace_in_file,
    write_example_project,
)
from vqaflow.pipeline.cache.class_hash import INTERFACE_VERSIONS
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.components import NETWORKS, REGISTRIES
from vqaflow.pipeline.settings.registry import clear_component_cache
from vqaflow.pipeline.settings.serialization import hash_network_code

INTERFACE_FILE = Path(__file__).parents[2] / "data/custom-components/released_interface.py"
# The hashes that release 0.2.0 computed. They depend on the bytecode, so on Python's version.
RELEASED_PYTHON_VERSION = (3, 12)
RELEASED_HASHES = [
    ("detector", EXAMPLES_DIRECTORY / ENCODER_FILE, "Colours", "832ba90189560964"),
    ("dataset", EXAMPLES_DIRECTORY / DATASET_FILE, "Folders", "fae03faa9708dab0"),
    ("model", EXAMPLES_DIRECTORY / NETWORK_FILE, "Gated", "bc66cd429b3eebbf"),
    ("detector", INTERFACE_FILE, "Encoder", "c5bc6b6b721b00db"),
    ("dataset", INTERFACE_FILE, "Data", "87621fd0d209858d"),
    ("model", INTERFACE_FILE, "Network", "2af0d5a5d90c2d07"),
    ("question_encoder", INTERFACE_FILE, "Questions", "a201026c2160a1ca"),
]
HELPER_SOURCE = """
import functools, torch

GAIN = 2

@torch.no_grad()
def scale(x): return GAIN * x

def squash(x): return [scale(y) for y in x]

SQUASHES = {'soft': functools.partial(squash)}

class Squash:
    def __call__(self, x): return squash(x)
"""


def find_keys_changed_by_edit(path, old, new):
    before = compute_cache_keys()
    replace_in_file(path, old, new)
    return sorted(name for name, key in compute_cache_keys().items() if key != before[name])


def hash_example_network():
    [settings] = resolve_settings(EXAMPLE_FLAGS)
    return hash_network_code(settings.model)


@pytest.mark.skipif(
    sys.version_info[:2] != RELEASED_PYTHON_VERSION, reason="recorded for Python 3.12"
)
@pytest.mark.parametrize(
    ("setting", "path", "class_name", "expected"),
    RELEASED_HASHES,
    ids=[class_name for _, _, class_name, _ in RELEASED_HASHES],
)
def test_hash_class_matches_released_hash(setting, path, class_name, expected):
    assert REGISTRIES[setting].hash_code(f"{path}:{class_name}") == expected


def test_interface_versions_cover_public_base_classes():
    for registry in REGISTRIES.values():
        base = getattr(vqaflow, registry.base_class.rpartition(":")[2])
        assert {base.__qualname__, base.Settings.__qualname__} <= INTERFACE_VERSIONS.keys()


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        (NETWORK_FILE, "nn.ReLU", "nn.GELU", ["model"]),
        (NETWORK_FILE, "default=1", "default=2", ["model"]),
        (NETWORK_FILE, "hidden layers", "layers", []),
        (NETWORK_FILE, "class Gated", "UNUSED = 1\nclass Gated", []),
        (ENCODER_FILE, ".sqrt()", "", ["features", "model"]),
        (ENCODER_FILE, "LEVELS = 4", "LEVELS = 3", ["features", "model"]),
        (DATASET_FILE, "What is this?", "What?", ["model"]),
    ],
)
def test_edit_changes_only_dependent_cache_keys(path, old, new, expected):
    write_example_project()
    assert find_keys_changed_by_edit(path, old, new) == expected


@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("from {0} import squash", "squash"),
        ("import {0}", "{0}.squash"),
        ("from {0} import Squash", "Squash()"),
        ("from {0} import SQUASHES", "SQUASHES['soft']"),
        ("def call(x):\n    import {0}\n    return {0}.squash(x)", "call"),
    ],
)
def test_hash_class_covers_imported_user_code(statement, expression, tmp_path, monkeypatch):
    copy_examples()
    module = f"helpers_{abs(hash(statement))}"
    Path(f"{module}.py").write_text(HELPER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    replace_in_file(NETWORK_FILE, "import vqaflow", f"import vqaflow\n{statement.format(module)}")
    replace_in_file(NETWORK_FILE, "words.last()", f"{expression.format(module)}(words.last())")
    before = hash_example_network()
    replace_in_file(f"{module}.py", "GAIN = 2", "GAIN = 30")
    # Make both files execute again, as they would in a new process.
    sys.modules.pop(module, None)
    replace_in_file(NETWORK_FILE, "import vqaflow", "import vqaflow ")
    assert hash_example_network() != before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "def f(x): return (1, 2), (3, 4), x, (1, 2)",
            "def f(x): return (1, 2), (3, 4), x, (3, 4)",
        ),
        ("A, B = [1], [2]\nC = A\ndef f(x): A, B, C", "A, B = [1], [2]\nC = B\ndef f(x): A, B, C"),
        ("from torch import relu as f", "from torch import tanh as f"),
        ("f = torch.nn.Dropout(0.1)", "f = torch.nn.Dropout(0.2)"),
        ("from numpy import sin as f", "from numpy import cos as f"),
        ("f = torch.tensor([1.0])", "f = torch.tensor([2.0])"),
        ("def f(x, gain=1): pass", "def f(x, gain=2): pass"),
        ("f = lambda x: sum(y for y in x)", "f = lambda x: sum(-y for y in x)"),
        (
            "import functools\n@functools.cache\ndef f(x): return 1",
            "import functools\n@functools.cache\ndef f(x): return 2",
        ),
        ("f = 1\nGated.extra = 1", "f = 1\nGated.extra = 2"),
        ("f = 1\nGated.Settings.GAIN = 1", "f = 1\nGated.Settings.GAIN = 2"),
    ],
)
def test_hash_class_detects_edit_and_ignores_line_numbers(before, after):
    source = (EXAMPLES_DIRECTORY / NETWORK_FILE).read_text()
    source = source.replace("words.last()", "f(words.last())")
    path = Path(NETWORK_FILE).absolute()

    def hash_with_suffix(suffix):
        path.write_text(source + suffix)
        clear_component_cache()
        return NETWORKS.hash_code(f"{path}:Gated")

    assert hash_with_suffix(before) == hash_with_suffix(f"# moved down\n{before}")
    assert hash_with_suffix(before) != hash_with_suffix(after)


def test_cache_keys_ignore_file_location():
    write_example_project()
    shutil.copy(NETWORK_FILE, "moved.py")
    expected = compute_cache_keys()
    assert compute_cache_keys(model="moved.py:Gated") == expected
    assert compute_cache_keys(model="gated_network:Gated") == expected
    sys.modules.pop("gated_network")


def test_cache_keys_ignore_settings_of_other_networks(caplog):
    write_example_project()
    qbn_keys = compute_cache_keys(model="qbn", region_scaling="none")
    assert compute_cache_keys(model="qbn", region_scaling="none", interaction="concat") == qbn_keys
    assert "--interaction is ignored: it is a setting of mlin" in caplog.text
    mlin_keys = compute_cache_keys(model="mlin")
    assert compute_cache_keys(model="mlin", interaction="concat") != mlin_keys


def test_encoder_version_replaces_code_hash_in_cache_keys():
    write_example_project()
    replace_in_file(ENCODER_FILE, "feature_width =", "version = 1\n        feature_width =")
    assert find_keys_changed_by_edit(ENCODER_FILE, ".sqrt()", "") == []
    changed_keys = find_keys_changed_by_edit(ENCODER_FILE, "version = 1", "version = 2")
    assert changed_keys == ["features", "model"]
