"""Finds the artifacts of a work directory that a repeat of their run would not use."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vqaflow.pipeline.cache.artifact import KEY_VERSION
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.errors import USER_ERRORS
from vqaflow.pipeline.features.provenance import read_image_hashes
from vqaflow.pipeline.graph.plan import Plan, make_plans
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.stages import load_stage_classes
from vqaflow.pipeline.stages.scores import get_result_stage
from vqaflow.pipeline.workspace.run_records import RunRecord

Headers = Mapping[Path, Mapping[str, Any]]


class StoredGraph:
    """The dependencies among the artifacts on disk, as their headers record them."""

    def __init__(self, headers: Headers) -> None:
        self.headers = headers
        self.paths = {header["fingerprint"]: path for path, header in headers.items()}
        self.inputs = {path: json.loads(header["inputs"]) for path, header in headers.items()}

    def iter_lineage(self, path: Path) -> Iterator[Path]:
        """Yield `path` and, recursively, those of its inputs that exist."""
        yield path
        for fingerprint in self.inputs[path].values():
            if fingerprint in self.paths:
                yield from self.iter_lineage(self.paths[fingerprint])

    def has_newer_input(self, path: Path) -> bool:
        """Return whether an upstream artifact has a later revision."""
        revision = self.headers[path]["revision"]
        return any(self.headers[item]["revision"] > revision for item in self.iter_lineage(path))

    def has_missing_model(self, path: Path) -> bool:
        """Return whether the artifact was made with a model that has been deleted."""
        return "model" in self.inputs[path] and self.inputs[path]["model"] not in self.paths


def find_stale_artifacts(headers: Headers, work_dir: Path) -> dict[Path, str]:
    """Return the reason for each stale artifact among those whose `headers` are given."""
    graph = StoredGraph(headers)
    outdated_data = _find_outdated_data(graph, work_dir)
    reasons = {}
    for path in headers:
        lineage = list(graph.iter_lineage(path))
        if any(map(graph.has_newer_input, lineage)):
            reasons[path] = "an earlier stage was rerun"
        elif any(map(graph.has_missing_model, lineage)):
            reasons[path] = "its model was deleted"
        elif outdated_data.intersection(lineage):
            reasons[path] = "your files have changed"
    return reasons


def _find_outdated_data(graph: StoredGraph, work_dir: Path) -> set[Path]:
    """Return the data artifacts of finished runs that none of those runs would use today.

    Only changed data outdates results. Results of earlier code remain a record of that code.
    """
    data_kinds = {stage_class.kind for stage_class in load_stage_classes() if stage_class.is_data}
    outdated_paths: set[Path] = set()
    current_fingerprints: set[str] = set()
    for run_name, (plan, fingerprints) in _plan_finished_runs(work_dir).items():
        current_fingerprints |= fingerprints
        result_path = graph.paths.get(run_name.rpartition("-")[2])
        if result_path is None:
            continue
        lineage = set(graph.iter_lineage(result_path))
        if plan.dataset.reads_tables and not _has_current_keys(graph.headers[result_path]):
            # Another release may read and split the same files differently, so compare content.
            hasher = plan.locator.hasher
            lineage = {path for path in lineage if _has_changed_images(graph, path, hasher)}
        outdated_paths |= lineage
    return {
        path
        for path in outdated_paths
        if graph.headers[path]["kind"] in data_kinds
        and graph.headers[path]["fingerprint"] not in current_fingerprints
    }


def _has_current_keys(header: Mapping[str, Any]) -> bool:
    """Return whether the code that wrote an artifact derives cache keys as this code does."""
    stored_versions = header.get("key_version"), header.get("code_version")
    return stored_versions == (KEY_VERSION, version("vqaflow"))


def _has_changed_images(graph: StoredGraph, path: Path, hasher: ContentHasher) -> bool:
    """Return whether `path` has the features of an image file whose content is now different."""
    index_path = graph.paths.get(graph.inputs[path].get("images", ""))
    if graph.headers[path]["kind"] != "features" or index_path is None:
        return False
    try:
        index = ImageIndex.load(index_path)
        stored_hashes = read_image_hashes(path, index.names).tolist()
        files, expected_hashes = [], []
        for row, stored_hash in enumerate(stored_hashes):
            file = Path(index.containers[index.container_of[row]], index.members[row])
            if stored_hash and file.is_file():  # a missing file may only have been moved
                files.append(file)
                expected_hashes.append(stored_hash)
        return hasher.compute_content_hashes(files) != expected_hashes
    except HDF5_READ_ERRORS:
        return False


def _plan_finished_runs(work_dir: Path) -> dict[str, tuple[Plan, set[str]]]:
    """Return each run's plan and the fingerprints that it needs today, if its data is available."""
    runs_by_data: dict[str, dict[str, Settings]] = defaultdict(dict)
    for directory in work_dir.glob("runs/*-*/"):
        if settings := RunRecord(directory).to_settings(work_dir=work_dir):
            runs_by_data[repr(settings.data)][directory.name] = settings
    results = {}
    for runs in runs_by_data.values():
        with suppress(*USER_ERRORS):
            for name, plan in zip(runs, make_plans(list(runs.values())), strict=True):
                lineage = get_result_stage(plan).artifact.iter_lineage()
                results[name] = plan, {artifact.fingerprint for artifact in lineage}
    return results
