"""A synthetic custom data set: images of colored shapes, with (image, question, answer) rows."""

import csv
import random

from PIL import Image, ImageDraw

HEADER = ["image", "question", "answer"]
COLORS = {"red": "#d33", "green": "#2a4", "blue": "#35d", "yellow": "#ec2"}
SHAPES = ("circle", "square", "triangle")
SIDE_COUNTS = {"circle": 60, "square": 4, "triangle": 3}


def draw_shape(color, shape, seed, size=(160, 120)):
    """Return an image of one shape. `seed` determines its size, position and background."""
    rng = random.Random(seed)
    image = Image.new("RGB", size, (rng.randrange(200, 256),) * 3)
    radius = rng.randint(size[1] // 6, size[1] // 3)
    center = [rng.randint(radius, side - radius) for side in size]
    ImageDraw.Draw(image).regular_polygon((*center, radius), SIDE_COUNTS[shape], fill=COLORS[color])
    return image


def write_shape_images(directory, count, colors=tuple(COLORS)):
    """Write `count` images to `directory`/photos, and return two table rows per image."""
    (directory / "photos").mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(count):
        color = colors[index % len(colors)]
        shape = SHAPES[index // len(colors) % len(SHAPES)]
        name = f"photos/{index}.jpg"
        draw_shape(color, shape, index).save(directory / name)
        rows += [[name, "What colour is it?", color], [name, "Which shape is this?", shape]]
    return rows


def write_csv(path, rows, **dialect):
    """Write `HEADER` and `rows` with the `csv.writer` options `dialect`, and return `path`."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([HEADER, *rows])
    return path
