import os
import threading
from pathlib import Path

import pytest

from tests.support.processes import wait_until
from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.labeling.worker import Worker, WorkerExitedError


def get_niceness(_):
    return os.nice(0)


def block_at_one_quarter(_):
    with make_progress_bar("Stalling", "step", total=4, initial=1):
        threading.Event().wait()


def test_worker_reports_results_errors_progress_and_exit():
    worker = Worker(Path("log.txt"), niceness=5)

    def kill_after_progress():
        try:
            wait_until(lambda: worker.progress)
        finally:
            worker.kill()

    killer = threading.Thread(target=kill_after_progress)
    killer.start()
    worker.create_object(Path.cwd)
    assert worker.call(get_niceness) == min(19, os.nice(0) + 5)
    with pytest.raises(PipelineError, match="Is a directory"):
        worker.call(Path.read_bytes)
    with pytest.raises(WorkerExitedError, match=r"code -9.*log\.txt"):
        worker.call(block_at_one_quarter)
    killer.join()
    assert worker.progress == ("Stalling", 0.25)
