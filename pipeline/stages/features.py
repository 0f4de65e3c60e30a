"""Extracts each split's region features, or imports them from --features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.features.decoder_key import make_split_decoder_key
from vqaflow.pipeline.features.encoders import fetch_weights, load_encoder, make_encoder_key
from vqaflow.pipeline.features.importing import import_features, make_source_key, read_feature_width
from vqaflow.pipeline.features.precision import make_precision_key
from vqaflow.pipeline.features.storage_options import StorageOptions
from vqaflow.pipeline.graph.disk_space import count_partial_bytes
from vqaflow.pipeline.graph.plan import Plan, Split
from vqaflow.pipeline.graph.preflight import Preflight, run_dry_run
from vqaflow.pipeline.graph.stage import SplitStage, Stage
from vqaflow.pipeline.stages.images import ImagesStage
from vqaflow.pipeline.stages.questions import QuestionsStage

if TYPE_CHECKING:
    import torch

    from vqaflow.pipeline.features.extraction import Extraction


class FeaturesStage(SplitStage):
    """What extracted and imported features have in common. `get_features_stage` chooses."""

    kind = "features"
    description = "Extracting features"
    is_data = True

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        stages = (get_features_stage(p, split) for p in plans for split in p.splits.values())
        return [stage for stage in stages if isinstance(stage, cls)]

    @property
    def feature_width(self) -> int:
        """The number of channels of each region."""
        return self.plan.settings.detector.feature_width

    def get_extras(self) -> dict[str, Any]:
        return {"grids": True} if self.plan.settings.model.needs_grids else {}

    def check_requirements(self, preflight: Preflight) -> None:
        settings = self.plan.settings
        options = StorageOptions(
            settings.detector.regions,
            self.feature_width,
            settings.model.needs_grids,
            settings.runtime.feature_precision,
        )
        image_count = self._count_images()
        size = max(0, options.count_bytes(image_count) - count_partial_bytes(self.path))
        preflight.add_storage("features", self.path, size)

        stages = [get_features_stage(self.plan, split) for split in self.plan.splits.values()]
        finished_image_counts = {
            stage.path: stage._count_images()
            for stage in stages
            if stage in preflight.stages  # Reading another split's `path` would hash its images.
            if stage.path not in preflight.pending_paths and stage.path.exists()
        }
        for flags, reduced in options.iter_reductions():
            preflight.add_saving(flags, self.path, size - reduced.count_bytes(image_count))
            # Unlike omitting grids, other changes also extract the finished splits again.
            if reduced != options._replace(grids=False):
                for path, count in finished_image_counts.items():
                    preflight.add_saving(flags, path, -reduced.count_bytes(count))

    def _count_images(self) -> int:
        return len(self.split.dataset.list_image_names(self.split.name))


class ExtractedFeaturesStage(FeaturesStage):
    """Regions that the image encoder computes. Several workers can share the shards of one file."""

    @property
    def images(self) -> ImagesStage:
        return ImagesStage.get(self.plan, self.split)

    def get_inputs(self) -> dict[str, Stage]:
        return {"images": self.images}

    def make_key(self) -> dict[str, Any]:
        settings = self.plan.settings
        key = make_encoder_key(settings.detector, self.plan.locator.hasher)
        key |= make_split_decoder_key(
            self.split.dataset, self.split.name, self.images.artifact.fingerprint
        )
        key |= make_precision_key(settings.runtime.feature_precision)
        return key | {"precision": settings.runtime.precision}

    def validate(self) -> None:
        self.plan.settings.detector.check_installed()

    def check_requirements(self, preflight: Preflight) -> None:
        super().check_requirements(preflight)
        # Without a download before it, the extraction itself fails soon enough.
        if self.images.path in preflight.pending_paths and self.images.missing_downloads:
            preflight.run_once(repr(self.plan.settings.detector), self._check_encoder)

    def write(self, output_path: Path, *, force: bool) -> None:
        self._make_extraction(force).write(output_path)

    def join_writer(self, partial_path: Path, *, force: bool) -> None:
        self._make_extraction(force).join_workers(partial_path)

    def _make_extraction(self, force: bool) -> "Extraction":
        from vqaflow.pipeline.features.extraction import Extraction

        settings = self.plan.settings
        checksums = self.split.dataset.get_image_checksums(self.split.name)
        return Extraction(
            replace(ImageIndex.load(self.images.path), checksums=checksums),
            settings.detector,
            settings.runtime,
            grids=settings.model.needs_grids,
            download_directory=self.plan.locator.download_directory,
            label=f"Extracting {self.split.name}",
            reusable=[] if force else self._list_reusable_files(),
            skip_bad_images=settings.data.skip_bad_images,
        )

    def _list_reusable_files(self) -> list[Path]:
        """Return the finished and partial files, of any data set, that may hold these images."""
        directory, dataset = self.path.parent, self.split.dataset
        paths = [*directory.glob("*.h5"), *directory.glob(f"*.h5.*/{PARTIAL_FILE_NAME}")]
        if dataset.reads_tables or dataset.has_overlapping_images:
            return paths  # an image may move to another split, or be in two
        other_splits = set(dataset.splits) - {self.split.name}
        prefixes = tuple(f"{directory / dataset.label}-{name}-" for name in other_splits)
        return [path for path in paths if not str(path).startswith(prefixes)]

    def _check_encoder(self) -> None:
        """Fetch and load the encoder's weights, and encode one synthetic image."""
        from vqaflow.pipeline.runtime.devices import choose_device, choose_extraction_dtype

        settings, runtime = self.plan.settings.detector, self.plan.settings.runtime
        device = choose_device(runtime.device)
        dtype = choose_extraction_dtype(
            runtime.precision, device, supports_int8=settings.supports_int8
        )
        weights = fetch_weights(settings, self.plan.locator.download_directory)
        encode = partial(_encode_synthetic_image, settings, weights, device, dtype)
        run_dry_run("the detector", encode, device)


class ImportedFeaturesStage(FeaturesStage):
    """Regions that are copied from the files of --features. No image is read."""

    @property
    def source(self) -> Path:
        assert self.plan.settings.data.features
        return self.plan.settings.data.features

    @cached_property
    def feature_width(self) -> int:
        return read_feature_width(self.source)

    def get_inputs(self) -> dict[str, Stage]:
        return {"questions": QuestionsStage.get(self.plan, self.split)}

    def make_key(self) -> dict[str, Any]:
        settings = self.plan.settings
        hasher = self.plan.locator.hasher
        return {
            "files": make_source_key(self.source, hasher, settings.model.needs_grids),
            "regions": settings.detector.regions,
            "skip_bad_images": settings.data.skip_bad_images,
            **make_precision_key(settings.runtime.feature_precision),
        }

    def list_used_paths(self) -> list[Path]:
        return [self.path, self.source]

    def write(self, output_path: Path, *, force: bool) -> None:
        settings, dataset = self.plan.settings, self.split.dataset
        import_features(
            output_path,
            self.source,
            dataset.list_image_names(self.split.name),
            [
                name
                for split_name in self.plan.splits
                for name in dataset.list_image_names(split_name)
            ],
            regions=settings.detector.regions,
            grids=settings.model.needs_grids,
            precision=settings.runtime.feature_precision,
            skip_missing=settings.data.skip_bad_images,
        )


def get_features_stage(plan: Plan, split: Split) -> FeaturesStage:
    """Return the stage that provides the features of `split`."""
    if plan.settings.data.features:
        return ImportedFeaturesStage.get(plan, split)
    return ExtractedFeaturesStage.get(plan, split)


def _encode_synthetic_image(
    settings: EncoderSettings, weights: str, device: "torch.device", dtype: "torch.dtype"
) -> None:
    from PIL import Image

    from vqaflow.pipeline.features.worker import make_feature_row
    from vqaflow.pipeline.runtime.devices import use_device

    with use_device(device, dtype, "lower --image-size"):
        encoder = load_encoder(settings, weights, device, dtype)
        image = encoder.prepare(Image.radial_gradient("L").convert("RGB"))
        make_feature_row(settings, image, encoder.encode_batch([image])[0], settings.has_grids)
