"""A URL's credentials and query reach the server, but no stored file and no log."""

from pathlib import Path

from tests.support.running import FAST_FLAGS, run_forked_luigi
from tests.support.toy_vqa import write_checksums, zip_toy_vqa
from vqaflow.pipeline.workspace.inventory import list_items


def test_pipeline_redacts_credentials_and_stays_cached(server, toy, checkpoint):
    zip_toy_vqa(toy, server.root)
    (server.root / "weights?sig=hunter2").symlink_to(checkpoint)
    url = server.url.replace("//", "//me:hunter2@")
    flags = FAST_FLAGS | {
        "detector": "bottom-up",
        "detector_weights": f"{url}/weights?sig=hunter2",
        "proposals": 4,
        "mirror": url,
        "checksums": write_checksums(server.root),
    }
    result = run_forked_luigi("FullPipeline", **flags, log_level="DEBUG")

    assert result.returncode == 0, result.stderr
    assert server.authorization_headers == {"Basic bWU6aHVudGVyMg=="}
    assert "hunter2" not in result.stdout + result.stderr
    files = [path for path in Path("work").rglob("*") if path.is_file()]
    assert {"model.h5", "report.html", "settings.json"} <= {path.name for path in files}
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
    assert {item.state for item in list_items(Path("work"))} == {"cached"}
