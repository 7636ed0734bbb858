"""Whether a camera's frames keep coming, are fresh, show something, and change."""

import cv2
import numpy as np

from adp_ros.control.poses import Array

# The gravest first.
FAULTS = ("camera_unplugged", "camera_silent", "camera_late", "camera_dark", "camera_blank", "camera_frozen")
ROW_STRIDE = 4  # every fourth row is enough to judge a picture by
CELLS = (40, 30)  # each is the mean of so many pixels that noise does not pass for an edge
DARK_LEVEL = 20  # of 255, as the picture's mean
EDGE_LEVELS = 10  # between two cells


def picture_fault(frame: Array) -> str:
    """Whether a covered lens, a dark room or a blinded sensor leaves the policy nothing to see."""
    cells = cv2.resize(frame[::ROW_STRIDE], CELLS, interpolation=cv2.INTER_AREA).astype(int)
    if cells.mean() < DARK_LEVEL:
        return "camera_dark"
    strongest_edge = max(np.abs(np.diff(cells, axis=axis)).max() for axis in (0, 1))
    return "camera_blank" if strongest_edge < EDGE_LEVELS else ""


class FeedHealth:
    """What is known of one view's camera. One thread may add frames while another asks. Times are monotonic."""

    def __init__(self, source: str, timeout_s: float, max_age_s: float, can_freeze: bool) -> None:
        self.source = source
        self.frames = 0
        self.age_s = 0.0  # of the last frame, when it came
        self.unplugged = False
        self._timeout_s = timeout_s
        self._max_age_s = max_age_s
        self._can_freeze = can_freeze
        self._sample = b""
        self._last_s = 0.0
        self._changed_s = 0.0
        self._fresh_s: float | None = None
        self._picture_fault = ""
        self._clear_s: float | None = None  # when the picture last showed something

    def add(self, frame: Array, age_s: float, now_s: float) -> None:
        sample = frame[::ROW_STRIDE].tobytes() if self._can_freeze else b""
        if sample != self._sample or not self._can_freeze:
            self._sample = sample
            self._changed_s = now_s
        fault = picture_fault(frame)
        if not fault:
            self._clear_s = now_s
        self._picture_fault = fault
        if age_s <= self._max_age_s:
            self._fresh_s = now_s
        self._last_s = now_s
        self.age_s = age_s
        self.unplugged = False
        self.frames += 1

    def fault(self, now_s: float) -> str:
        """One of FAULTS, or nothing. A few late or dark frames among good ones are no fault."""
        if self.unplugged:
            return "camera_unplugged"
        if now_s - self._last_s > self._timeout_s:
            return "camera_silent"
        if self._fresh_s is None or now_s - self._fresh_s > self._timeout_s:
            return "camera_late"
        if self._clear_s is None or self._last_s - self._clear_s > self._timeout_s:
            return self._picture_fault
        if self._last_s - self._changed_s > self._timeout_s:
            return "camera_frozen"
        return ""
