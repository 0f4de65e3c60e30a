import os
import sys
from pathlib import Path

import pytest
from luigi.cmdline_parser import CmdlineParser

import tasks
from vqaflow.pipeline.cli import SIGPIPE_EXIT_CODE, main
from vqaflow.pipeline.graph.luigi import command_line


@pytest.mark.parametrize(
    ("arguments", "flag", "nearest"),
    [
        (["train", "--epohcs", "3"], "--epohcs", "--epochs"),
        (["train", "--batch_size=3"], "--batch_size", "--batch-size"),
        (["status", "extra", "--workdir", "work"], "--workdir", "--work-dir"),
        (["extract", "photos", "--out", "a.h5", "--regoins", "3"], "--regoins", "--regions"),
    ],
)
def test_main_names_nearest_flag(arguments, flag, nearest, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    expected = f"error: unrecognized arguments: {flag}. Did you mean {nearest}?\n"
    assert capsys.readouterr().err == expected


def test_luigi_parser_names_nearest_flag(monkeypatch, capsys):
    monkeypatch.setattr(CmdlineParser, "_build_parser", vars(CmdlineParser)["_build_parser"])
    command_line._patch_parser()
    with pytest.raises(SystemExit, match="2"):
        CmdlineParser([tasks.FullPipeline.__name__, "--epohcs", "3"])
    expected = "error: unrecognized arguments: --epohcs. Did you mean --epochs?\n"
    assert capsys.readouterr().err == expected


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("/env/bin/luigi", True),
        ("/env/lib/luigi/__main__.py", True),
        ("/home/luigi/train.py", False),
        ("/home/luigi/project/__main__.py", False),
    ],
)
def test_is_luigi_command_ignores_directory_name(program, expected, monkeypatch):
    monkeypatch.setattr(sys, "argv", [program])
    assert command_line._is_luigi_command() is expected


def test_main_is_silent_on_closed_pipe(capsys, monkeypatch):
    Path("work").mkdir()
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        with pytest.raises(SystemExit, match=str(SIGPIPE_EXIT_CODE)):
            main(["status"])
    assert capsys.readouterr().err == ""
