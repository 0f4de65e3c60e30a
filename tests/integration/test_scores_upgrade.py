"""Scores artifacts that lack current metrics are recomputed without retraining."""

import json
from pathlib import Path

import h5py

from tests.support.running import run_stage


def test_scores_without_interval_are_recomputed_in_same_run_directory(toy, capsys):
    run_stage(data_dir=toy)
    run_directory = Path("work/runs/latest").resolve()
    expected = json.loads((run_directory / "metrics.json").read_text())
    for path in [*Path("work/scores").glob("*.h5"), *Path("work/reports").glob("*.h5")]:
        with h5py.File(path, "r+") as file:
            file.attrs["extras"] = "{}"
            if "metrics" in file:
                file["metrics"][()] = json.dumps({"overall": expected["overall"]})
    capsys.readouterr()

    assert run_stage(data_dir=toy) == {"scores", "reports"}
    assert Path("work/runs/latest").resolve() == run_directory
    assert json.loads((run_directory / "metrics.json").read_text()) == expected
    output = capsys.readouterr().out
    assert "{:.1f}-{:.1f}".format(*expected["interval"]) in output
    assert f"{expected['questions']} questions on {expected['images']} images" in output
    assert f"detr ({expected['detector_weights']})" in output
    assert expected["detector_weights"] == "facebook/detr-resnet-50"
