"""The README's moving picture, from `make demo`'s video: `python tools/demo_gif.py demo.mp4 docs/demo.gif`."""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from adp_ros.display.video import FRAMES_PER_S

SIZE = (896, 392)
COLOURS = 160
NOISE_LEVELS = 9  # A pixel that changes less is left as it was, which a GIF stores for free.


def read_frames(video: Path) -> list[np.ndarray]:
    capture = cv2.VideoCapture(str(video))
    frames = []
    while (frame := capture.read()[1]) is not None:
        small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), SIZE, interpolation=cv2.INTER_AREA)
        if frames:
            is_same = cv2.absdiff(small, frames[-1]).max(axis=2) < NOISE_LEVELS
            small[is_same] = frames[-1][is_same]
        frames.append(small)
    return frames


if __name__ == "__main__":
    all_frames = read_frames(Path(sys.argv[1]))
    palette = Image.fromarray(np.vstack(all_frames[::10])).quantize(COLOURS, Image.Quantize.FASTOCTREE)
    first, *others = (Image.fromarray(each).quantize(palette=palette, dither=Image.Dither.NONE) for each in all_frames)
    first.save(sys.argv[2], save_all=True, append_images=others, duration=1000 // FRAMES_PER_S, loop=0)
