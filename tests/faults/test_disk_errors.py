"""Full disks, slow disks, file systems without locks, and truncated files."""

import errno
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import luigi
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tasks
from tests.support.processes import start_process, wait_until
from tests.support.running import (
    FAST_FLAGS,
    WEIGHTLESS_FLAGS,
    make_luigi_command,
    read_results,
    run_stage,
)
from tests.support.training import QUESTIONS, run_training
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.store import FeatureStore
from vqaflow.pipeline.io.locks import try_lock

FAILING_FLOCK_SOURCE = """
#include <errno.h>
int flock(int file, int operation) { errno = %d; return -1; }
"""
# File size limits in bytes, each of which makes a write of that stage fail.
SIZE_LIMITS_BY_STAGE = {
    "DownloadQuestions": [100, 5000],
    "DownloadImages": [3000],
    "ExtractFeatures": [3000, 40_000],
    "TokenizeQuestions": [5000],
    "TrainModel": [50, 200_000],
    "Predict": [3000],
    "ScoreModel": [3000],
    "Report": [9000],
}


@contextmanager
def set_file_size_limit(max_bytes):
    """Make the kernel fail every write past `max_bytes`, as on a full disk."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def test_every_stage_reports_write_error_and_recovers(toy, tiny_detr, capsys):
    flags = FAST_FLAGS | {"data_dir": toy, "detector_weights": tiny_detr}
    flags |= {"epochs": 3, "checkpoint_seconds": 0}
    run_stage(**flags, work_dir="reference")
    for stage, size_limits in SIZE_LIMITS_BY_STAGE.items():
        for max_bytes in size_limits:
            capsys.readouterr()
            task = getattr(tasks, stage)(**flags)
            with set_file_size_limit(max_bytes):
                assert not luigi.build([task]), (stage, max_bytes)
            log = capsys.readouterr().err
            assert "error: Cannot write" in log, (stage, max_bytes)
            assert "Traceback" not in log
        run_stage(stage, **flags)
    assert read_results() == read_results("reference")


def test_training_requires_disk_space_for_checkpoints(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(PipelineError, match=r"Training needs [\d.]+[kM]B .* 1\.00kB is free"):
        run_training()


def test_pipeline_rebuilds_truncated_and_empty_files(toy):
    run_stage(**WEIGHTLESS_FLAGS, data_dir=toy)
    expected = read_results()
    artifacts = list(Path("work").glob("*/*.h5"))
    for index, path in enumerate([*artifacts, *Path("work").glob("runs/*-*/*")]):
        os.truncate(path, path.stat().st_size // 2 if index % 2 else 0)
    assert run_stage(**WEIGHTLESS_FLAGS, data_dir=toy) == {path.parent.name for path in artifacts}
    assert read_results() == expected


def test_training_reports_slow_reads_as_data_wait_time(monkeypatch, capsys):
    delay_seconds = 0.4
    read = FeatureStore.read_stored

    def read_slowly(*args, **kwargs):
        time.sleep(delay_seconds)
        return read(*args, **kwargs)

    monkeypatch.setattr(FeatureStore, "read_stored", read_slowly)
    run_training()
    # The last point spans one epoch, whose first read no training step can overlap.
    events = EventAccumulator("run/logs").Reload()
    wait_fraction = events.Scalars("train/share_waiting_for_data")[-1].value
    questions_per_second = events.Scalars("train/questions_per_second")[-1].value
    epoch_seconds = len(QUESTIONS.questions) / questions_per_second
    assert wait_fraction * epoch_seconds >= 0.9 * delay_seconds
    assert wait_fraction <= 1
    assert re.search(r"waited for data [1-9]", capsys.readouterr().err)


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def test_pipeline_resumes_after_kill_without_flock(toy, error_code):
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", "failing_flock.so"]
    subprocess.run(compiler, input=FAILING_FLOCK_SOURCE % error_code, text=True, check=True)
    environment = os.environ | {"LD_PRELOAD": str(Path("failing_flock.so").absolute())}
    probe = "import h5py; h5py.File('locked.h5', 'w', locking=True)"
    assert subprocess.run([sys.executable, "-c", probe], env=environment).returncode != 0

    command = make_luigi_command("FullPipeline", **WEIGHTLESS_FLAGS, data_dir=toy)
    with start_process(command, env=environment) as process:  # killed when the block exits
        wait_until(lambda: any(Path("work").glob("features/*.partial")), process)
    with start_process(command, env=environment) as process:
        assert process.wait(120) == 0, Path("log.txt").read_text()


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize(
    ("error_code", "suffix"), [(errno.ENOSYS, "lock"), (errno.ENOLCK, "lock.held")]
)
def test_try_lock_reclaims_empty_lock_file(error_code, suffix, monkeypatch):
    """A process that is killed before it writes its id leaves an empty lock file."""

    def raise_os_error(*_):
        raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr("fcntl.flock", raise_os_error)
    Path(f".model.h5.{suffix}").touch()
    lock = try_lock(Path("model.h5"))
    assert lock
    assert try_lock(Path("model.h5")) is None
    lock.release()
