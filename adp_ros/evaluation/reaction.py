"""How long the arm takes to turn towards an object that was moved."""

import numpy as np

from adp_ros.control.poses import Array

MIN_SPEED_M_S = 0.02  # below this, a command has no clear direction
MIN_TURN_RAD = np.radians(30)  # a smaller change of bearing cannot be told from the arm's usual wandering


class ReactionTimer:
    """The arm has reacted once its command, seen from above, points more towards the new place than the old one."""

    def __init__(self) -> None:
        self.delay_s: float | None = None  # stays None if the move asked for no clear turn
        self._moved_s = 0.0
        self._places_m: Array | None = None  # the old and the new, while we wait

    def moved(self, now_s: float, from_m: Array, to_m: Array) -> None:
        self._moved_s = now_s
        self._places_m = np.array([from_m[:2], to_m[:2]])

    def tick(self, now_s: float, tool_pose: Array, twist: Array) -> None:
        if self._places_m is None:
            return
        offsets_m = self._places_m - tool_pose[:2]
        to_old, to_new = offsets_m / np.linalg.norm(offsets_m, axis=1, keepdims=True)
        velocity_m_s = twist[:2]
        has_turned = np.linalg.norm(velocity_m_s) > MIN_SPEED_M_S and velocity_m_s @ to_new > velocity_m_s @ to_old
        if now_s == self._moved_s:
            if has_turned or to_old @ to_new > np.cos(MIN_TURN_RAD):
                self._places_m = None
        elif has_turned:
            self.delay_s = now_s - self._moved_s
            self._places_m = None
