"""Draws evidence and attention on the image: areas with a high weight stay bright."""

import base64
import textwrap
from importlib.metadata import distribution
from io import BytesIO
from math import ceil
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from vqaflow.pipeline.inference.reply import Reply

OUTLINE_COLOR = "#ffb020"
TEXT_COLOR = "#1c2230"
CAPTION_COLOR = "#5d677a"
WARNING_COLOR = "#9a5b00"
OVERLAY_COLOR = "#0e121e"
# Pillow's default font covers only ASCII.
FONT_PATH = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
MIN_BRIGHTNESS = 0.3
MARGIN = 20  # pixels
CAPTION_FONT_SIZE = 15
MAX_COLUMNS = 3
MAX_LINES = 4
MIN_REPORTED_CHANGE = 0.05  # in the answer's probability
EVIDENCE_NOTE = "Brighter parts matter more to the answer."
NO_EVIDENCE_NOTE = "No evidence was computed for this answer."
ATTENTION_NOTE = (
    "These are the network's own attention weights, as the papers draw them. They show where it "
    "gathers information, which need not be what decides the answer, and some are the same for "
    "every question."
)


class Panel(NamedTuple):
    """One image of a figure, with its caption."""

    label: str
    image: Image.Image

    @property
    def data_url(self) -> str:
        """The image as a JPEG data URL."""
        return to_data_url(self.image)


def to_data_url(image: Image.Image) -> str:
    """Encode `image` as a JPEG data URL, without the source file's comment."""
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=85, comment=b"")
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def resize_to_fit(image: Image.Image, size: int) -> Image.Image:
    """Scale `image` up or down so that its longer edge has `size` pixels."""
    width, height = (max(1, round(length * size / max(image.size))) for length in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)


def draw_evidence_panel(reply: Reply, size: int) -> Panel:
    """Draw `reply.evidence`, with `size` pixels on the longer edge.

    A pixel's brightness is the mean weight of the boxes that contain it. A reply without evidence
    gives the plain image.
    """
    if not reply.has_evidence:
        return Panel(NO_EVIDENCE_NOTE, resize_to_fit(reply.explainer.image, size))
    boxes, weights, probabilities_without = reply.evidence
    image, boxes = _resize_with_boxes(reply.explainer.image, boxes, size)
    box_counts = _accumulate_weights(image, boxes, np.ones(len(boxes)))
    heatmap = _accumulate_weights(image, boxes, weights) / np.maximum(box_counts, 1)
    top_index = weights.argmax()
    before = reply.answers[0].probability
    after = float(probabilities_without[top_index])
    if not probabilities_without.any():
        label = "The outlined part weighs most."
    elif abs(after - before) < MIN_REPORTED_CHANGE:
        label = "The outlined part weighs most, but the answer holds without it."
    else:
        label = f"Without the outlined part, the answer goes from {before:.0%} to {after:.0%}."
    return Panel(label, _apply_heatmap(image, heatmap, boxes[top_index], blur_radius=size / 40))


def draw_attention_panels(reply: Reply, size: int) -> list[Panel]:
    """Draw a panel for each attention map, with `size` pixels on the longer edge.

    A pixel's brightness is the summed weight of the regions that contain it.
    """
    image, boxes = _resize_with_boxes(reply.explainer.image, reply.boxes, size)
    panels = []
    for name, weights in reply.attention.items():
        heatmap = _accumulate_weights(image, boxes, weights)
        label = f"{name} ({weights.max():.0%})"
        panels.append(Panel(label, _apply_heatmap(image, heatmap, boxes[weights.argmax()])))
    return panels


def describe_answers(reply: Reply) -> str:
    """Return the top three answers in one line, with their probabilities if they have any."""
    answers = reply.answers[:3]
    if reply.out_of_distribution:
        return f"{', '.join(text for text, _ in answers)} (no probabilities)"
    return ", ".join(f"{text} {probability:.0%}" for text, probability in answers)


def draw_figure(reply: Reply, side: int = 480, *, attention: bool = False) -> Image.Image:
    """Draw the question, any doubts and the top three answers above the evidence.

    Args:
        reply: The result of `Answerer.ask`.
        side: The length in pixels of the evidence panel's longer edge.
        attention: Whether to add a panel for each attention map.
    """
    evidence = draw_evidence_panel(reply, side)
    panel_size = side * 2 // 3
    panels = draw_attention_panels(reply, panel_size) if attention else []
    column_count = min(len(panels), MAX_COLUMNS)
    cell_width = max(panel_size, 160) + MARGIN
    width = max(side, 480, column_count * cell_width - MARGIN)

    rows = [_draw_text(reply.question, width, 24, TEXT_COLOR)]
    if not reply.sure:
        rows.append(_draw_text(" ".join(["Not sure.", *reply.doubts]), width, color=WARNING_COLOR))
    rows.append(_draw_text(describe_answers(reply), width, 19, TEXT_COLOR))
    rows.append(evidence.image)
    caption = f"{EVIDENCE_NOTE} {evidence.label}" if reply.has_evidence else evidence.label
    rows.append(_draw_text(caption, width))
    if panels:
        rows.append(_draw_text(ATTENTION_NOTE, width))
        cells = [
            _stack_vertically([image, _draw_text(label, cell_width - MARGIN)])
            for label, image in panels
        ]
        for start in range(0, len(cells), column_count):
            row = Image.new("RGB", (width, cells[0].height), "white")
            for column, cell in enumerate(cells[start : start + column_count]):
                row.paste(cell, (column * cell_width, 0))
            rows.append(row)
    return ImageOps.expand(_stack_vertically(rows), MARGIN, "white")


def _resize_with_boxes(
    image: Image.Image, boxes: np.ndarray, size: int
) -> tuple[Image.Image, np.ndarray]:
    """Return the resized image, and the [K, 4] boxes as integers clipped to its pixels."""
    resized = resize_to_fit(image, size)
    boxes = (boxes * size / max(image.size)).round()
    boxes = boxes.clip(0, np.tile([resized.width - 1, resized.height - 1], 2)).astype(int)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    return resized, boxes


def _accumulate_weights(image: Image.Image, boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the [H, W] sums of the weights of the boxes that contain each pixel."""
    total = np.zeros((image.height, image.width), np.float32)
    for (x1, y1, x2, y2), weight in zip(boxes, weights, strict=True):
        total[y1 : y2 + 1, x1 : x2 + 1] += weight
    return total


def _apply_heatmap(
    image: Image.Image, heatmap: np.ndarray, outlined_box: np.ndarray, blur_radius: float = 0
) -> Image.Image:
    """Darken `image` where the [H, W] heatmap is low, and outline one box."""
    levels = np.interp(heatmap, [0, float(heatmap.max())], [255 * MIN_BRIGHTNESS, 255])
    mask = Image.fromarray(levels.astype(np.uint8)).filter(ImageFilter.GaussianBlur(blur_radius))
    result = Image.composite(image, Image.new("RGB", image.size, OVERLAY_COLOR), mask)
    line_width = max(2, max(image.size) // 140)
    ImageDraw.Draw(result).rectangle(outlined_box.tolist(), outline=OUTLINE_COLOR, width=line_width)
    return result


def _draw_text(
    text: str, width: int, font_size: int = CAPTION_FONT_SIZE, color: str = CAPTION_COLOR
) -> Image.Image:
    """Render `text` wrapped to `width` pixels, and truncated to `MAX_LINES` lines."""
    font = ImageFont.truetype(str(distribution("matplotlib").locate_file(FONT_PATH)), font_size)
    line_height = ceil(1.35 * font_size)
    # Find the longest line length, in characters, at which every line fits.
    for line_length in range(3 * width // font_size, 4, -2):
        lines = textwrap.wrap(text[:1000], line_length, max_lines=MAX_LINES, placeholder=" ...")
        if all(font.getlength(line) <= width for line in lines):
            break
    result = Image.new("RGB", (width, line_height * len(lines)), "white")
    for index, line in enumerate(lines):
        ImageDraw.Draw(result).text((0, index * line_height), line, color, font)
    return result


def _stack_vertically(images: list[Image.Image]) -> Image.Image:
    gap = MARGIN // 2
    width = max(image.width for image in images)
    height = sum(image.height + gap for image in images) - gap
    result = Image.new("RGB", (width, height), "white")
    top = 0
    for image in images:
        result.paste(image, (0, top))
        top += image.height + gap
    return result
