import tracemalloc
from pathlib import Path

import pytest

from tests.support.feature_files import (
    IMAGE_NAMES,
    LAYOUTS,
    assert_has_expected_regions,
    format_tsv_line,
    import_to_new_file,
    make_regions,
    write_layout,
)
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.data.datasets import coco
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.exporting import export_features


@pytest.mark.parametrize("layout", LAYOUTS)
def test_import_features_round_trips_within_fp16_rounding(layout):
    source_names = [coco.format_image_name("val", 77), *reversed(IMAGE_NAMES)]
    native_path = import_to_new_file(write_layout(layout, source_names))
    assert_has_expected_regions(native_path)
    for exported in ("exported", "exported.tsv"):
        main(["export", str(native_path), "--out", exported])
        assert_has_expected_regions(import_to_new_file(exported))
    assert_has_expected_regions(import_to_new_file(native_path))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_import_and_export_memory_is_independent_of_image_count(layout, monkeypatch):
    monkeypatch.setattr("vqaflow.pipeline.features.importing.ROWS_PER_WRITE", 8)
    regions = make_regions("35", max_regions=36)

    def measure_peak_bytes(image_count, name):
        names = [coco.format_image_name("val", image_id) for image_id in range(image_count)]
        source = write_layout(layout, names, Path(f"{name}.tsv"), lambda _: regions)
        tracemalloc.start()
        native_path = import_to_new_file(source, names, regions=36)
        export_features(native_path, Path(f"out-{name}.tsv"), "tsv")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    max_bytes = 1.3 * measure_peak_bytes(10, "small")
    # tracemalloc also counts one-time allocations of the whole interpreter, such as the growth of
    # its table of interned strings. Memory that depends on the image count fails both measurements.
    assert any(measure_peak_bytes(100, name) < max_bytes for name in ("first", "second"))


def test_import_features_lists_missing_images():
    source = write_layout("original", IMAGE_NAMES)
    with pytest.raises(PipelineError, match=r"(?s)1 of 7 images.*99\.jpg: .* has no features"):
        import_to_new_file(source, [*IMAGE_NAMES, coco.format_image_name("train", 99)])


def test_import_features_rejects_ambiguous_id():
    source = write_layout("original", IMAGE_NAMES)
    with pytest.raises(PipelineError, match=r"matches several images: a/1\.jpg, b/1\.jpg"):
        import_to_new_file(source, ["a/1.jpg"], other_image_names=["b/1.jpg"])


def test_import_features_rejects_invalid_rows():
    source = write_layout("original", IMAGE_NAMES)
    valid_content = source.read_bytes()
    height, width, boxes, features = make_regions(IMAGE_NAMES[0])

    def format_line(values):
        return format_tsv_line("original", IMAGE_NAMES[0], height, width, boxes, values)

    content_by_message = {
        "row 6, does not contain valid": valid_content[:-100],
        "with different features": valid_content + format_line(features + 1),
        "too large for fp16": format_line(features * 1e6),
        "with 1024 channels": valid_content + format_line(features[:, :1024]),
    }
    for message, content in content_by_message.items():
        source.write_bytes(content)
        with pytest.raises(PipelineError, match=message):
            import_to_new_file(source)
