"""The `luigi` command as users run it: from any directory, with no luigid and no config."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from luigi.cmdline_parser import CmdlineParser

from tests.support.fork_server import start_forked_process
from tests.support.running import (
    FAST_FLAGS,
    WEIGHTLESS_FLAGS,
    get_artifact_mtimes,
    make_luigi_command,
    run_luigi,
)
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.fields import FIELDS


def test_full_pipeline_runs_without_config_then_from_the_cache():
    first = run_luigi("FullPipeline", max_images=8, epochs=1)
    assert first.returncode == 0, first.stderr
    assert all(rate in first.stderr for rate in ("image/s", "question/s", "step"))
    metrics = json.loads(Path("work/runs/latest/metrics.json").read_text())
    assert f"{metrics['overall']:.2f}" in first.stdout
    assert "work/runs/latest" in first.stdout

    before = get_artifact_mtimes()
    command = [
        sys.executable,
        "-X",
        "importtime",
        *make_luigi_command("FullPipeline", max_images=8, epochs=1),
    ]
    second = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (second.stdout, get_artifact_mtimes()) == (first.stdout, before)
    assert "torch" not in second.stderr


def test_failed_stage_exits_nonzero_without_a_traceback(toy):
    (toy / "v2_mscoco_train2014_annotations.json").write_text('{"annotations": [')
    result = run_luigi("TokenizeQuestions", **FAST_FLAGS, data_dir=toy)
    assert result.returncode == 1
    assert "error: " in result.stderr
    assert "train2014_annotations.json" in result.stderr
    assert "Traceback" not in result.stderr


def test_unknown_model_is_rejected_before_any_work():
    result = run_luigi("FullPipeline", model="qbm")
    assert result.returncode != 0
    assert result.stderr == (
        "error: --model qbm: choose from mlin, mlin-bert, qbn, mcan, butd, mfh, ban, dfaf, "
        "dfaf-bert, zero-shot, or name your own as FILE.py:Class or module:Class.\n"
    )
    assert not Path("work").exists()


@pytest.mark.parametrize(
    ("arguments", "choice"),
    [(["FulPipeline"], "FullPipeline"), (["Predict", "--modle", "x"], "--model")],
)
def test_unknown_task_or_flag_is_rejected_with_the_choices(arguments, choice):
    result = run_luigi(*arguments)
    assert result.returncode != 0
    assert choice in result.stderr
    assert "Traceback" not in result.stderr


def test_help_lists_the_tasks_and_valid_examples():
    Path("mine.py").write_text("import vqaflow\nclass Mine(vqaflow.VqaModel): pass")
    shutil.copy(Path(__file__).parents[1] / "data/format-1/mlin.h5", "model.h5")
    help_text = run_luigi("--help").stdout
    assert all(
        f"\n  {stage} " in help_text for stage in ("DownloadImages", "Report", "FullPipeline")
    )
    examples = [line.split()[1:] for line in help_text.splitlines() if line.startswith("  luigi ")]
    assert examples
    for arguments in examples:
        flags = vars(CmdlineParser(arguments).known_args)
        assert resolve_settings({name: flags[name] for name in FIELDS})


def test_task_scoped_flag_is_rejected():
    result = run_luigi("FullPipeline", "--TrainModel-epochs", "1", max_images=5)
    assert result.returncode != 0
    assert "use --epochs" in result.stderr


def test_setting_flags_do_not_collide_with_luigi_flags():
    arguments = make_luigi_command("Ablation", **dict.fromkeys(FIELDS, "x"))[1:]
    parsed = CmdlineParser(arguments).known_args
    assert {getattr(parsed, name) for name in FIELDS} == {"x"}


def test_concurrent_commands_write_each_artifact_once(toy):
    command = make_luigi_command("FullPipeline", "--workers", "2", **WEIGHTLESS_FLAGS, data_dir=toy)
    with (
        start_forked_process(command, "first.log", "first.out") as first,
        start_forked_process(command, "second.log", "second.out") as second,
    ):
        exit_codes = [first.wait(300), second.wait(300)]
    outputs = [path.read_text() for path in Path().glob("*.out")]
    logs = [path.read_text() for path in Path().glob("*.log")]
    assert exit_codes == [0, 0], logs
    assert outputs[0] == outputs[1]
    assert "".join(logs).count(" wrote ") == len(get_artifact_mtimes())


@pytest.mark.parametrize(
    ("config", "argv", "expected"),
    [
        ("", [], "True WARNING 1"),
        ("[core]\nlog_level = INFO\n[retcode]\ntask_failed = 7", [], "True INFO 7"),
        ("[core]\nscheduler_host = localhost", [], "False WARNING 1"),
        ("", ["--scheduler-port=8082"], "False WARNING 1"),
    ],
)
def test_user_luigi_config_overrides_the_defaults(config, argv, expected):
    Path("luigi.cfg").write_text(config)
    program = (
        "import sys; sys.argv[0] = 'luigi';"
        "import tasks, luigi.retcodes as r, luigi.interface as i;"
        "print(i.core().local_scheduler, i.core().log_level, r.retcode().task_failed)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program, *argv], text=True).strip()
        == expected
    )
