from functools import cache

import pytest

from tests.support.example_components import EXAMPLES_DIRECTORY
from tests.support.networks import make_model_settings
from vqaflow.pipeline.cache import module_hash
from vqaflow.pipeline.settings.components import NETWORKS
from vqaflow.pipeline.settings.registry import clear_component_cache
from vqaflow.pipeline.settings.serialization import hash_network_code


@pytest.fixture
def simulate_edit(monkeypatch):
    """A function that changes the source that is hashed for a module of `vqaflow.models`."""
    read_snapshot = module_hash._read_snapshot

    def replace_source(module, old, new):
        edited_module = f"vqaflow.models.{module}"
        assert old.encode() in read_snapshot(edited_module)

        @cache
        def read_edited(name):
            source = read_snapshot(name)
            return source.replace(old.encode(), new.encode()) if name == edited_module else source

        monkeypatch.setattr(module_hash, "_read_snapshot", read_edited)
        module_hash.hash_module.cache_clear()
        clear_component_cache()

    yield replace_source
    module_hash.hash_module.cache_clear()


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("mlin", "MUTAN_RANK = 5", "MUTAN_RANK = 6", {"mlin"}),
        ("mlin", "# eq. 4-6", "# the pairs", set()),
        ("config.mlin", "le=64", "le=32", {"mlin"}),
        ("config.qbn", "default=False", "default=True", {"qbn"}),
        ("config.base", "width >= 256", "width >= 512", {"mlin", "qbn"}),
        ("layers", "Apply training-mode dropout.", "Drop values.", set()),
        ("layers", "nn.ReLU()", "nn.GELU()", {"mlin", "qbn"}),
        ("questions.gru", "nn.GRU", "nn.RNN", set()),
    ],
)
def test_built_in_hash_covers_only_imported_code(module, old, new, expected, simulate_edit):
    hashes = {name: NETWORKS.hash_code(name) for name in ("mlin", "qbn")}
    simulate_edit(module, old, new)
    assert {name for name in hashes if NETWORKS.hash_code(name) != hashes[name]} == expected


def test_base_class_edit_changes_model_key_but_not_custom_class_hash(simulate_edit):
    settings = make_model_settings(f"{EXAMPLES_DIRECTORY}/gated_network.py:Gated")
    before = hash_network_code(settings)
    simulate_edit("base", "4 * torch.cat", "2 * torch.cat")
    after = hash_network_code(settings)
    assert after["model"] == before["model"]
    assert after != before
