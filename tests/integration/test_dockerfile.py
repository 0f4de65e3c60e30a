"""The Dockerfile's Python statement and entry point, run against a wheel of its build context."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
DOCKERFILE = (REPOSITORY / "docker/Dockerfile").read_text().replace("\\\n", "")
FULL_STAGE = DOCKERFILE.rpartition("\nFROM ")[2]
# Without site, an editable install cannot supply a module that the wheel lacks.
PYTHON = [sys.executable, "-S", "-P"]
MOCK_CUDA_BUILD = """
import sys, torch
from unittest.mock import MagicMock
torch.version.cuda = "12.9"
triton = MagicMock(__file__="driver.py")
names = ["triton", "triton.language", "triton.backends.nvidia.driver"]
sys.modules.update(dict.fromkeys(names, triton))
"""


def find_instruction(pattern):
    [match] = re.findall(pattern, FULL_STAGE, re.MULTILINE)
    return match


def copy_build_context(context_directory):
    """Copy the paths that the ignore file admits, and keep symlinks as Docker does."""
    patterns = (REPOSITORY / "docker/Dockerfile.dockerignore").read_text().split()
    for name in [pattern[1:] for pattern in patterns if pattern.startswith("!")]:
        source, target = REPOSITORY / name, context_directory / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, target, symlinks=True, ignore=ignore)
        else:
            shutil.copy(source, target)


@pytest.fixture(scope="module")
def run_in_image(tmp_path_factory):
    """Return a function that runs a command with only the installed wheel providing vqaflow."""
    context_directory, site_directory, bin_directory = (
        tmp_path_factory.mktemp(name) for name in ("context", "site", "bin")
    )
    copy_build_context(context_directory)
    pip_flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    pip_command = [sys.executable, "-m", "pip", "install", *pip_flags, "--target", site_directory]
    subprocess.run([*pip_command, context_directory], check=True)

    source, target = find_instruction(r"^COPY --chmod=755 (\S+) (\S+)$")
    shutil.copy(context_directory / source, bin_directory / Path(target).name)
    for script in (site_directory / "bin/vqaflow", Path(sys.executable).with_name("luigi")):
        command = shlex.join([*PYTHON, str(script)])
        (bin_directory / script.name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    for script in bin_directory.iterdir():
        script.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{site_directory}{os.pathsep}{sysconfig.get_path('purelib')}",
        "CC": "true",
        "LUIGID_URL": "",
    }

    def run(*command):
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_dockerfile_python_statement_checks_the_toolchain(run_in_image):
    statement = find_instruction(r'^RUN .* python -c "(.*)"$')
    program = f"{MOCK_CUDA_BUILD}\n{statement}\ntriton.compile.assert_called_once()"
    run_in_image(*PYTHON, "-c", program)


def test_dockerfile_entry_point_runs_stages_and_commands(run_in_image, toy):
    _, *entry_point = json.loads(find_instruction(r"^ENTRYPOINT (.*)$"))  # the first is the base's
    default_command = json.loads(find_instruction(r"^CMD (.*)$"))
    assert "--dataset" in run_in_image(*entry_point, *default_command, "--help")
    run_in_image(*entry_point, "DownloadQuestions", "--dataset", "vqa2", "--data-dir", toy)
    assert list(Path("questions").glob("vqa2-train-*.h5"))
    assert "extract" in run_in_image(*entry_point, "vqaflow", "--help")
