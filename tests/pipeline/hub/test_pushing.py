import io
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import vqaflow
from tests.support.mock_hub import TOKEN, Repository, update_json_entry
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file import load_model
from vqaflow.pipeline.inference.model_file.blend import record_decisions

NAME = "OWNER/shapes"


def open_uploaded_model(hub):
    return h5py.File(io.BytesIO(hub.repositories[NAME].files["model.h5"]))


def test_push_command_shows_text_then_uploads_privately_with_card(hub, run, monkeypatch, capsys):
    def read_confirmation():
        output = capsys.readouterr().err
        assert "'Which shape is this?'" in output
        assert "'triangle'" in output
        assert "'triangle'" in Path(output.split("text is in ")[1].split(",")[0]).read_text()
        assert not hub.requests
        return "y"

    monkeypatch.setattr("builtins.input", read_confirmation)
    main(["push", str(run.folder / "model.h5"), NAME])
    assert capsys.readouterr().out == f"hf://{NAME}\n"
    repository = hub.repositories[NAME]
    assert repository.private
    assert repository.files.keys() == {"README.md", "model.h5"}
    card = repository.files["README.md"].decode()
    low, high = run.metrics["interval"]
    assert f"| **{run.metrics['overall']:.2f}** | {low:.1f} to {high:.1f} |" in card
    control = run.metrics["controls"]["shuffled_images"]["overall"]
    assert f"| The shuffled-image control | {control:.2f} |" in card
    assert "--detector FILE.py:Colours" in card
    assert "triangle" not in card
    for content in repository.files.values():
        assert str(run.folder.parents[2]).encode() not in content


@pytest.mark.parametrize("answer", ["", "\n", "no\n"])
def test_push_sends_nothing_without_confirmation(hub, model_path, monkeypatch, answer):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    with pytest.raises(PipelineError, match="Nothing was uploaded"):
        vqaflow.push(model_path, NAME)
    assert not hub.requests


def test_push_needs_public_for_existing_public_repository(hub, model_path):
    hub.repositories[NAME] = Repository(files={"old.onnx": b"graph", "LICENSE": b"MIT"})
    with pytest.raises(PipelineError, match="exists and is public"):
        vqaflow.push(model_path, NAME, yes=True)
    assert "model.h5" not in hub.repositories[NAME].files
    vqaflow.push(model_path, NAME, public=True, yes=True)
    assert hub.repositories[NAME].files.keys() == {"LICENSE", "README.md", "model.h5"}
    assert b"No scores were uploaded" in hub.repositories[NAME].files["README.md"]


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("/home/secret/weights", "weights"),
        ("C:\\Users\\secret\\weights", "weights"),
        ("https://user:secret@example.org/secret/weights.pth?key=secret/x", "weights.pth"),
        ("https://user:secret@example.org", "removed"),
        ("google/siglip2@main", "google/siglip2@main"),
    ],
)
def test_push_removes_paths_and_credentials(hub, model_path, location, expected):
    update_json_entry(model_path, "detector", detector_weights=location)
    with h5py.File(model_path, "r+") as file:
        file.attrs["settings"] = json.dumps({"nested": [{"text_model": location}]})
        file["deleted"] = "a secret in the file's free space"
        del file["deleted"]
    vqaflow.push(model_path, NAME, yes=True)
    assert b"secret" not in b"".join(hub.repositories[NAME].files.values())
    assert json.loads(open_uploaded_model(hub)["detector"][()])["detector_weights"] == expected


def test_push_discloses_blend_and_hides_local_vlm(hub, model_path, capsys):
    vlm = "/home/secret/blip"
    record_decisions(model_path, [f"The VLM {vlm} is used."], teacher_vlm=vlm)
    update_json_entry(model_path, "vlm", name=vlm)
    with h5py.File(model_path, "r+") as file:
        file.pop("blend", None)
        file["blend/image_indices"] = np.arange(36)
    vqaflow.push(model_path, NAME, yes=True)
    assert "36 training rows" in capsys.readouterr().err
    files = hub.repositories[NAME].files
    assert b"on 36 training rows, and the VLM `blip` |" in files["README.md"]
    assert b"secret" not in b"".join(files.values())


def test_push_keeps_weights_and_drops_training_groups(hub, model_path):
    vqaflow.push(model_path, NAME, yes=True)
    Path("uploaded.h5").write_bytes(hub.repositories[NAME].files["model.h5"])
    original, uploaded = load_model(model_path), load_model(Path("uploaded.h5"))
    np.testing.assert_equal(uploaded.weights, original.weights)
    np.testing.assert_equal(vars(uploaded.metadata), vars(original.metadata))
    with h5py.File(model_path) as file:
        assert set(file) - set(open_uploaded_model(hub)) == {"training_groups"}


@pytest.mark.parametrize("secret", [TOKEN, f"{sys.prefix}/lib/module.py"], ids=["token", "path"])
def test_push_rejects_graph_with_secret(hub, model_path, secret):
    Path("exported").mkdir()
    model_path.rename("exported/model.h5")
    Path("exported/network.onnx").write_text(f"stack trace: {secret}")
    with pytest.raises(PipelineError, match=r"network\.onnx contains") as error:
        vqaflow.push("exported", NAME, yes=True)
    assert TOKEN not in str(error.value)
    assert not hub.requests


def test_push_rejects_scores_of_another_network(hub, run, model_path):
    Path("metrics.json").write_text(json.dumps(run.metrics | {"model": "other"}))
    with pytest.raises(PipelineError, match="does not have the scores of this"):
        vqaflow.push(model_path, NAME, run=".", yes=True)
    assert not hub.requests


def test_push_reports_invalid_token(hub, model_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_expired_token")
    with pytest.raises(PipelineError, match=r"(?s)Cannot push to OWNER/shapes.*hf auth login"):
        vqaflow.push(model_path, NAME, yes=True)
    assert not hub.repositories
