"""Reads an ablation table, and expands its rows into settings for each seed."""

from collections.abc import Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.resolve import check_unused_flags, resolve_variant
from vqaflow.pipeline.settings.registry import clear_component_cache
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.settings.tables import SettingsTable, filter_provided, read_toml

BUILT_IN_TABLES = {path.stem: path for path in sorted(Path(__file__).parent.glob("tables/*.toml"))}


class AblationTable(BaseModel, extra="forbid"):
    """The sections of an ablation's TOML file."""

    base: dict[str, Any] = {}  # settings of every row
    rows: dict[str, dict[str, Any]] = {}  # each row's settings, by row name
    grid: dict[str, list[Any]] = {}  # every combination of these values is a row too
    paper: dict[str, float] = {}  # published accuracy on VQA v2 val, by row name


class Variant(NamedTuple):
    """One row of an ablation table."""

    name: str
    runs: list[Settings]  # one for each seed
    paper: float | None  # its published accuracy


def read_table(name: str) -> AblationTable:
    """Read a built-in table by its name, or a custom one by its path."""
    path = BUILT_IN_TABLES.get(name, Path(name))
    if not path.is_file():
        raise PipelineError(
            f"--table {name} is neither a file nor one of {', '.join(BUILT_IN_TABLES)}."
        )
    try:
        return AblationTable.model_validate(read_toml(path))
    except ValidationError as error:
        details = error.errors()[0]
        raise PipelineError(
            f"{path}: {'.'.join(map(str, details['loc']))}: {details['msg']}. "
            f"An ablation table has the sections {', '.join(AblationTable.model_fields)}."
        ) from None


def expand_table(
    table: AblationTable,
    flags: SettingsTable,
    config: str | None,
    seeds: int,
    row_names: Sequence[str] = (),
) -> list[Variant]:
    """Resolve the settings of each row. Flags override the table's base, and rows override flags.

    Args:
        table: The ablation table.
        flags: The command's settings by name.
        config: The path of a TOML file of settings.
        seeds: The number of runs of each row, with consecutive seeds.
        row_names: The rows to expand; by default, all.
    """
    rows = table.rows | _expand_grid(table.grid)
    if not rows:
        raise PipelineError("The file of --table has neither [rows] nor a [grid]. Add one.")
    for name in row_names:
        if name not in rows:
            raise PipelineError(f"--rows {name}: choose from {', '.join(rows)}")
    if seeds < 1:
        raise PipelineError(f"--seeds {seeds}: expected 1 or more.")
    clear_component_cache()
    variants = []
    for name in row_names or rows:
        row_flags = table.base | filter_provided(flags) | rows[name]
        settings, *other_models = resolve_variant(row_flags, config, table.model_dump())
        if other_models:
            raise PipelineError(
                f"The ablation row {name} names several models. List them under [grid]."
            )
        runs = [_replace_seed(settings, settings.training.seed + index) for index in range(seeds)]
        variants.append(Variant(name, runs, table.paper.get(name)))
    check_unused_flags(flags, (variant.runs[0] for variant in variants))
    return variants


def group_plans(variants: Sequence[Variant], plans: Sequence[Plan]) -> list[list[Plan]]:
    """Split `plans`, which follow the runs of all `variants` in order, into one list for each."""
    remaining = iter(plans)
    return [list(islice(remaining, len(variant.runs))) for variant in variants]


def _expand_grid(grid: Mapping[str, list[Any]]) -> dict[str, dict[str, Any]]:
    rows = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return {" ".join(f"{name}={value}" for name, value in row.items()): row for row in rows if row}


def _replace_seed(settings: Settings, seed: int) -> Settings:
    training = settings.training.model_copy(update={"seed": seed})
    return settings.model_copy(update={"training": training})
