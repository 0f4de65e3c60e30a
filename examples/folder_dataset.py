"""A data set with one directory of images per answer: train/cat/1.jpg, ...

luigi --module tasks FullPipeline --dataset examples/folder_dataset.py:Folders --data-dir pets \
    --ask "Which animal is this?"
"""

from collections.abc import Iterator

from pydantic import Field

import vqaflow


class Folders(vqaflow.TableDataset):
    """Pairs every image with the same question. The answer is its directory's name."""

    splits = ("train", "val")

    class Settings(vqaflow.TableSettings, frozen=True):
        ask: str = Field(default="What is this?", description="question for every image")

    def rows(self, split: str) -> Iterator[dict[str, object]]:
        """Yield one row per image, with the columns of a custom table."""
        for path in sorted(self.folder.glob(f"{split}/*/[!.]*")):
            yield {"image": path, "question": self.settings.ask, "answer": path.parent.name}
