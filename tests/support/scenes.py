"""Drawings of one shape with four attributes, and the tables of a base model and of corrections."""

import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from tests.support.shapes import COLORS, SHAPES, SIDE_COUNTS, write_csv

NEW_QUESTION = "Which side is it on?"
IMAGE_SIZE = 128


class Scene(NamedTuple):
    """The file name of a drawing, and the attributes of its shape."""

    name: str
    color: str
    shape: str
    row: str
    side: str


def write_scene(directory: Path, seed: int) -> Scene:
    """Draw the scene that `seed` determines into `directory`."""
    rng = random.Random(seed)
    scene = Scene(
        name=f"{seed}.png",
        color=rng.choice(list(COLORS)),
        shape=rng.choice(SHAPES),
        row=rng.choice(["top", "bottom"]),
        side=rng.choice(["left", "right"]),
    )
    x = rng.randint(26, 40) + (62 if scene.side == "right" else 0)
    y = rng.randint(26, 40) + (62 if scene.row == "bottom" else 0)
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), (rng.randrange(215, 256),) * 3)
    ImageDraw.Draw(image).regular_polygon(
        (x, y, rng.randint(18, 26)), SIDE_COUNTS[scene.shape], fill=COLORS[scene.color]
    )
    directory.mkdir(parents=True, exist_ok=True)
    image.save(directory / scene.name)
    return scene


def list_base_rows(scene: Scene, *, asks_shape: bool = False) -> list[list[str]]:
    """Return the rows of the base model's questions. A color histogram cannot tell the shape."""
    pairs = [("What color is it?", scene.color), ("Is it at the top or the bottom?", scene.row)]
    pairs += [(f"Is it {color}?", "yes" if color == scene.color else "no") for color in COLORS]
    if asks_shape:
        pairs.append(("Which shape is this?", scene.shape))
        pairs += [(f"Is this a {name}?", "yes" if name == scene.shape else "no") for name in SHAPES]
    return [[scene.name, question, answer] for question, answer in pairs]


def list_new_rows(scene: Scene) -> list[list[str]]:
    """Return the row of the question that the base model was never asked."""
    return [[scene.name, NEW_QUESTION, scene.side]]


def write_table(path: Path, seeds, list_rows) -> None:
    """Write the scenes of `seeds` beside `path`, and the rows that `list_rows` returns for each."""
    scenes = [write_scene(path.parent, seed) for seed in seeds]
    write_csv(path, [row for scene in scenes for row in list_rows(scene)])
