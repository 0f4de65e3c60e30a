"""The extraction loop of one process, in which decoding, encoding and writing overlap."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, tee
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.errors import ExtractionError, UnreadableImageError, make_overflow_error
from vqaflow.extract.image.base import ImageEncoder, Prepared, Regions, are_finite
from vqaflow.extract.image.decoding import decode_image, is_blank
from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.data.datasets.image_index import ImageIndex, report_unreadable_images
from vqaflow.pipeline.features.batching import encode_shards
from vqaflow.pipeline.features.precision import FeaturePrecision, get_precision, has_grids
from vqaflow.pipeline.features.quantization import quantize_tensors
from vqaflow.pipeline.features.reuse import ReusableFeatures
from vqaflow.pipeline.features.writer import FeatureRow, FeatureWriter
from vqaflow.pipeline.io.fingerprints import hash_content
from vqaflow.pipeline.io.iteration import prefetch_map

POLL_SECONDS = 0.2
MEAN_TOLERANCE = 0.02  # relative to a grid's largest value; covers rounding in bf16


class EncodedShard(NamedTuple):
    """A claimed shard that is ready to be written."""

    claimed_rows: list[int]
    values_by_row: dict[int, FeatureRow]  # omits unreadable images, unless they are skipped


@dataclass
class ExtractionWorker:
    """Claims, encodes and writes the shards of a partial features file."""

    writer: FeatureWriter
    encoder: ImageEncoder
    images: ImageIndex
    reusable: ReusableFeatures
    skip_bad_images: bool

    def __post_init__(self) -> None:
        self._read_image = self.images.make_reader()
        self._metadata_by_row: dict[int, dict[str, int]] = {}  # values computed while loading
        self._error_by_row: dict[int, UnreadableImageError] = {}
        self._processed_count = 0

    def run(self, label: str) -> None:
        """Work until this or another worker has written every readable image.

        Raises:
            BadImagesError: Some images are unreadable, and `skip_bad_images` is false.
        """
        image_count = len(self.images.names)
        initial_pending_count = len(self._find_pending_rows())
        with make_progress_bar(
            label, "image", total=image_count, initial=image_count - initial_pending_count
        ) as bar:
            while True:
                shards = self._encode_shards(on_image=bar.update)
                for _ in prefetch_map(self._write_shard, shards, ahead=1):
                    # Include the progress of the other workers.
                    completed_count = image_count - len(self._find_pending_rows())
                    bar.update(max(0, completed_count - bar.n))
                if self._error_by_row.keys() >= set(self._find_pending_rows().tolist()):
                    break
                # Other workers hold the remaining shards, which become free if those workers die.
                time.sleep(POLL_SECONDS)
        if self._processed_count < initial_pending_count:
            log.info("This worker processed %d of %d images", self._processed_count, image_count)
        self._report_unreadable_images()

    def _report_unreadable_images(self) -> None:
        names = self.images.names
        causes = {names[row]: str(error) for row, error in sorted(self._error_by_row.items())}
        report_unreadable_images(causes, len(names), skip_bad_images=self.skip_bad_images)

    def _find_pending_rows(self) -> np.ndarray:
        return self.writer.partial_file.find_pending()

    def _encode_shards(self, on_image: Callable[[], object]) -> Iterator[EncodedShard]:
        claims = self.writer.claim_shards(self.encoder.shard_size, excluded=self._error_by_row)
        shards_to_load, shards = tee(claims)  # loading runs ahead of the loop below
        layout = self.writer.layout
        make_row = partial(
            make_feature_row,
            self.encoder.settings,
            grids=has_grids(layout),
            precision=get_precision(layout),
        )
        results = encode_shards(self.encoder, shards_to_load, self._load_image, make_row)
        for shard in shards:
            values_by_row: dict[int, FeatureRow] = {}
            for row, result in islice(results, len(shard)):
                if isinstance(result, UnreadableImageError):
                    self._error_by_row[row] = result
                    if self.skip_bad_images:
                        values_by_row[row] = {}
                else:
                    values_by_row[row] = {**result, **self._metadata_by_row.pop(row)}
                on_image()
            yield EncodedShard(shard, values_by_row)

    def _load_image(self, row: int) -> Prepared | FeatureRow | UnreadableImageError:
        """Return the prepared image, its row from an earlier extraction, or the read error."""
        try:
            data = self._read_image(row)
            metadata = {"image_hashes": hash_content(data)}
            self._metadata_by_row[row] = metadata
            if reused_row := self.reusable.find_row(metadata["image_hashes"], data):
                return reused_row
            image = decode_image(data)
            metadata["blank"] = is_blank(image)
            return self.encoder.prepare(image)
        except UnreadableImageError as error:
            return error

    def _write_shard(self, shard: EncodedShard) -> None:
        self.writer.write(shard.values_by_row)
        self.writer.release_shard(shard.claimed_rows)
        self._processed_count += len(shard.claimed_rows)


def make_feature_row(
    settings: EncoderSettings,
    image: Prepared,
    regions: Regions,
    grids: bool,
    precision: FeaturePrecision = "fp16",
) -> FeatureRow:
    """Convert an encoder's output to a features file's row of at most `settings.regions` regions.

    Raises:
        ExtractionError: A tensor has the wrong shape, a value is not finite in fp16, or
            `precision` is int8 and the features are not the mean of the grids.
    """
    _check_shapes(settings, regions, grids)
    regions = regions._replace(
        boxes=regions.boxes.float(),
        features=regions.features.half(),
        grids=regions.grids.half() if grids and regions.grids is not None else None,
    )
    if not are_finite([regions]):
        raise make_overflow_error()
    count = min(len(regions.boxes), settings.regions)
    row: dict[str, Any] = {  # defaults for the labels that the encoder does not produce
        "classes": np.full(count, -1),
        "attributes": np.full(count, -1),
        "scores": np.zeros(count),
    }
    tensors = {
        name: tensor[:count] for name, tensor in regions._asdict().items() if tensor is not None
    }
    if precision == "int8":  # on the encoder's device, so that half as many bytes are copied
        if grids:
            _check_cell_means(settings, tensors["features"][0], tensors["grids"][0])
        tensors = quantize_tensors(tensors)
    for name, tensor in tensors.items():
        if tensor.dtype == torch.bfloat16:  # NumPy has no bf16
            tensor = tensor.float()
        row[name] = tensor.numpy(force=True)
    return row | {"image_sizes": image.size, "counts": count}


def _check_cell_means(settings: EncoderSettings, features: Tensor, grid: Tensor) -> None:
    """Reject a region whose [C] `features` cannot be recomputed from its [2, 2, C] `grid`."""
    error = (grid.float().mean((0, 1)) - features).abs().max()
    if error > MEAN_TOLERANCE * grid.abs().max():
        raise ExtractionError(
            f"--detector {settings.detector} returned features that are not the mean of their "
            "grids, which --feature-precision int8 stores instead. Use --feature-precision fp16."
        )


def _check_shapes(settings: EncoderSettings, regions: Regions, grids: bool) -> None:
    """Reject unexpected shapes, which writing raw bytes would silently misalign."""
    count = max(1, len(regions.boxes))
    width = settings.feature_width
    shapes = {"boxes": (count, 4), "features": (count, width), "grids": (count, 2, 2, width)}
    for name, tensor in regions._asdict().items():
        is_required = name == "grids" and grids
        if tensor is None and not is_required:
            continue
        actual = None if tensor is None else tuple(tensor.shape)
        expected = shapes.get(name, (count,))
        if actual != expected:
            raise ExtractionError(
                f"--detector {settings.detector} returned {name} of shape {actual}, but "
                f"{expected} is expected. Check its `encode` method and `Settings.feature_width`."
            )
