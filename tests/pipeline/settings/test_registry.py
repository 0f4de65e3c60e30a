import pytest

from tests.support.example_components import (
    ENCODER_FILE,
    EXAMPLE_FLAGS,
    NETWORK_FILE,
    copy_examples,
    replace_in_file,
)
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.components import NETWORKS, QUESTION_ENCODERS, REGISTRIES


@pytest.mark.parametrize("registry", REGISTRIES.values(), ids=list(REGISTRIES))
def test_get_settings_class_returns_settings_of_built_in_class(registry):
    for name in registry.built_in.keys() - {"bottom-up"}:  # detectron2 may be missing
        assert registry.get_settings_class(name) is registry.load(name).Settings


@pytest.mark.parametrize("registry", [NETWORKS, QUESTION_ENCODERS], ids=lambda item: item.setting)
def test_built_in_settings_default_to_registered_name(registry):
    for name in registry.built_in:
        assert registry.get_settings_class(name).model_fields[registry.setting].default == name


@pytest.mark.parametrize(
    ("edit", "flags", "message"),
    [
        (None, {"model": "none.py:Gated"}, "no such file"),
        (None, {"model": f"{NETWORK_FILE}:Other"}, "has no Other"),
        (None, {"model": f"{ENCODER_FILE}:Colours"}, "subclass of vqaflow.VqaModel"),
        (None, {"gate_layers": -1}, "--gate-layers -1"),
        (None, {"gate_layer": 1}, "Did you mean gate_layers"),
        (None, {"model": "qbn"}, "no 2x2 grids"),
        (("import torch", "import torhc"), {}, "line 6(.|\n)*torhc"),
        (("gate_layers: int", "epochs: int"), {}, "epochs, which vqaflow reserves"),
    ],
    ids=str,
)
def test_invalid_custom_component_error_states_cause(edit, flags, message):
    copy_examples()
    if edit:
        replace_in_file(NETWORK_FILE, *edit)
    with pytest.raises(PipelineError, match=message):
        resolve_settings(EXAMPLE_FLAGS | flags)
