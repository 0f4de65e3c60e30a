"""One int8 export of a trained, blended model with a tiny SigLIP, and the reasons to reject one."""

import json
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, packages_distributions, requires
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import vqaflow
from tests.support.scenes import list_base_rows, write_table
from tests.support.tiny_hub import write_siglip
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.errors import BadImagesError, PipelineError
from vqaflow.pipeline.export import directory as export_directory
from vqaflow.pipeline.export import model_export
from vqaflow.pipeline.export.examples import InputLimits
from vqaflow.pipeline.export.int8_probe import write_int8_probe
from vqaflow.pipeline.export.verification import verify_encoders, verify_network
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.inference.answerer import AskRequest
from vqaflow.pipeline.inference.backends.onnx import session
from vqaflow.pipeline.inference.model_file import load_model
from vqaflow.pipeline.stages.model import TrainedModelStage
from vqaflow.pipeline.training import blend_selection

REPOSITORY = Path(__file__).parents[3]
QUESTION = "What color is it?"
LIGHT_RUNTIME_SCRIPT = """
import sys
blocked_modules, directory, data_directory = sys.argv[1:]
sys.modules.update(dict.fromkeys(blocked_modules.split()))
import vqaflow
import vqaflow.pipeline.server.app
from vqaflow.pipeline.cli import main
assert vqaflow.load(directory).ask(f"{data_directory}/100.png", "Is it red?").evidence
main(["predict", directory, f"{data_directory}/val.csv", "--out", "answers.csv"])
main(["ask", directory, f"{data_directory}/100.png", "Is it red?", "--figure", "figure.png"])
main(["train"])
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A directory with data/, model.h5 and its export in exported/."""
    root = tmp_path_factory.mktemp("export")
    write_siglip(root / "siglip")
    write_table(root / "data/train.csv", range(40), lambda scene: list_base_rows(scene)[:1])
    write_table(root / "data/val.csv", range(100, 106), lambda scene: list_base_rows(scene)[:2])
    flags = {
        "dataset": "custom",
        "data_dir": root / "data",
        "work_dir": root / "work",
        "detector_weights": str(root / "siglip"),
        "image_size": 56,
        "detail_layer": 1,
        "model": "butd",
        "width": 16,
        "epochs": 1,
        "vlm": "none",
        "blend": True,
        "device": "cpu",
    }
    [plan] = make_plans(resolve_settings(flags))
    stage = TrainedModelStage.get(plan)
    always_blend = patch.multiple(blend_selection, MIN_KERNEL_GAIN=-np.inf, EASY_ACCURACY=np.inf)
    with always_blend, run_stages([stage]):
        shutil.copy(stage.path, root / "model.h5")
    vqaflow.load(root / "model.h5", device="cpu").export(root / "exported")
    return root


@pytest.fixture(scope="module")
def exported(root):
    return vqaflow.load(root / "exported")


@pytest.fixture(autouse=True)
def _cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_export_answers_like_blended_original(root, exported):
    assert load_model(root / "exported/model.h5").blend is not None
    assert exported.backend.manifest.precision == "int8"
    original = vqaflow.load(root / "model.h5", device="cpu")
    for name in ("100.png", "101.png"):
        expected, actual = (
            model.ask(root / "data" / name, QUESTION, 99) for model in (original, exported)
        )
        assert dict(actual.answers) == pytest.approx(dict(expected.answers), abs=0.1)
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)
    assert actual.evidence.weights.sum() == pytest.approx(1)
    assert not exported.ask(root / "data/100.png", "Who built this bridge, and why?").sure


def test_export_answers_alike_in_ask_ask_many_and_predict(root, exported):
    frame = exported.predict(root / "data/val.csv")
    requests = [AskRequest(root / "data" / row.image, row.question) for row in frame.itertuples()]
    with ThreadPoolExecutor(4) as pool:
        concurrent_replies = list(pool.map(lambda request: exported.ask(*request[:3]), requests))
    for replies in (exported.ask_many(requests), concurrent_replies):
        probabilities = [reply.answers[0].probability for reply in replies]
        np.testing.assert_allclose(probabilities, frame.probability, atol=5e-3)


def test_predict_reports_or_skips_unreadable_image(root, exported):
    shutil.copy(root / "data/100.png", "good.png")
    Path("bad.png").write_text("not an image")
    Path("rows.csv").write_text(f"image,question\nbad.png,{QUESTION}\ngood.png,{QUESTION}\n")
    with pytest.raises(BadImagesError, match=r"bad\.png: it is not an image"):
        exported.predict("rows.csv")
    frame = exported.predict("rows.csv", skip_bad_images=True)
    assert list(frame.prediction) == ["", exported.ask("good.png", QUESTION).answer]


def test_export_contains_no_local_path_in_graphs(root):
    graph_paths = list((root / "exported").glob("*.onnx"))
    assert len(graph_paths) >= 3
    for path in graph_paths:
        assert sys.prefix.encode() not in path.read_bytes()


def list_runtime_distributions():
    """Return the names of the light runtime's dependencies, including the indirect ones."""
    project = tomllib.loads((REPOSITORY / "runtime/pyproject.toml").read_text())["project"]
    pending, names = list(project["dependencies"]), {"vqaflow"}
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (
            not requirement.marker or requirement.marker.evaluate({"extra": ""})
        ):
            names.add(name)
            with suppress(PackageNotFoundError):  # conda omits some optional ones
                pending += requires(name) or []
    return names


def test_light_runtime_answers_with_only_its_dependencies(root, monkeypatch):
    allowed_names = list_runtime_distributions()
    blocked_modules = {"torch", "transformers"} | {
        module
        for module, names in packages_distributions().items()
        if allowed_names.isdisjoint(map(canonicalize_name, names))
    }
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    arguments = [" ".join(blocked_modules), root / "exported", root / "data"]
    command = [sys.executable, "-c", LIGHT_RUNTIME_SCRIPT, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "error: vqaflow train needs the full install" in result.stderr, result.stderr
    assert result.returncode == 1
    assert len(Path("answers.csv").read_text().splitlines()) == 13
    assert Path("figure.png").exists()


def test_runtime_project_matches_full_project():
    full, light = (
        tomllib.loads((REPOSITORY / name).read_text())
        for name in ("pyproject.toml", "runtime/pyproject.toml")
    )
    for key in ("name", "version", "requires-python", "scripts"):
        assert light["project"][key] == full["project"][key]
    assert set(light["project"]["dependencies"]) <= set(full["project"]["dependencies"])
    for key in ("packages", "package-data"):
        assert light["tool"]["setuptools"][key] == full["tool"]["setuptools"][key]


def copy_with_zero_weights(root, name):
    """Return the back ends of the original, and of an export whose graph `name` is zeroed."""
    shutil.copytree(root / "exported", "changed")
    weights_path = Path(f"changed/{name}.onnx.data")
    weights_path.write_bytes(bytes(weights_path.stat().st_size))
    original = export_directory.load_fp32_backend(load_model(root / "model.h5"), {})
    return original, vqaflow.load("changed").backend


@pytest.mark.parametrize("name", ["image_encoder", "text_encoder"])
def test_verify_encoders_rejects_wrong_weights(root, name):
    with pytest.raises(PipelineError, match=f"The exported {name.replace('_', ' ')} differs"):
        verify_encoders(*copy_with_zero_weights(root, name))


def test_verify_network_rejects_wrong_weights(root):
    original, changed = copy_with_zero_weights(root, "network")
    with pytest.raises(PipelineError, match="The exported network differs"):
        verify_network(original.network, changed.network_graph, InputLimits(14, 14, 9))


@pytest.mark.parametrize(
    "name", ["export.json", "network.onnx", "text_encoder.onnx.data", "tokenizer.json"]
)
def test_load_reports_truncated_file(root, name):
    shutil.copytree(root / "exported", "changed")
    Path("changed", name).write_bytes(Path("changed", name).read_bytes()[:100])
    with pytest.raises(PipelineError, match="Copy the whole exported directory again"):
        vqaflow.load("changed")


def test_load_rejects_newer_format_gpu_and_weightless_file(root):
    with pytest.raises(PipelineError, match="runs on the CPU"):
        vqaflow.load(root / "exported", device="cuda")
    with pytest.raises(PipelineError, match="pass its directory"):
        vqaflow.load(root / "exported/model.h5")
    Path("export.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(PipelineError, match="Upgrade vqaflow"):
        vqaflow.load(".")


def test_export_command_keeps_existing_directory(root, capsys):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(SystemExit):
        main(["export", str(root / "model.h5"), "--out", "out"])
    assert "out exists" in capsys.readouterr().err
    assert Path("out/notes.txt").read_text() == "mine"


def test_export_model_leaves_nothing_after_failure(root, monkeypatch):
    def write_partially(_stored, _overrides, directory, **_options):
        (directory / "network.onnx").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(export_directory, "write_directory", write_partially)
    with pytest.raises(KeyboardInterrupt):
        vqaflow.export_model(root / "model.h5", "parent/out")
    assert not list(Path("parent").iterdir())


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"vlm": {"name": "blip"}}, "--distill"),
        ({"detector": {"detector": "bottom-up"}}, "--detector siglip"),
        ({"detector": {"detector": "imported"}}, "another tool's features"),
    ],
)
def test_export_model_names_remedy_for_unsupported_model(root, monkeypatch, changes, remedy):
    stored = load_model(root / "model.h5")
    changed = replace(stored, metadata=replace(stored.metadata, **changes))
    monkeypatch.setattr(model_export, "load_model", lambda _: changed)
    with pytest.raises(PipelineError, match=remedy):
        vqaflow.export_model(root / "model.h5", "out")


def test_export_command_rejects_zero_shot(capsys):
    with pytest.raises(SystemExit):
        main(["export", "zero-shot", "--out", "out"])
    assert "--distill" in capsys.readouterr().err


def test_open_session_computes_exact_int8_sums_on_any_cpu():
    path = Path("int8_probe.onnx")
    write_int8_probe(path)
    width = session.INT8_PROBE_WIDTH
    rows = np.full((width, width), 255, np.uint8)
    [sums] = session.open_session(path, can_saturate=True).run(None, {"rows": rows})
    assert (sums == width * 255 * 127).all()
