"""The commands that inspect and clean a work directory, and check the installation."""

import json
import sys
from argparse import Namespace
from typing import Any

from vqaflow.pipeline.cli.parsing import add_command, add_settings, parse_runtime_settings
from vqaflow.pipeline.console import format_bytes, log
from vqaflow.pipeline.workspace.cleaning import DEFAULT_STATES, removable, remove
from vqaflow.pipeline.workspace.doctor import examine
from vqaflow.pipeline.workspace.inventory import list_item_kinds
from vqaflow.pipeline.workspace.status import describe_item, format_table, status


def run_status(arguments: Namespace) -> None:
    """Show what is cached, stale or partial, and the runs with their scores.

    vqaflow status
    vqaflow status --work-dir /scratch/vqa --json
    """
    work_dir = parse_runtime_settings(arguments).work_dir
    sections = status(work_dir)
    if arguments.json:
        print(json.dumps(sections, indent=2))
        return
    total_size = sum(row["bytes"] for rows in sections.values() for row in rows)
    tables = (format_table(rows) for rows in sections.values() if rows)
    print(*tables, f"vqaflow's files in {work_dir} take {format_bytes(total_size)}.", sep="\n\n")


def run_clean(arguments: Namespace) -> None:
    """List what can be removed from a work directory; with --yes, remove it.

    vqaflow clean                 # lists what is stale, damaged or partial
    vqaflow clean stale --yes     # removes stale files, and keeps what can resume
    vqaflow clean features --yes  # frees the most space; trained models stay valid
    vqaflow clean models --yes    # trained models are removed only by kind, by name or with --all
    """
    kinds = list_item_kinds() if arguments.all else arguments.kinds
    items = removable(parse_runtime_settings(arguments).work_dir, kinds)
    if not items:
        print("Nothing to remove.")
        return
    print(format_table([describe_item(item) for item in items]), end="\n\n")
    if not arguments.yes:
        size = format_bytes(sum(item.size for item in items))
        print(f"Nothing was removed. Add --yes to remove these items, which frees {size}.")
        return
    freed_bytes = kept_count = 0
    for item in items:
        item_size = item.size
        if remove(item):
            freed_bytes += item_size
        else:
            kept_count += 1
    if kept_count:
        log.warning("%d of these items are in use, and were kept", kept_count)
    print(f"Freed {format_bytes(freed_bytes)}.")


def run_doctor(arguments: Namespace) -> None:
    """Check the installation, the GPU and the free disk space, and say how to fix each problem.

    vqaflow doctor
    vqaflow doctor --work-dir /scratch/vqa
    """
    has_failed = False
    for finding in examine(parse_runtime_settings(arguments).work_dir):
        has_failed |= finding.level == "fault"
        print(f"{finding.level:6} {finding.subject:13} {finding.detail}")
        if finding.remedy:
            print(f"{'':20} {finding.remedy}")
    if has_failed:
        sys.exit(1)


def add_commands(commands: Any) -> None:
    """Add `status`, `clean` and `doctor` to the subparsers `commands`."""
    parser = add_command(commands, run_status)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings(parser, "work_dir")

    parser = add_command(commands, run_clean)
    choices = ", ".join([*DEFAULT_STATES, *list_item_kinds()])
    parser.add_argument(
        "kinds", nargs="*", metavar="WHAT", help=f"any of {choices}, or a name that status shows"
    )
    parser.add_argument("--all", action="store_true", help="everything that vqaflow wrote")
    parser.add_argument("--yes", action="store_true", help="remove what is listed")
    add_settings(parser, "work_dir")

    add_settings(add_command(commands, run_doctor), "work_dir")
