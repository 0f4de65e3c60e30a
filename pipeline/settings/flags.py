"""The mapping between settings fields and command-line flags."""

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def get_flag_fields(settings_class: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return the fields of `settings_class` that are flags: those without `exclude=True`."""
    return {name: field for name, field in settings_class.model_fields.items() if not field.exclude}


def format_flag(name: str) -> str:
    """Return the flag of the setting `name`, such as `--batch-size` for `batch_size`."""
    return f"--{name.replace('_', '-')}"
