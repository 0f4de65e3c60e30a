"""Import of precomputed features (--features) into a features file, instead of extraction."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from vqaflow.extract.config.base import IMAGE_SUFFIXES
from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.data.datasets.image_index import make_bad_images_error
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.features.external_formats import (
    FeatureEntry,
    list_feature_files,
    read_entries,
)
from vqaflow.pipeline.features.precision import FeaturePrecision, has_grids
from vqaflow.pipeline.features.provenance import IMPORTED, find_native_files, read_provenance
from vqaflow.pipeline.features.rows import read_feature_row
from vqaflow.pipeline.features.writer import (
    FeatureRow,
    FeatureWriter,
    find_pending_rows,
    make_row_layout,
)
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint, hash_content
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings

ROWS_PER_WRITE = 64
# Captures the id, without leading zeros, of a COCO file stem or of a stem that is all digits.
NUMERIC_ID_PATTERN = re.compile(r"(?:.*/)?COCO_[a-z]+\d{4}_0*(\d+)|0*(\d+)")


def make_source_key(source: Path, hasher: ContentHasher, needs_grids: bool) -> str:
    """Return a fingerprint of the names and content of the feature files at `source`.

    Raises:
        PipelineError: `needs_grids` is true and a file has no grids.
    """
    native_files = find_native_files(source) if read_provenance(source) else []
    files = native_files or list_feature_files(source)
    if needs_grids and not (native_files and all(map(_has_grids, native_files))):
        raise PipelineError(
            f"--features {source} has no 2x2 grids, which the model needs to scale regions cell "
            "by cell. Add --region-scaling channel, which needs no grids."
        )
    relative_paths = [str(file.relative_to(source)) for file in files]
    return compute_fingerprint([relative_paths, hasher.hash_files(files)])


def _has_grids(path: Path) -> bool:
    with open_hdf5(path) as file:
        return has_grids(file)


def import_features(
    output_path: Path,
    source: Path,
    image_names: Sequence[str],
    other_image_names: Collection[str] = (),
    *,
    regions: int,
    grids: bool = False,
    precision: FeaturePrecision = "fp16",
    skip_missing: bool = False,
) -> None:
    """Write a features file with one row per image, from precomputed features.

    Args:
        output_path: The HDF5 file to write.
        source: A feature file or a directory of them, from vqaflow or another tool.
        image_names: The images to import.
        other_image_names: The data set's other images, to detect entries with an ambiguous id.
        regions: The maximum number of regions per image. Further regions are dropped.
        grids: Also import the 2x2 grids.
        precision: The precision to store, whichever `source` has.
        skip_missing: Store images that `source` lacks without regions instead of raising an error.

    Raises:
        PipelineError: An image is missing, or an entry is invalid, ambiguous or contradictory.
    """
    feature_width = read_feature_width(source)
    layout = make_row_layout(regions, feature_width, grids, precision)
    writer = FeatureWriter.open_or_create(
        output_path, image_names, layout, _make_provenance(source, regions)
    )
    entries = make_progress_bar(f"Reading {source.name}", "image", _iter_entries(source, grids))
    buffered_rows = {}
    hash_by_row: dict[int, int] = {}
    truncated_count = 0
    for row, entry in _match_entries(entries, image_names, other_image_names):
        values = _decode_entry(entry, feature_width)
        content_hash = hash_content(values["features"].tobytes())
        if hash_by_row.setdefault(row, content_hash) != content_hash:
            raise PipelineError(
                f"{entry.location} repeats {image_names[row]} with different features. "
                "Point --features at files that contain each image once."
            )
        if values["counts"] > regions:
            truncated_count += 1
        values = _convert_precision(_truncate_regions(values, regions), precision, grids)
        buffered_rows[row] = {"image_hashes": content_hash, **values}
        if len(buffered_rows) == ROWS_PER_WRITE:
            writer.write(buffered_rows)
            buffered_rows = {}
    writer.write(buffered_rows)

    missing_rows = find_pending_rows(output_path).tolist()
    if missing_rows and not skip_missing:
        causes = {image_names[row]: f"{source} has no features for it" for row in missing_rows}
        raise make_bad_images_error(causes, len(image_names))
    writer.write({row: {} for row in missing_rows})
    if truncated_count:
        log.warning(
            "%d images have more regions than --regions %d; only their first regions are kept",
            truncated_count,
            regions,
        )


def read_feature_width(source: Path) -> int:
    """Return the channel count of the first image's features in `source`."""
    for entry in _iter_entries(source, grids=False):
        return entry.read_row()["features"].shape[1]
    raise PipelineError(f"--features {source} contains no image features. Check the path.")


def make_image_key(name: str) -> str:
    """Return `name` without its image suffix, or only the id of a COCO or all-digit name."""
    stem, suffix = posixpath.splitext(name)
    if suffix.lower() not in IMAGE_SUFFIXES:
        stem = name
    if match := NUMERIC_ID_PATTERN.fullmatch(stem):
        return match[1] or match[2]
    return stem


def _match_entries(
    entries: Iterable[FeatureEntry], image_names: Sequence[str], other_image_names: Collection[str]
) -> Iterator[tuple[int, FeatureEntry]]:
    """Yield each entry that belongs to one of `image_names`, with that name's index."""
    row_by_name = {name: row for row, name in enumerate(image_names)}
    names_by_key = _group_names_by_key({*image_names, *other_image_names})
    for entry in entries:
        key = entry.image_id if entry.image_id in names_by_key else make_image_key(entry.image_id)
        candidates = names_by_key.get(key, set())
        if not any(name in row_by_name for name in candidates):
            continue
        if len(candidates) > 1:
            raise PipelineError(
                f"{entry.location} matches several images: {format_items(sorted(candidates))}. "
                "Give the images distinct file names."
            )
        [name] = candidates
        yield row_by_name[name], entry


def _group_names_by_key(names: Collection[str]) -> dict[str, set[str]]:
    """Map each key to the image names that it matches. A full name matches only itself."""
    names_by_key = defaultdict(set)
    for name in names:
        names_by_key[make_image_key(name)].add(name)
        names_by_key[make_image_key(posixpath.basename(name))].add(name)
    return names_by_key | {name: {name} for name in names}


def _decode_entry(entry: FeatureEntry, expected_width: int) -> FeatureRow:
    values = entry.read_row()
    width = values["features"].shape[1]
    if width != expected_width:
        raise PipelineError(
            f"{entry.location} has features with {width} channels, but the first image has "
            f"{expected_width}. Point --features at the files of one extractor."
        )
    return values


def _truncate_regions(values: FeatureRow, max_regions: int) -> FeatureRow:
    truncated = dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray) and name != "image_sizes":
            truncated[name] = value[:max_regions]
    truncated["counts"] = min(values["counts"], max_regions)
    return truncated


def _convert_precision(values: FeatureRow, precision: FeaturePrecision, grids: bool) -> FeatureRow:
    if precision == "fp16":
        return values
    from vqaflow.pipeline.features.quantization import quantize_row  # imports torch

    return quantize_row(values, grids=grids)


def _make_provenance(source: Path, max_regions: int) -> dict[str, str]:
    """Return the provenance of `source`, with its region counts capped at `max_regions`."""
    provenance = read_provenance(source)
    if not provenance:
        placeholder = {"detector": IMPORTED, "detector_weights": IMPORTED}
        provenance = placeholder | {"detector_settings": json.dumps(placeholder)}
    settings = json.loads(provenance["detector_settings"])
    settings.setdefault("regions", max_regions)
    for name in ("regions", "min_regions"):
        if settings.get(name):
            settings[name] = min(settings[name], max_regions)
    return provenance | {"detector_settings": json.dumps(settings)}


def _iter_entries(source: Path, grids: bool) -> Iterator[FeatureEntry]:
    native_files = find_native_files(source)
    if not native_files:
        yield from read_entries(source)
    for path in native_files:
        yield from _iter_native_entries(path, grids)


def _iter_native_entries(path: Path, grids: bool) -> Iterator[FeatureEntry]:
    with open_hdf5(path) as file:
        read_row = partial(read_feature_row, dict(file), grids=grids)
        counts = file["counts"][:]
        for row, name in enumerate(read_strings(file, "names")):
            if counts[row]:
                yield FeatureEntry(name, f"{name} in {path}", partial(read_row, row))
