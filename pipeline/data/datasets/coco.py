"""File names and download locations of the COCO images (Lin et al. 2014)."""

from pathlib import Path

from vqaflow.pipeline.data.datasets.sources import Locator, Source
from vqaflow.pipeline.io.download import Remote

# The second host's certificate does not match its name, so its URL uses HTTP.
HOSTS = ("https://s3.amazonaws.com/images.cocodataset.org/", "http://images.cocodataset.org/")
SHA256 = {
    "train2014": "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
    "val2014": "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
    "test2015": "1a2aa896b81140a850a78fa8bff07d455698d2abf364ff05721763458a8101ca",
}
DIRECTORIES = {"train": "train2014", "val": "val2014", "test": "test2015"}


def format_image_name(split: str, image_id: int) -> str:
    """Return the file name of the image `image_id` in `split`."""
    return f"COCO_{DIRECTORIES[split]}_{image_id:012d}.jpg"


def parse_image_id(name: str) -> int:
    """Return the image id in a COCO file name."""
    return int(name.removesuffix(".jpg").rpartition("_")[2])


def locate_images(locator: Locator, split: str, ignored_path: Path | None = None) -> Source:
    """Return a local copy of the split's images other than `ignored_path`, or else the remote."""
    directory_name = DIRECTORIES[split]
    archive_urls = tuple(f"{host}zips/{directory_name}.zip" for host in HOSTS)
    archive = Remote(f"{directory_name}.zip", archive_urls, (SHA256[directory_name],))
    member_urls = tuple(f"{host}{directory_name}/" for host in HOSTS)
    return locator.locate_images(directory_name, archive, member_urls, ignored_path)
