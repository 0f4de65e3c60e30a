"""Runs that receive real signals. Set VQAFLOW_KILLS=20 for the long version."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.fork_server import start_forked_process
from tests.support.processes import start_process, wait_until
from tests.support.running import (
    FAST_FLAGS,
    WEIGHTLESS_FLAGS,
    make_luigi_command,
    read_results,
    run_stage,
)
from tests.support.toy_vqa import write_checksums, write_toy_vqa, zip_toy_vqa

KILL_COUNT = int(os.environ.get("VQAFLOW_KILLS", 3))
CHECKPOINT_PATTERN = "models/*.partial/checkpoint.h5"
# For each stage: the glob of a file that it writes early, and about how many more seconds it runs.
KILL_POINTS = {
    "downloads/*/*.part": 0.01,
    "questions/*.partial": 0.01,
    "images/*.partial": 0.01,
    "features/*.partial/done": 1,
    "tokens/*.partial": 0.02,
    CHECKPOINT_PATTERN: 1,
    "predictions/*.partial": 0.05,
    "scores/*.partial": 0.01,
    "reports/*.partial": 0.3,
    "runs/*-*": 0.003,
}
LONG_STAGE_POINTS = [pattern for pattern, seconds in KILL_POINTS.items() if seconds >= 1]
# Training that checkpoints often, and lasts until the test interrupts it.
LONG_TRAINING_FLAGS = WEIGHTLESS_FLAGS | {"epochs": 5000, "checkpoint_seconds": 0.2}


def has_modified_file(work_dir, pattern, since=0):
    try:
        return any(path.stat().st_mtime > since for path in Path(work_dir).glob(pattern))
    except FileNotFoundError:  # The run renamed the file between glob and stat.
        return False


def has_checkpoint():
    return has_modified_file("work", CHECKPOINT_PATTERN)


def sample_kill_points(rng):
    """Return the points of extraction and training, and a random sample of all points."""
    candidates = sorted(KILL_POINTS) + LONG_STAGE_POINTS * 2
    sample_size = min(KILL_COUNT - len(LONG_STAGE_POINTS), len(candidates))
    return LONG_STAGE_POINTS + rng.sample(candidates, sample_size)


def run_until_kill_point(kill_points, flags, work_dir, rng):
    """Kill the run at the first point that it reaches. Return that point, or None if it ends."""
    if CHECKPOINT_PATTERN in kill_points:
        flags = flags | {"checkpoint_seconds": 0}  # A checkpoint takes as long as several steps.
    command = make_luigi_command("FullPipeline", **flags, work_dir=work_dir)
    start_time = time.time()
    with start_forked_process(command) as process:
        while process.poll() is None:
            for pattern in kill_points:
                if has_modified_file(work_dir, pattern, start_time):
                    time.sleep(rng.uniform(0, KILL_POINTS[pattern]))
                    process.kill()
                    return pattern
            time.sleep(0.002)
    assert process.returncode == 0, Path("log.txt").read_text()
    return None


def test_killed_and_resumed_run_equals_uninterrupted_run(tmp_path, tiny_detr, server):
    # Large enough for several feature shards and checkpoints.
    data_dir = write_toy_vqa(tmp_path / "dataset", (560, 12, 1))
    flags = FAST_FLAGS | {"detector_weights": tiny_detr, "image_size": 32, "seed": 7}
    flags |= {"epochs": 2, "batch_size": 96, "window": 200}
    run_stage(**flags, data_dir=data_dir, work_dir="reference")
    expected = read_results("reference")

    zip_toy_vqa(data_dir, server.root)
    flags |= {"mirror": server.url, "checksums": write_checksums(server.root)}
    rng = random.Random(KILL_COUNT)
    kills = []
    while len(kills) < KILL_COUNT:
        work_dir = f"work-{len(kills)}"
        pending_points = sample_kill_points(rng)
        while kill_point := run_until_kill_point(pending_points, flags, work_dir, rng):
            kills.append(kill_point)
            pending_points.remove(kill_point)
            if len(kills) == KILL_COUNT:
                pending_points.clear()
        assert read_results(work_dir) == expected, kills
    print(kills)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigint_keeps_checkpoint_and_prints_no_traceback(toy, workers):
    flags = LONG_TRAINING_FLAGS | {"data_dir": toy}
    run_stage("ExtractFeatures", **flags)
    with start_process(make_luigi_command("FullPipeline", **flags, workers=workers)) as process:
        wait_until(has_checkpoint, process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) in (130, -signal.SIGINT)
    log = Path("log.txt").read_text()
    assert "Traceback" not in log
    assert "Run the same command again" in log
    assert has_checkpoint()


@pytest.mark.parametrize("flag", ["workers", "processes"])
def test_killed_worker_fails_run_without_hanging(toy, flag):
    flags = LONG_TRAINING_FLAGS | {"data_dir": toy}
    run_stage("ExtractFeatures", **flags)
    with start_forked_process(make_luigi_command("TrainModel", **flags | {flag: 2})) as process:
        wait_until(has_checkpoint, process)
        kill_newest_child = ["pkill", "-KILL", "-n", "-P", str(process.pid)]
        subprocess.run(kill_newest_child, check=True)
        assert process.wait(60) == 1
    log = Path("log.txt").read_text()
    assert "Traceback" not in log
    assert "Run again to resume" in log


def test_forced_extraction_does_not_affect_running_training(toy):
    flags = WEIGHTLESS_FLAGS | {"data_dir": toy, "epochs": 15, "window": 2, "checkpoint_seconds": 0}
    run_stage("ExtractFeatures", **flags)
    with start_forked_process(make_luigi_command("FullPipeline", **flags)) as process:
        wait_until(has_checkpoint, process)
        process.send_signal(signal.SIGSTOP)
        assert run_stage("ExtractFeatures", **flags, force=True) == {"features"}
        process.send_signal(signal.SIGCONT)
        assert process.wait(120) == 0, Path("log.txt").read_text()
    concurrent_results = read_results()
    assert "models" in run_stage(**flags)  # The model is stale: it started on the old features.
    assert read_results() == concurrent_results


def test_workers_fork_before_torch_import_and_need_no_shared_memory(toy, tiny_detr):
    mount_small_shm = 'mount -t tmpfs -o size=256k tmpfs /dev/shm && exec "$@"'
    namespace_prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount_small_shm, "sh"]
    if not shutil.which("unshare") or subprocess.run([*namespace_prefix, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    program = (
        "import os, sys, luigi.cmdline;"
        "os.register_at_fork(before=lambda: print('forked', 'torch' in sys.modules, flush=True));"
        "luigi.cmdline.luigi_run()"
    )
    flags = FAST_FLAGS | {"data_dir": toy, "detector_weights": tiny_detr, "workers": 2}
    _, *arguments = make_luigi_command("TrainModel", **flags)
    with start_process([*namespace_prefix, sys.executable, "-c", program, *arguments]) as process:
        assert process.wait(240) == 0, Path("log.txt").read_text()
    assert set(re.findall(r"forked (\w+)", Path("log.txt").read_text())) == {"False"}
