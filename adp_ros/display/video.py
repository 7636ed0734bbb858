"""A video of frames that come at any rate."""

from pathlib import Path

import cv2

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

FRAMES_PER_S = 10
MAX_GAP_S = 2.0  # a longer pause is cut short
CAPTION_HEIGHT_PX = 34
CAPTION_LEFT_PX = 12
CAPTION_BASELINE_PX = 11  # above the lower edge
FONT_SCALE = 0.6
WHITE = (255, 255, 255)


class Video:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".mp4" or not path.parent.is_dir():
            raise AdpError(f"Cannot write the video {path}. Give an .mp4 name in a folder that exists.")
        self.path = path
        self._writer: cv2.VideoWriter | None = None
        self._written_until_s = 0.0

    def add(self, stamp_s: float, frame: Array, caption: str = "") -> None:
        """Repeats the frame as needed, so that the video runs in real time at any inference rate."""
        if self._writer is None:  # not sooner: a run that fails to start must not wipe an earlier video
            height, width = frame.shape[:2]
            size = (width, height)
            self._writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter.fourcc(*"mp4v"), FRAMES_PER_S, size)
            self._written_until_s = stamp_s - 1 / FRAMES_PER_S
            if not self._writer.isOpened():
                raise AdpError(f"Cannot write the video {self.path}. Choose a folder that you can write to.")
        image = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
        if caption:
            image[-CAPTION_HEIGHT_PX:] = 0
            origin = (CAPTION_LEFT_PX, len(image) - CAPTION_BASELINE_PX)
            cv2.putText(image, caption, origin, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, WHITE, 1, cv2.LINE_AA)
        self._written_until_s = max(self._written_until_s, stamp_s - MAX_GAP_S)
        while self._written_until_s < stamp_s - 0.5 / FRAMES_PER_S:
            self._writer.write(image)
            self._written_until_s += 1 / FRAMES_PER_S

    def close(self) -> bool:
        """Whether anything was saved."""
        if self._writer is not None:
            self._writer.release()
        return self._writer is not None
