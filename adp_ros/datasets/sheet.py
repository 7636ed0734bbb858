"""A contact sheet: a few frames of each episode, side by side."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adp_ros import jpeg
from adp_ros.control.poses import Array

THUMBNAIL_SIZE = (128, 96)  # width and height
PER_EPISODE = 6
MAX_EPISODES = 300
CAPTION_PIXELS = 18
CAPTION_AT = (4, 1)
FONT_SIZE = 13
MARGIN_PIXELS = 8
PLAIN_COLOUR = "#202020"
WARNING_COLOUR = "#b01010"
JPEG_QUALITY = 85


def strip(moments: list[list[Array]]) -> bytes:
    """Thumbnails, by moment and view, as one JPEG: time runs to the right, and each view has a row."""
    return jpeg.encode(np.hstack([np.vstack(views) for views in moments]))


def draw(path: Path, entries: list[tuple[str, list[str], bytes | None]]) -> None:
    """Each entry is an episode's name, its faults and its strip."""
    thumbnail_width, thumbnail_height = THUMBNAIL_SIZE
    strip_heights = [len(jpeg.decode(picture)) for _, _, picture in entries if picture]
    cell_width = PER_EPISODE * thumbnail_width
    cell_height = CAPTION_PIXELS + max(strip_heights, default=thumbnail_height)
    columns = max(round(math.sqrt(len(entries) * cell_height / cell_width)), 1)  # The sheet is then about square.
    rows = math.ceil(len(entries) / columns)
    column_pitch = cell_width + MARGIN_PIXELS

    font = ImageFont.load_default(FONT_SIZE)
    sheet = Image.new("RGB", (columns * column_pitch - MARGIN_PIXELS, rows * cell_height), PLAIN_COLOUR)
    for index, (name, faults, picture) in enumerate(entries):
        cell = Image.new("RGB", (cell_width, cell_height), WARNING_COLOUR if faults else PLAIN_COLOUR)
        caption = f"{name}  {'; '.join(faults)}"
        ImageDraw.Draw(cell).text(CAPTION_AT, " ".join(caption.splitlines()), "white", font)
        if picture:
            cell.paste(Image.fromarray(jpeg.decode(picture)), (0, CAPTION_PIXELS))
        column, row = divmod(index, rows)
        sheet.paste(cell, (column * column_pitch, row * cell_height))
    sheet.save(path, quality=JPEG_QUALITY)
