import shlex

import pytest

from vqaflow.pipeline.cli import main, make_parser

COMMANDS = "train ask predict serve extract export score compare status clean doctor".split()


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    examples = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
    assert examples
    for line in examples:
        arguments = make_parser().parse_args(shlex.split(line, comments=True)[1:])
        assert arguments.run.__name__.removeprefix("run_") == command
