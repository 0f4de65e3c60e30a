from pathlib import Path

from vqaflow.pipeline.settings.fields import FIELD_COMPONENTS, FIELDS, format_help
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.schema import CORE_FIELDS

SETTINGS_MANUAL = Path(__file__).parents[3] / "docs/settings.md"


def test_field_names_are_unique_across_registries():
    assert CORE_FIELDS.keys().isdisjoint(FIELD_COMPONENTS)
    for name, components in FIELD_COMPONENTS.items():
        assert len({registry for registry, _ in components}) == 1, name


def test_fields_are_in_manual():
    manual = SETTINGS_MANUAL.read_text()
    assert [name for name in FIELDS if f"`{format_flag(name)}`" not in manual] == []


def test_fields_have_descriptions():
    assert [name for name, field in FIELDS.items() if not field.description] == []


def test_format_help_lists_components_and_choices():
    text = format_help("gathering", FIELDS["gathering"])
    assert text.startswith("mlin, mlin-bert: ")
    assert text.endswith(": key-query, transpose")
