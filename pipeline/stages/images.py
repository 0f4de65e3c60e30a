"""Indexes each split's images, downloading those that the user does not have."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.datasets.image_sources import search_sources
from vqaflow.pipeline.data.datasets.sources import RemoteArchive
from vqaflow.pipeline.graph.prefetching import PrefetchCall
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import SplitStage, Stage
from vqaflow.pipeline.stages.questions import list_text_stages


class ImagesStage(SplitStage):
    """An index of the directory or archive that holds each of a split's images."""

    kind = "images"
    description = "Downloading and indexing images"
    is_data = True
    is_shared = True

    def get_prerequisites(self) -> list[Stage]:
        # Errors in the small files should appear before the large download starts.
        return list_text_stages(self.plan, self.split)

    def make_key(self) -> dict[str, Any]:
        return {
            "split": self.split.label,
            "images": self.split.dataset.hash_images(self.split.name),
            "skip_bad_images": self.plan.settings.data.skip_bad_images,
        }

    def get_extras(self) -> dict[str, Any]:
        # Moved images need a new index, but no new features.
        return {"places": self.split.dataset.get_image_locations(self.split.name)}

    def check_requirements(self, preflight: Preflight) -> None:
        for source, members in self.missing_downloads:
            preflight.add_image_download(source, members)

    def write(self, output_path: Path, *, force: bool) -> None:
        self.split.dataset.fetch_images(self.split.name).save(output_path)

    @property
    def is_prefetchable(self) -> bool:
        image_sources = self.split.dataset.get_image_sources(self.split.name)
        return any(isinstance(item.source, RemoteArchive) for item in image_sources)

    def list_prefetch_calls(self) -> list[PrefetchCall]:
        # Whether a further archive is needed depends on the contents of the first.
        return [partial(source.fetch, members) for source, members in self.missing_downloads[:1]]

    @cached_property
    def missing_downloads(self) -> list[tuple[RemoteArchive, list[str]]]:
        """Each remote archive with the members that neither the user nor an earlier run has."""
        if not self.is_prefetchable:
            return []
        dataset, split_name = self.split.dataset, self.split.name
        image_sources = dataset.get_image_sources(split_name)
        downloads = []
        matches = search_sources(
            dataset.list_image_names(split_name), image_sources, download=False
        )
        for source, _, members in matches:
            if isinstance(source, RemoteArchive):
                downloads.append((source, source.find_missing(members.values())))
        return [(source, members) for source, members in downloads if members]
