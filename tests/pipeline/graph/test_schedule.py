import time
from types import SimpleNamespace

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from vqaflow.pipeline.graph.schedule import Schedule, run_jobs
from vqaflow.pipeline.graph.stage import Stage, iter_closure
from vqaflow.pipeline.io.hdf5 import save_fields


class FakeStage(Stage):
    label = "fake"

    def __init__(self, work_dir, name, inputs=(), prerequisites=(), extras=None):
        super().__init__(SimpleNamespace(work_dir=work_dir))
        self.kind = "fake"
        self.name = name
        self.input_stages = {stage.name: stage for stage in inputs}
        self.prerequisites = prerequisites
        self.extras = extras or {}

    def make_key(self):
        return {"name": self.name}

    def get_inputs(self):
        return self.input_stages

    def get_prerequisites(self):
        return self.prerequisites

    def get_extras(self):
        return self.extras

    def write(self, output_path, *, force):
        assert all(stage.artifact.is_current() for stage in self.dependencies)
        save_fields(output_path, {"value": 1})


def make_stage(work_dir, name, *, priority=0, **options):
    stage_class = type(name, (FakeStage,), {"priority": priority})
    return stage_class(work_dir, name, **options)


def run_schedule(goals, **options):
    """Return the names of the stages that ran, in order."""
    schedule = Schedule(goals, **options)
    for jobs in schedule.jobs.values():
        run_jobs("test", jobs)
    return [job.stage.name for jobs in schedule.jobs.values() for job in jobs]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_schedule_runs_each_dependency_once_and_first(tmp_path_factory, data):
    work_dir = tmp_path_factory.mktemp("work")
    stages = []
    for index in range(6):
        subsets = st.lists(st.sampled_from(stages), unique=True) if stages else st.just([])
        options = {"inputs": data.draw(subsets), "prerequisites": data.draw(subsets)}
        priority = data.draw(st.integers(0, 1))
        stages.append(make_stage(work_dir, f"stage{index}", priority=priority, **options))
    goals = stages[-2:]
    assert sorted(run_schedule(goals)) == sorted(stage.name for stage in iter_closure(goals))
    assert run_schedule(goals) == []


def test_schedule_runs_high_priority_stages_first(tmp_path):
    slow = make_stage(tmp_path, "slow")
    cheap = make_stage(tmp_path, "cheap", priority=1)
    goal = make_stage(tmp_path, "goal", inputs=[slow, cheap])
    assert run_schedule([goal]) == ["cheap", "slow", "goal"]


def test_schedule_skips_missing_inputs_of_a_current_artifact(tmp_path):
    source = make_stage(tmp_path, "source")
    goal = make_stage(tmp_path, "goal", inputs=[source])
    run_schedule([goal])
    source.path.unlink()
    assert run_schedule([goal]) == []


def test_schedule_forces_upstream_stages_only_on_request(tmp_path):
    goal = make_stage(tmp_path, "goal", inputs=[make_stage(tmp_path, "source")])
    run_schedule([goal])
    assert run_schedule([goal], forced_at=time.time_ns()) == ["goal"]
    names = run_schedule([goal], forced_at=time.time_ns(), force_upstream=True)
    assert names == ["source", "goal"]


def test_schedule_keeps_the_variant_with_more_extras(tmp_path):
    without_grids = FakeStage(tmp_path, "features")
    with_grids = FakeStage(tmp_path, "features", extras={"grids": True})
    [[job]] = Schedule([without_grids, with_grids]).jobs.values()
    assert job.stage is with_grids


class PrefetchableStage(FakeStage):
    is_prefetchable = True


class ConsumerStage(FakeStage):
    pass


def make_download_chains(work_dir):
    """Return two prefetchable stages, of which the second has a dependency, and their consumers."""
    listing = make_stage(work_dir, "listing")
    downloads = [
        PrefetchableStage(work_dir, "download0"),
        PrefetchableStage(work_dir, "download1", prerequisites=[listing]),
    ]
    return downloads, [ConsumerStage(work_dir, f"use {s.name}", inputs=[s]) for s in downloads]


def test_schedule_defers_every_download_but_the_first(tmp_path):
    downloads, consumers = make_download_chains(tmp_path)
    schedule = Schedule(consumers)
    first_job, second_job = schedule.jobs[ConsumerStage]
    assert [job.stage for job in schedule.jobs[PrefetchableStage]] == downloads[:1]
    assert first_job.deferred_jobs == ()
    assert [job.stage for job in second_job.deferred_jobs] == downloads[1:]
    upstream_names = [cls.__name__ for cls in schedule.list_upstream_classes(consumers)]
    assert upstream_names == ["PrefetchableStage", "listing"]
    run_schedule(consumers)
    assert all(stage.artifact.is_current() for stage in iter_closure(consumers))


def test_schedule_does_not_defer_a_goal(tmp_path):
    downloads, consumers = make_download_chains(tmp_path)
    schedule = Schedule([*downloads, *consumers])
    assert [job.stage for job in schedule.jobs[PrefetchableStage]] == downloads
