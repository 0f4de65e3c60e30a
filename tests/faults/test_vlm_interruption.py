"""A VLM outputs file survives SIGKILL."""

import signal
import subprocess
import sys
from pathlib import Path

from tests.support.tiny_vlm import make_vlm_job
from vqaflow.pipeline.features.vlm_layout import get_partial_file
from vqaflow.pipeline.features.vlm_worker import SHARD_SIZE

IMAGE_COUNT = SHARD_SIZE + 3
# Dies in the second shard, after its first dataset has reached the file.
KILLED_SCRIPT = f"""
import os, signal, sys
from pathlib import Path
from tests.support.tiny_vlm import make_vlm_job
from vqaflow.pipeline.io.partial_file import PartialFileWriter

write_dataset = PartialFileWriter._write_dataset
def write_and_kill(self, file, name, values):
    write_dataset(self, file, name, values)
    if {SHARD_SIZE} in values:
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
PartialFileWriter._write_dataset = write_and_kill
directory = Path(sys.argv[1])
make_vlm_job(directory, {IMAGE_COUNT}).write(directory / "killed" / "outputs.h5")
"""


def test_killed_and_resumed_vlm_job_gives_identical_bytes(tmp_path):
    paths = [tmp_path / name / "outputs.h5" for name in ("uninterrupted", "killed")]
    for path in paths:
        path.parent.mkdir()
    job = make_vlm_job(tmp_path, IMAGE_COUNT)
    job.write(paths[0])
    command = [sys.executable, "-c", KILLED_SCRIPT, tmp_path]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert len(get_partial_file(paths[1]).find_pending()) == 3
    job.write(paths[1])
    assert paths[1].read_bytes() == paths[0].read_bytes()
