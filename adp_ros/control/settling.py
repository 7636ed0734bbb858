"""Noticing that the policy has stopped moving the arm, whether it is done or stuck."""

import numpy as np

from adp_ros.control.poses import ArmState, difference, lengths
from adp_ros.control.tracking import TICK_S

STILL = np.array([0.004, 0.03])  # in m and rad: a hovering policy trembles within this
STILL_FINGERS_RAD = 0.02
CRAWL_SHARE = 0.25  # of the distance that the speed limits allow; under very low limits, less than STILL is motion


class Settling:
    """Distances are from where the stillness began, so that a slow and steady motion adds up and a tremble does not."""

    def __init__(self, settle_s: float, speed_m_s: float, turn_rad_s: float) -> None:
        self._settle_s = settle_s
        self._still = np.minimum(STILL, CRAWL_SHARE * settle_s * np.array([speed_m_s, turn_rad_s]))
        self.reset()

    def reset(self) -> None:
        self._anchor: ArmState | None = None
        self._gripper_open: bool | None = None
        self._still_s = 0.0

    @property
    def has_settled(self) -> bool:
        return self._still_s >= self._settle_s

    def tick(self, arm: ArmState, gripper_open: bool | None) -> None:
        """Count one tick in which a chunk played. A new order to the gripper is motion, as fingers may start late."""
        if gripper_open != self._gripper_open or self._has_moved(arm):
            self._anchor = arm
            self._gripper_open = gripper_open
            self._still_s = 0.0
        else:
            self._still_s += TICK_S

    def _has_moved(self, arm: ArmState) -> bool:
        if self._anchor is None:
            return True
        travel = lengths(difference(arm.pose, self._anchor.pose))
        finger_travel_rad = np.abs(arm.fingers_rad - self._anchor.fingers_rad).max()
        return bool((travel > self._still).any() or finger_travel_rad > STILL_FINGERS_RAD)
