"""A stage is one module and one task class. Everything else is derived from them."""

import importlib
import sys
from pathlib import Path

import h5py
import luigi
import pytest

import tasks
from vqaflow.pipeline import stages
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.luigi.task import StageTask
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.graph.stage import STAGE_CLASSES
from vqaflow.pipeline.workspace.status import status

STAGE_MODULE = """
from vqaflow.pipeline.graph.stage import SplitStage
from vqaflow.pipeline.io.hdf5 import save_fields
from vqaflow.pipeline.stages.questions import QuestionsStage


class LengthsStage(SplitStage):
    kind = "lengths"
    description = "Counting characters"
    required_bytes = 1000

    def get_inputs(self):
        return {"questions": QuestionsStage.get(self.plan, self.split)}

    def make_key(self):
        return {"max_words": self.plan.settings.text.max_words}

    def check_requirements(self, preflight):
        preflight.add_storage("lengths", self.path, self.required_bytes)

    def write(self, output_path, *, force):
        questions = self.inputs["questions"].load().questions
        save_fields(output_path, {"max_length": max(map(len, questions))})
"""


@pytest.fixture
def stage_class(tmp_path, monkeypatch):
    """A stage in a new module of the package `stages`."""
    stage_classes = stages.load_stage_classes()
    (tmp_path / "new_stages").mkdir()
    (tmp_path / "new_stages/lengths.py").write_text(STAGE_MODULE)
    monkeypatch.setattr(stages, "__path__", [*stages.__path__, str(tmp_path / "new_stages")])
    yield importlib.import_module(f"{stages.__name__}.lengths").LengthsStage
    del sys.modules[f"{stages.__name__}.lengths"]
    STAGE_CLASSES[:] = stage_classes


@pytest.fixture
def flags(toy):
    return {"dataset": "vqa2", "data_dir": toy, "detector": "detr", "preset": "small"}


def list_artifacts():
    return sorted((row["kind"], row["state"]) for row in status("work")["artifacts"])


def test_new_stage_runs_under_luigi_and_appears_in_status_and_clean(stage_class, flags):
    class CountCharacters(StageTask):
        """Count the characters of the longest question."""

        stages = (stage_class,)

    task = CountCharacters(**flags)
    assert [item.task_family for item in task.requires()] == ["DownloadQuestions", "Preflight"]
    assert luigi.build([task])
    assert CountCharacters(**flags).complete()
    assert not CountCharacters(**flags, max_words=5).complete()
    assert list_artifacts() == 2 * [("lengths", "cached")] + 2 * [("questions", "cached")]

    assert luigi.build([tasks.DownloadQuestions(**flags, force=True)])
    assert list_artifacts().count(("lengths", "stale")) == 2
    main(["clean", "lengths", "--yes"])
    assert not list(Path("work/lengths").glob("*.h5"))


def test_new_stage_runs_in_process_with_its_inputs_leased(stage_class, flags):
    goals = stage_class.list_goals(make_plans(resolve_settings(flags)))
    with run_stages(goals):
        assert list_artifacts() == 2 * [("lengths", "running")] + 2 * [("questions", "running")]
    questions = goals[0].inputs["questions"].load().questions
    with h5py.File(goals[0].path) as file:
        assert file["max_length"][()] == max(map(len, questions))


def test_new_stage_is_checked_by_preflight(stage_class, flags):
    stage_class.required_bytes = 10**18
    goals = stage_class.list_goals(make_plans(resolve_settings(flags)))
    with pytest.raises(PipelineError, match=r"This run \(lengths"), run_stages(goals):
        pass
    assert not list(Path("work").glob("*/*.h5"))
