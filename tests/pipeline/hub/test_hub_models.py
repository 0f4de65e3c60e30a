"""Loading hf://OWNER/NAME from the mock."""

import json
from pathlib import Path

import pytest
from huggingface_hub import constants

import vqaflow
from tests.support.mock_hub import Repository, update_json_entry
from tests.support.running import WEIGHTLESS_FLAGS
from tests.support.shapes import draw_shape
from vqaflow.extract.errors import CheckpointError
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.hub_models import download_model

NAME = "OWNER/shapes"
SOURCE = f"hf://{NAME}"
DETECTOR = WEIGHTLESS_FLAGS["detector"]
MARKER_CODE = b"open('executed', 'w').close()"


def test_ask_command_answers_from_hub_like_the_original(hub, run, capsys):
    vqaflow.push(run.folder / "model.h5", NAME, yes=True)
    draw_shape("red", "circle", 0).save("new.png")
    main(["ask", SOURCE, "new.png", "What colour is it?", "--json", "--detector", DETECTOR])
    reply = json.loads(capsys.readouterr().out)
    assert reply["answers"] == run.model.ask("new.png", "What colour is it?").to_dict()["answers"]
    assert hub.repositories[NAME].private


def test_download_model_follows_updates_and_works_offline(hub, monkeypatch):
    repository = hub.repositories[NAME] = Repository(files={"model.h5": b"1", "setup.py": b""})
    assert download_model(SOURCE).read_bytes() == b"1"
    repository.files["model.h5"] = b"2"
    path = download_model(f"{SOURCE}@main")
    assert [sibling.name for sibling in path.parent.iterdir()] == ["model.h5"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_model(SOURCE).read_bytes() == b"2"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hf://shapes", "not of the form"),
        ("hf://OWNER/missing", "Cannot download"),
        (SOURCE, "has no model.h5"),
    ],
)
def test_download_model_reports_unusable_source(hub, source, expected):
    hub.repositories[NAME] = Repository(files={"config.json": b"{}"})
    with pytest.raises(PipelineError, match=expected):
        download_model(source)


@pytest.mark.parametrize("setting", ["use_model", "from_model"])
def test_resolve_settings_downloads_stored_model(hub, model_path, setting):
    repository = hub.repositories[NAME] = Repository(files={"model.h5": model_path.read_bytes()})
    flags = {setting: SOURCE, "detector": DETECTOR}
    [settings] = resolve_settings(flags)
    assert Path(settings.to_flat_dict()[setting]).read_bytes() == model_path.read_bytes()
    repository.files["network.onnx"] = b"graph"
    with pytest.raises(PipelineError, match="is an ONNX export"):
        resolve_settings(flags)


@pytest.mark.parametrize("component", ["payload.py:Class", "payload:Class"])
@pytest.mark.parametrize(
    ("key", "setting"),
    [("model_settings", "model"), ("model_settings", "question_encoder"), ("detector", "detector")],
)
def test_load_never_imports_stored_component(hub, model_path, monkeypatch, key, setting, component):
    Path("payload.py").write_bytes(MARKER_CODE)
    monkeypatch.syspath_prepend(Path.cwd())
    update_json_entry(model_path, key, **{setting: component})
    files = {"model.h5": model_path.read_bytes(), "payload.py": MARKER_CODE}
    hub.repositories[NAME] = Repository(files=files)
    with pytest.raises(PipelineError, match="never imports code"):
        vqaflow.load(SOURCE)
    assert not Path("executed").exists()


def test_load_never_runs_code_of_stored_encoder(hub, model_path, monkeypatch):
    config = {"model_type": "new", "auto_map": {"AutoConfig": "code.C", "AutoModel": "code.M"}}
    files = {"config.json": json.dumps(config).encode(), "code.py": MARKER_CODE}
    hub.repositories["OWNER/encoder"] = Repository(files=files)
    update_json_entry(model_path, "detector", detector="backbone", detector_weights="OWNER/encoder")
    hub.repositories[NAME] = Repository(files={"model.h5": model_path.read_bytes()})
    monkeypatch.setattr("builtins.input", lambda *_: "y")  # if transformers asked for permission
    with pytest.raises(CheckpointError, match="custom code"):
        vqaflow.load(SOURCE)
    assert not any(path.endswith("code.py") for _, path in hub.requests)
    assert not Path("executed").exists()
