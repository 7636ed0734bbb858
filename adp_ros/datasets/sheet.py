"""A contact sheet: a few frames of each episode, side by side."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adp_ros import jpeg
from adp_ros.control.poses import Array

THUMBNAIL, PER_EPISODE = (128, 96), 6
CAPTION_PIXELS, MARGIN_PIXELS = 18, 8
MAX_EPISODES = 300
PLAIN, WARNING = "#202020", "#b01010"


def strip(moments: list[list[Array]]) -> bytes:
    """Thumbnails, by moment and view, as one JPEG: time runs to the right, and each view has a row."""
    return jpeg.encode(np.hstack([np.vstack(views) for views in moments]))


def draw(path: Path, entries: list[tuple[str, list[str], bytes | None]]) -> None:
    """Each entry is an episode's name, its faults and its strip."""
    tallest = max((len(jpeg.decode(picture)) for _, _, picture in entries if picture), default=THUMBNAIL[1])
    width, height = PER_EPISODE * THUMBNAIL[0], CAPTION_PIXELS + tallest
    columns = max(round(math.sqrt(len(entries) * height / width)), 1)
    rows, font = math.ceil(len(entries) / columns), ImageFont.load_default(13)
    sheet = Image.new("RGB", (columns * (width + MARGIN_PIXELS) - MARGIN_PIXELS, rows * height), PLAIN)
    for index, (name, faults, picture) in enumerate(entries):
        cell = Image.new("RGB", (width, height), WARNING if faults else PLAIN)
        ImageDraw.Draw(cell).text((4, 1), " ".join(f"{name}  {'; '.join(faults)}".splitlines()), "white", font)
        if picture:
            cell.paste(Image.fromarray(jpeg.decode(picture)), (0, CAPTION_PIXELS))
        sheet.paste(cell, (index // rows * (width + MARGIN_PIXELS), index % rows * height))
    sheet.save(path, quality=85)
