"""Synthetic feature files in the layouts of four other tools."""

import tempfile
from base64 import b64encode
from pathlib import Path

import h5py
import numpy as np

from vqaflow.pipeline.features.importing import import_features

LAYOUTS = ("original", "lxmert", "openvqa", "bua")
IMAGE_NAMES = [f"COCO_train2014_{image_id:012d}.jpg" for image_id in range(1, 7)]


def parse_image_id(name):
    return int(Path(name).stem.rpartition("_")[2])


def make_regions(name, max_regions=5):
    """Return an image's height, width, boxes and features, seeded by the id in its name."""
    image_id = parse_image_id(name)
    rng = np.random.default_rng(image_id)
    count = 1 + image_id % max_regions
    boxes = np.sort(rng.uniform(0, 40, (count, 2, 2)), axis=1).reshape(-1, 4).astype(np.float32)
    return 48, 64, boxes, rng.exponential(1, (count, 2048)).astype(np.float32)


def format_tsv_line(layout, name, height, width, boxes, features):
    count = len(boxes)
    if layout == "original":
        values = [parse_image_id(name), width, height]
    else:
        labels = np.arange(count)
        scores = np.full(count, 0.5, np.float32)
        values = [Path(name).stem, height, width, labels, scores, labels, scores]
    columns = [
        b64encode(value.tobytes()).decode() if isinstance(value, np.ndarray) else str(value)
        for value in (*values, count, boxes, features)
    ]
    return ("\t".join(columns) + "\r\n").encode()


def write_layout(layout, names, path=None, get_regions=make_regions):
    """Write the features of `names` as a TSV or a directory of npz files, and return its path."""
    if layout in ("original", "lxmert"):
        path = path or Path(f"{layout}.tsv")
        with path.open("wb") as file:
            file.writelines(format_tsv_line(layout, name, *get_regions(name)) for name in names)
        return path
    path = path or Path(layout)
    path.mkdir()
    for name in names:
        height, width, boxes, features = get_regions(name)
        arrays = {"bbox": boxes, "image_h": height, "image_w": width, "num_bbox": len(boxes)}
        if layout == "openvqa":
            np.savez(path / f"{name}.npz", x=features.T, **arrays)
        else:
            np.savez_compressed(path / f"{Path(name).stem}.npz", x=features, info={}, **arrays)
    return path


def import_to_new_file(source, names=IMAGE_NAMES, regions=8, **options):
    """Import `source` into a features file in a new directory, and return the file's path."""
    path = Path(tempfile.mkdtemp(dir=".")) / "features.h5"
    import_features(path, Path(source), names, regions=regions, **options)
    with h5py.File(path, "r+") as file:
        file.attrs.update(kind="features", fingerprint="")  # the header that the stage would add
    return path


def assert_has_expected_regions(path):
    """Assert that a features file has `make_regions` of `IMAGE_NAMES`, padded with zeros."""
    with h5py.File(path) as file:
        for row, name in enumerate(IMAGE_NAMES):
            height, width, boxes, features = make_regions(name)
            assert file["image_sizes"][row].tolist() == [height, width]
            count = file["counts"][row]
            assert count == len(boxes)
            np.testing.assert_array_equal(file["boxes"][row, :count], boxes)
            np.testing.assert_array_equal(file["features"][row, :count], features.astype("f2"))
            assert not file["features"][row, count:].any()
