"""Several processes on one job: under luigid, under torchrun, and from Docker's entry point."""

import json
import os
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import requests

from tests.support.fork_server import patch_distributed_launch, start_forked_process
from tests.support.processes import (
    BIN_DIRECTORY,
    find_free_port,
    run_luigid,
    wait_until,
)
from tests.support.running import FAST_FLAGS, WEIGHTLESS_FLAGS, make_luigi_command, run_stage
from tests.support.toy_vqa import write_toy_vqa
from tests.support.training import read_curves
from vqaflow.pipeline.io.locks import is_locked

ENTRY_POINT = Path(__file__).parents[2] / "docker" / "entrypoint.sh"


def read_training_features():
    with h5py.File(next(Path("work/features").glob("*train*.h5"))) as file:
        return {name: dataset[:] for name, dataset in file.items()}


def count_claimed_shards():
    lock_paths = Path("work/features").glob("*train*.partial/.shard-*.lock")
    return sum(is_locked(path.with_name(path.stem.removeprefix("."))) for path in lock_paths)


def count_running_workers(scheduler_url):
    query = json.dumps({"status": "RUNNING"})
    tasks = requests.get(f"{scheduler_url}/api/task_list?data={query}").json()["response"]
    return len({task["worker_running"] for task in tasks.values()})


def test_luigid_workers_split_shards_and_survivor_finishes_extraction():
    flags = FAST_FLAGS | {
        "detector": f"{Path(__file__).parents[1]}/support/blocking_encoder.py:Blocking",
        "data_dir": write_toy_vqa(Path("toy"), counts=(48, 1, 1)),
    }
    run_stage("ExtractFeatures", **flags)
    expected = read_training_features()
    next(Path("work/features").glob("*train*.h5")).unlink()
    Path("blocked").touch()
    with run_luigid() as url:
        command = make_luigi_command("ExtractFeatures", **flags, scheduler_url=url)
        with start_forked_process(command, "first.txt") as first_worker:
            # While stopped, the first worker keeps the file's lock and its shards.
            wait_until(count_claimed_shards, first_worker)
            first_worker.send_signal(signal.SIGSTOP)
            initial_count = count_claimed_shards()

            def are_both_extracting():
                return count_claimed_shards() > initial_count and count_running_workers(url) == 2

            with start_forked_process(command, "second.txt") as second_worker:
                wait_until(are_both_extracting, second_worker)
                first_worker.kill()
                Path("blocked").unlink()
                assert second_worker.wait(180) == 0, Path("second.txt").read_text()
    actual = read_training_features()
    np.testing.assert_array_equal(actual["image_hashes"], expected["image_hashes"])
    np.testing.assert_array_equal(actual["features"], expected["features"])
    assert not list(Path("work/features").glob("*.partial"))


def test_pipeline_under_torchrun_matches_single_process_training(toy, monkeypatch):
    flags = WEIGHTLESS_FLAGS | {
        "data_dir": toy,
        "dropout": 0,
        "epochs": 4,
        "batch_size": 4,
        "precision": "fp32",
    }
    torchrun = [
        BIN_DIRECTORY / "torchrun",
        "--nproc-per-node",
        "2",
        "--master-port",
        str(find_free_port()),
    ]
    command = [*torchrun, "--no-python", *make_luigi_command("FullPipeline", **flags)]
    with start_forked_process(command) as process:
        assert process.wait(240) == 0, Path("log.txt").read_text()
    assert Path("log.txt").read_text().count("overall") == 1
    # The reference extracts with --processes 2, so that both launchers are compared.
    patch_distributed_launch(monkeypatch)
    run_stage("ExtractFeatures", **flags, work_dir="reference", processes=2)
    run_stage(**flags, work_dir="reference")
    expected = read_curves("reference/runs/latest")["loss"]
    np.testing.assert_allclose(read_curves("work/runs/latest")["loss"], expected, rtol=1e-3)


def run_entry_point(*arguments, **variables):
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"} | variables
    command = [ENTRY_POINT, *arguments]
    return subprocess.run(command, env=environment, cwd="volume", capture_output=True, text=True)


def test_docker_entry_point_runs_stage_on_luigid_or_any_command(toy):
    Path("volume").mkdir()
    with run_luigid() as url:
        arguments = ["DownloadQuestions", "--dataset", "vqa2", "--data-dir", toy]
        result = run_entry_point(*arguments, LUIGID_URL=url)
        assert result.returncode == 0, result.stderr
        assert "DownloadQuestions" in requests.get(f"{url}/api/graph").text
    assert len(list(Path("volume/questions").glob("*.h5"))) == 2
    assert run_entry_point("vqaflow", "--version").stdout.strip()
    result = run_entry_point("--model", "two words")
    assert result.returncode != 0
    assert "--model two words: choose from" in result.stderr
