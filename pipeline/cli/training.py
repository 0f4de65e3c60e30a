"""The command that runs the whole pipeline without Luigi."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo

from vqaflow.pipeline.cli.parsing import add_command, make_custom_flag_parser
from vqaflow.pipeline.distributed import DistributedContext
from vqaflow.pipeline.graph.flags import find_custom_fields, is_switch
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.settings.components import REGISTRIES
from vqaflow.pipeline.settings.fields import FIELDS, format_help
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.stages.report import list_pipeline_goals
from vqaflow.pipeline.workspace.summary import publish_and_print_results


def run_train(arguments: Namespace) -> None:
    """Run every stage that is not up to date, as FullPipeline does, without Luigi.

    vqaflow train
    vqaflow train --dataset custom --data-dir photos/
    vqaflow train --dataset vqa2 --model mlin,qbn --config run.toml
    """
    plans = make_plans(resolve_settings(parse_training_flags(arguments), arguments.config))
    with run_stages(list_pipeline_goals(plans), force=arguments.force):
        if DistributedContext.from_environment().is_main:
            publish_and_print_results(plans)


def add_commands(commands: Any) -> None:
    """Add `train` to the subparsers `commands`."""
    parser = add_command(commands, run_train)
    parser.add_argument("--force", action="store_true", help="rerun every stage")
    add_training_flags(parser, FIELDS)


def add_training_flags(parser: ArgumentParser, fields: Mapping[str, FieldInfo]) -> None:
    """Add --config and a flag for each of `fields`, and accept the flags of custom components."""
    parser.allow_abbrev = False  # a custom component's flag may be a prefix of a built-in one
    parser.add_argument("--config", help="a TOML file of settings; flags override it")
    _add_flags(parser, fields)
    parser.set_defaults(custom_flags=[])


def parse_training_flags(arguments: Namespace) -> dict[str, Any]:
    """Return the value of every setting's flag, which is None if it was not given."""
    flags = {name: getattr(arguments, name, None) for name in FIELDS}
    return flags | _parse_custom_flags(arguments)


def _parse_custom_flags(arguments: Namespace) -> dict[str, Any]:
    """Parse the flags of custom components, which are known only once those are imported."""
    values = {name: getattr(arguments, name, None) for name in (*REGISTRIES, "config")}
    component_flags = [f"{format_flag(name)}={value}" for name, value in values.items() if value]
    parser = make_custom_flag_parser(arguments)
    _add_flags(parser, find_custom_fields(component_flags))
    return vars(parser.parse_args(arguments.custom_flags))


def _add_flags(parser: ArgumentParser, fields: Mapping[str, FieldInfo]) -> None:
    for name, field in fields.items():
        options: dict[str, Any] = {"metavar": "X"}
        if is_switch(field):
            options = {"nargs": "?", "const": "true", "metavar": "true|false"}
        parser.add_argument(format_flag(name), help=format_help(name, field), **options)
