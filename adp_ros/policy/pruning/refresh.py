"""When reuse's store must be filled anew by a full call, whatever the gate says."""

import math

MAX_AGE_S = 1.0
MAX_GAP_S = 0.5  # between two calls
JITTER_S = 0.02  # of a camera's stamps, which should not bring a refresh forward
MAX_CHANGE_LEFT = 0.3


class RefreshRule:
    def __init__(self) -> None:
        self.last_call_s = 0.0
        self._last_full_s = -math.inf
        self._change_left = 0.0

    def reason(self, stamp_s: float) -> str | None:
        """Why the call for the frame with this stamp must be full, or None."""
        if self._last_full_s == -math.inf:
            return "empty"
        interval_s = stamp_s - self.last_call_s
        if not 0 <= interval_s <= MAX_GAP_S:
            return "gap"
        if not self._change_left <= MAX_CHANGE_LEFT:  # also true of NaN
            return "change"
        next_call_s = stamp_s + interval_s
        if next_call_s - self._last_full_s > MAX_AGE_S + JITTER_S:
            return "age"
        return None

    def called(self, stamp_s: float, was_full: bool, change_left: float) -> None:
        self.last_call_s = stamp_s
        self._change_left = change_left
        if was_full:
            self._last_full_s = stamp_s
