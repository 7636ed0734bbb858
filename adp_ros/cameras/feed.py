"""Whether a camera's frames keep coming, are fresh, and change."""

from adp_ros.control.poses import Array

FAULTS = ("camera_unplugged", "camera_silent", "camera_late", "camera_frozen")  # the gravest first
ROW_STRIDE = 4  # comparing every fourth row is enough to notice a frozen picture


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

    def add(self, frame: Array, age_s: float, now_s: float) -> None:
        sample = frame[::ROW_STRIDE].tobytes() if self._can_freeze else b""
        if sample != self._sample or not self._can_freeze:
            self._sample = sample
            self._changed_s = now_s
        if age_s <= self._max_age_s:
            self._fresh_s = now_s
        self._last_s = now_s
        self.age_s = age_s
        self.unplugged = False
        self.frames += 1

    def fault(self, now_s: float) -> str:
        """One of FAULTS, or nothing. A few late frames among fresh ones are no fault."""
        if self.unplugged:
            return "camera_unplugged"
        if now_s - self._last_s > self._timeout_s:
            return "camera_silent"
        if self._fresh_s is None or now_s - self._fresh_s > self._timeout_s:
            return "camera_late"
        if self._last_s - self._changed_s > self._timeout_s:
            return "camera_frozen"
        return ""
