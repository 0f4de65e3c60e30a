"""Times `vqaflow label` in Chromium, on a large directory and while a training runs.

python -m benchmarks labeling [--images 50000] [--keys 100] [TRAINING FLAGS]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from benchmarks.synthetic_data import write_jpegs
from vqaflow.pipeline.data.labels.rows import Label
from vqaflow.pipeline.data.labels.table import DEFAULT_FILE_NAME, LabelTable

QUESTION = "Which class is this?"
DISTINCT_IMAGE_COUNT = 300  # all are labeled in advance, and the other images are links to them
KEY_INTERVAL_MILLISECONDS = 250
TIMEOUT_MILLISECONDS = 600_000
# Records the time from each key until a frame with the next image is painted, and until "Saved".
RECORDER_SCRIPT = """() => {
  window.latencies = { image: [], saved: [] };
  const awaitFrame = () => new Promise(requestAnimationFrame);
  const record = async (name, startTime, isDone) => {
    do await awaitFrame(); while (!isDone());
    await new Promise((resolve) => setTimeout(resolve));
    latencies[name].push(performance.now() - startTime);
  };
  addEventListener("keydown", ({ timeStamp }) => {
    const previous = $("#stage img");
    const isShown = (image) => image !== previous && isLoaded(image) && !$("#item-view").hidden;
    record("image", timeStamp, () => isShown($("#stage img")));
    record("saved", timeStamp, () => $("#saved").textContent.startsWith("Saved"));
  }, { capture: true });
}"""


def write_directory(directory: Path, image_count: int) -> None:
    """Write `image_count` JPEG files, and a label table for the distinct ones."""
    names = write_jpegs(directory, DISTINCT_IMAGE_COUNT)
    for index in range(len(names), image_count):
        os.link(directory / names[index % len(names)], directory / f"link-{index}.jpg")
    table = LabelTable(directory / DEFAULT_FILE_NAME)
    with table.open_transaction():
        for index, name in enumerate(names):
            split = "train" if index % 5 else "val"
            table.put(Label(name, QUESTION, "abc"[index % 3], split=split))


@contextmanager
def start_command(directory: Path, flags: Sequence[str]) -> Iterator[str]:
    """Run `vqaflow label` on `directory`, and yield the URL of its page."""
    command = [str(Path(sys.executable).with_name("vqaflow")), "label", str(directory), *flags]
    command += ["--question", QUESTION, "--port=0", "--no-browser"]
    command += ["--work-dir", str(directory.with_name("work"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield next(line for line in process.stdout if line.startswith("Open ")).split()[1]
        finally:
            process.terminate()


def measure_keys(page: Page, key_count: int) -> dict[str, list[float]]:
    """Start a training, label `key_count` images, and return the latencies in milliseconds."""
    page.keyboard.press("Alt+t")
    page.wait_for_function("() => snapshot.training.progress || snapshot.training.error")
    page.evaluate(RECORDER_SCRIPT)
    for index in range(key_count):
        page.keyboard.press("123"[index % 3])
        page.wait_for_timeout(KEY_INTERVAL_MILLISECONDS)
        page.wait_for_function("(count) => latencies.image.length > count", arg=index)
    page.wait_for_function("() => !pendingActions.length")
    if not page.evaluate("snapshot.training.is_running"):
        sys.exit(f"The training ended before the last key. {page.inner_text('#training-status')}")
    return page.evaluate("latencies")


def main() -> None:
    """Print the time to the first image, and the latencies of the keys."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks labeling", allow_abbrev=False)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--keys", type=int, default=100)
    arguments, training_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as root, sync_playwright() as driver:
        directory = Path(root, "images")
        write_directory(directory, arguments.images)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        start_time = time.perf_counter()
        with start_command(directory, training_flags) as url:
            page.goto(url)
            page.wait_for_function("() => $('#stage img')?.naturalWidth")
            seconds = time.perf_counter() - start_time
            encoded_count = page.evaluate("snapshot.encoding.encoded_count")
            latencies = measure_keys(page, arguments.keys)
    print(f"{arguments.images:,} images, load average {os.getloadavg()[0]:.1f}")
    print(f"Command to first image: {seconds:.1f} s, with {encoded_count} images encoded")
    for name, title in (("image", "next image"), ("saved", '"Saved"')):
        median, high, maximum = np.percentile(latencies[name], [50, 95, 100])
        print(f"Key to {title}: median {median:.0f} ms, p95 {high:.0f} ms, max {maximum:.0f} ms")
