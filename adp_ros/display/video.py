"""A video of what the policy saw, with a caption."""

from pathlib import Path

import cv2

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.jpeg import FRAME_SIZE

FRAMES_PER_S = 10
MAX_GAP_S = 2.0  # a longer pause is cut short


class Video:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".mp4" or not path.parent.is_dir():
            raise AdpError(f"Cannot write the video {path}. Give an .mp4 name in a folder that exists.")
        self.path = path
        self._writer: cv2.VideoWriter | None = None
        self._written_until_s = 0.0

    def add(self, stamp_s: float, frame: Array, caption: str) -> None:
        """Repeats the frame as needed, so that the video runs in real time at any inference rate."""
        if self._writer is None:  # not sooner: a run that fails to start must not wipe an earlier video
            self._writer = cv2.VideoWriter(str(self.path), cv2.VideoWriter.fourcc(*"mp4v"), FRAMES_PER_S, FRAME_SIZE)
            self._written_until_s = stamp_s - 1 / FRAMES_PER_S
            if not self._writer.isOpened():
                raise AdpError(f"Cannot write the video {self.path}. Choose a folder that you can write to.")
        image = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
        image[-34:] = 0
        cv2.putText(
            image, caption, (12, len(image) - 11), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA
        )
        self._written_until_s = max(self._written_until_s, stamp_s - MAX_GAP_S)
        while self._written_until_s < stamp_s - 0.5 / FRAMES_PER_S:
            self._writer.write(image)
            self._written_until_s += 1 / FRAMES_PER_S

    def close(self) -> bool:
        """Whether anything was saved."""
        if self._writer is not None:
            self._writer.release()
        return self._writer is not None
