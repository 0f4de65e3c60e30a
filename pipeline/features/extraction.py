"""Extraction of one features file, by any number of cooperating processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.image.base import ImageEncoder
from vqaflow.extract.image.high_bit_depth import DECODER_VERSION
from vqaflow.pipeline.data.datasets.image_index import ImageIndex
from vqaflow.pipeline.features.encoders import fetch_weights, get_provenance, load_encoder
from vqaflow.pipeline.features.fusion import OUT_OF_MEMORY_ADVICE, should_fuse
from vqaflow.pipeline.features.reuse import ReusableFeatures
from vqaflow.pipeline.features.worker import ExtractionWorker
from vqaflow.pipeline.features.writer import (
    FeatureWriter,
    can_resume,
    get_completed_fraction,
    make_row_layout,
)
from vqaflow.pipeline.runtime.devices import (
    choose_device,
    choose_extraction_dtype,
    count_gpus,
    use_device,
)
from vqaflow.pipeline.runtime.processes import launch_processes
from vqaflow.pipeline.settings.schema import RuntimeSettings


@dataclass(frozen=True)
class Extraction:
    """The inputs and options of one features file's extraction."""

    images: ImageIndex
    settings: EncoderSettings
    runtime: RuntimeSettings
    grids: bool  # also store each region's 2x2 grid
    download_directory: Path  # the directory for weights from a custom URL
    label: str = "Extracting"  # of the progress bar
    reusable: Sequence[Path] = ()  # finished or partial features files to copy rows from
    skip_bad_images: bool = False  # store unreadable images without regions

    def write(self, output_path: Path) -> None:
        """Write a features file, resuming from the shards that are already in `output_path`."""
        if not can_resume(output_path) or _has_pending_rows(output_path):
            run_worker = partial(self._run_worker, output_path, create=True)
            launch_processes(run_worker, self._process_count)

    def join_workers(self, output_path: Path) -> None:
        """Encode unclaimed shards of the file that another run is writing at `output_path`."""
        if _has_pending_rows(output_path):
            launch_processes(partial(self._run_secondary_worker, output_path), self._process_count)

    def load_encoder(self) -> ImageEncoder:
        """Fetch the weights, and load the encoder on this process's device."""
        device = choose_device(self.runtime.device)
        dtype = choose_extraction_dtype(
            self.runtime.precision, device, supports_int8=self.settings.supports_int8
        )
        weights = fetch_weights(self.settings, self.download_directory)
        fused = should_fuse(self.settings, device, dtype)
        with use_device(device, dtype, OUT_OF_MEMORY_ADVICE):
            return load_encoder(self.settings, weights, device, dtype, fused=fused)

    def encode_in_process(self, output_path: Path, encoder: ImageEncoder, *, create: bool) -> None:
        """Encode unclaimed shards in this process, with an encoder that is already loaded.

        If `create` is true, create the file unless it can be resumed. Otherwise it must exist.
        """
        precision = self.runtime.feature_precision
        layout = make_row_layout(
            self.settings.regions, self.settings.feature_width, self.grids, precision
        )
        provenance = get_provenance(encoder)
        if create:
            attributes = provenance | {
                "convolutions": "fused" if encoder.fused else "plain",
                "decoder": str(DECODER_VERSION),
            }
            writer = FeatureWriter.open_or_create(
                output_path, self.images.names, layout, attributes
            )
        else:
            writer = FeatureWriter(output_path, layout, provenance)
        with (
            use_device(encoder.device, encoder.dtype, OUT_OF_MEMORY_ADVICE),
            ReusableFeatures(set(self.reusable) - {output_path}, layout, provenance) as reusable,
        ):
            worker = ExtractionWorker(writer, encoder, self.images, reusable, self.skip_bad_images)
            try:
                worker.run(self.label)
            finally:
                writer.release_all_shards()

    @property
    def _process_count(self) -> int:
        return self.runtime.processes or max(1, count_gpus(self.runtime.device))

    def _run_secondary_worker(self, output_path: Path) -> None:
        try:
            self._run_worker(output_path, create=False)
        except OSError:
            # The error is expected if the primary run has finished the file and moved it.
            if _has_pending_rows(output_path):
                raise

    def _run_worker(self, output_path: Path, create: bool) -> None:
        self.encode_in_process(output_path, self.load_encoder(), create=create)


def _has_pending_rows(path: Path) -> bool:
    fraction = get_completed_fraction(path)
    return fraction is not None and fraction < 1
