from pathlib import Path

from PIL import Image

from vqaflow.pipeline.inference.image_cache import ImageFeatureCache


def make_cache():
    """Return a cache, and the list of the images that it has encoded."""
    encoded = []

    def encode_images(images):
        encoded.extend(images)
        return [{"pixel": image.getpixel((0, 0))} for image in images]

    return ImageFeatureCache(encode_images), encoded


def test_encode_batch_deduplicates_images_and_caches_only_last_batch():
    cache, encoded = make_cache()
    for levels, encoded_count in [([1, 2, 1], 2), ([2, 1], 2), ([3], 3), ([1], 4)]:
        rows = cache.encode_batch([Image.new("L", (2, 2), level) for level in levels])
        assert [row["pixel"] for row in rows] == levels
        assert len(encoded) == encoded_count


def test_load_image_caches_last_file_by_content():
    cache, encoded = make_cache()
    Image.new("RGB", (2, 2), "red").save("a.png")
    cache.load_image("a.png")
    cache.load_image(Path("a.png").read_bytes())
    assert len(encoded) == 1
    Image.new("RGB", (2, 2), "blue").save("a.png")
    _, features = cache.load_image("a.png")
    assert features == {"pixel": (0, 0, 255), "blank": True}
