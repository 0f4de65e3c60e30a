"""`vqaflow status`, `clean` and `doctor`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.running import run_stage
from tests.support.toy_vqa import update_json
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.io.locks import acquire_lock
from vqaflow.pipeline.workspace.status import status


def list_kinds(state):
    return sorted(row["kind"] for row in status(Path("work"))["artifacts"] if row["state"] == state)


def list_files():
    return {path for path in Path("work").rglob("[!.]*") if path.is_file()}


def test_status_lists_runs_and_stale_artifacts(toy, tiny_detr, capsys):
    run_stage(data_dir=toy, detector_weights=tiny_detr)
    assert list_kinds("stale") == []
    overall = json.loads(Path("work/runs/latest/metrics.json").read_text())["overall"]
    capsys.readouterr()
    main(["status"])
    assert re.search(
        rf"mlin-val-\w+ .* vqa2 +detr +{overall:.2f} +\d+.*B +\*", capsys.readouterr().out
    )
    update_json(
        toy / "v2_mscoco_val2014_annotations.json",
        lambda file: file["annotations"][0].update(question_type="which"),
    )
    assert list_kinds("stale") == ["annotations", "checks", "reports", "scores"]
    run_stage("TrainModel", data_dir=toy, detector_weights=tiny_detr, force=True)
    assert list_kinds("stale") == ["annotations", "checks", "predictions", "reports", "scores"]


def test_clean_removes_only_unlocked_vqaflow_files(toy, tiny_detr, capsys):
    run_stage(data_dir=toy, detector_weights=tiny_detr)
    model, tokens = (next(Path("work", kind).glob("*.h5")) for kind in ("models", "tokens"))
    user_files = {Path(shutil.copy(model, "work/models/best-0123456789abcdef.h5"))}
    for name in ("notes.txt", "models/mine.h5", "runs/latest/notes.txt", "downloads/mine.zip"):
        (path := Path("work", name)).parent.mkdir(exist_ok=True)
        path.write_text("mine")
        user_files.add(path.resolve().relative_to(Path.cwd()))
    tokens.write_bytes(tokens.read_bytes()[:100])
    (partial_directory := Path(f"{model}.01234567.partial")).mkdir()
    (partial_directory / "checkpoint.h5").touch()
    assert (list_kinds("damaged"), list_kinds("partial")) == (["tokens"], ["models"])

    before = list_files()
    main(["clean", "--all"])
    assert model.name in capsys.readouterr().out
    assert list_files() == before
    with acquire_lock(model):
        assert list_kinds("running") == ["models"]
        main(["clean", "--yes"])
    assert before - list_files() == {tokens}
    main(["clean", "features", "partial", "--yes"])
    assert not partial_directory.exists()
    assert run_stage(data_dir=toy, detector_weights=tiny_detr) == set()
    main(["clean", "--all", "--yes"])
    assert {path for path in list_files() if ".content-ids" not in path.parts} == user_files


def test_doctor_gives_a_remedy_for_each_failure(capsys, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**12))
    main(["doctor"])
    assert "fault" not in capsys.readouterr().out
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    monkeypatch.setattr("vqaflow.pipeline.workspace.doctor.LIBRARIES", ["absent_library"])
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    pattern = r"(?s)fault +absent_library.*make env.*fault +disk +1\.00MB free.*vqaflow clean"
    assert re.search(pattern, capsys.readouterr().out)
