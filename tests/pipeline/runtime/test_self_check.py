from unittest.mock import Mock

import pytest
import torch

from tests.support.failure_injection import use_empty_check_cache
from vqaflow.pipeline.runtime import self_check
from vqaflow.pipeline.runtime.self_check import CheckResult, run_check

CPU = torch.device("cpu")


def test_run_check_fails_on_timeout(monkeypatch):
    monkeypatch.setattr(self_check, "TIMEOUT_SECONDS", 0.01)
    assert "timed out" in run_check("a code path", int, CPU).error


@pytest.mark.parametrize(
    ("result", "cache_keys", "expected_runs"),
    [
        pytest.param(CheckResult(1.5), ["a", "a"], 1, id="pass"),
        pytest.param(CheckResult(1.5), ["a", "b"], 2, id="different keys"),
        pytest.param(CheckResult(1.5), [None, None], 2, id="no key"),
        pytest.param(CheckResult(None, "no such kernel"), ["a", "a"], 2, id="failure"),
    ],
)
def test_run_check_caches_only_passes_with_a_key(result, cache_keys, expected_runs, monkeypatch):
    use_empty_check_cache(monkeypatch)
    run_in_subprocess = Mock(return_value=result)
    monkeypatch.setattr(self_check, "_run_in_subprocess", run_in_subprocess)
    for cache_key in cache_keys:
        assert run_check("a code path", int, CPU, cache_key) == result
    assert run_in_subprocess.call_count == expected_runs


@pytest.mark.parametrize(
    "name", ["pipeline/training/step.py", "extract/image/bottom_up/convolutions.py"]
)
def test_run_check_repeats_after_a_code_edit(name, monkeypatch, tmp_path):
    assert (self_check.PACKAGE_DIRECTORY / name).is_file()
    use_empty_check_cache(monkeypatch)
    run_in_subprocess = Mock(return_value=CheckResult(1.5))
    monkeypatch.setattr(self_check, "_run_in_subprocess", run_in_subprocess)
    monkeypatch.setattr(self_check, "PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / name).parent.mkdir(parents=True)
    for source in ("factor = 1", "factor = 1", "factor = 2"):
        (tmp_path / name).write_text(source)
        run_check("a code path", int, CPU, "key")
    assert run_in_subprocess.call_count == 2
