"""`vqaflow train`, which is FullPipeline without Luigi."""

import json
from pathlib import Path

import pytest

from tests.support.running import (
    WEIGHTLESS_FLAGS,
    get_artifact_mtimes,
    make_luigi_command,
    run_stage,
)
from vqaflow.pipeline.cli import main

GATED = f"{Path(__file__).parents[2]}/examples/gated_network.py:Gated"


def run_train(*arguments, **flags):
    main(["train", *make_luigi_command("FullPipeline", *arguments, **flags)[4:]])


def test_train_runs_several_models_with_custom_flags_and_uses_the_luigi_cache(toy, capsys):
    flags = WEIGHTLESS_FLAGS | {"data_dir": toy, "model": f"mlin,{GATED}", "gate_layers": 2}
    run_train("--box-positions", **flags)
    output = capsys.readouterr().out
    settings = json.loads(Path("work/runs/latest/settings.json").read_text())
    assert (settings["model"]["gate_layers"], settings["model"]["box_positions"]) == (2, True)
    assert Path("work/runs/latest/report.html").exists()

    assert run_stage(**flags) == set()
    assert capsys.readouterr().out == output

    mtimes = get_artifact_mtimes()
    run_train("--force", **flags)
    assert all(mtime > mtimes[path] for path, mtime in get_artifact_mtimes().items())


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["--epochs", "0"], 1, "error: --epochs 0"),
        (["--gate-layers", "2"], 2, "unrecognized arguments: --gate-layers"),
    ],
)
def test_train_rejects_invalid_flags_before_any_work(arguments, exit_code, message, capsys):
    with pytest.raises(SystemExit, match=str(exit_code)):
        run_train(*arguments)
    assert message in capsys.readouterr().err
    assert not Path("work").exists()
