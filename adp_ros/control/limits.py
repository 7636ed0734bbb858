"""Speed, acceleration and workspace limits on the tool's twist."""

from dataclasses import dataclass

import numpy as np

from adp_ros.control.poses import Array, cap

REACTION_S = 0.1  # allowance for the arm's delay, in the braking distance
BRAKING_SHARE = 0.5  # of the acceleration limit: a corner brakes three axes at once


@dataclass(frozen=True)
class Limits:
    speed_m_s: float
    turn_rad_s: float
    acceleration_m_s2: float
    turn_acceleration_rad_s2: float
    low_m: Array  # the workspace's corners, in the base frame
    high_m: Array

    def apply(self, wanted: Array, previous: Array, position_m: Array, dt_s: float) -> Array:
        """The twist nearest to `wanted` that may follow `previous` after `dt_s`."""
        slowest_m_s = -self._braking_speed_m_s(position_m - self.low_m)
        fastest_m_s = self._braking_speed_m_s(self.high_m - position_m)
        target = cap(wanted, self.speed_m_s, self.turn_rad_s)
        target[:3] = target[:3].clip(slowest_m_s, fastest_m_s)
        # Braking for a wall comes first, and the ramp gets what is left of the acceleration.
        braked = np.concatenate([previous[:3].clip(slowest_m_s, fastest_m_s), previous[3:]])
        spare_m_s = max(self.acceleration_m_s2 * dt_s - float(np.linalg.norm(braked - previous)), 0)
        return braked + cap(target - braked, spare_m_s, self.turn_acceleration_rad_s2 * dt_s)

    def _braking_speed_m_s(self, room_m: Array) -> Array:
        """The speed from which the tool stops within `room_m`; zero at a wall and beyond it."""
        braking_m_s2 = BRAKING_SHARE * self.acceleration_m_s2
        lead_m_s = braking_m_s2 * REACTION_S
        return np.sqrt(lead_m_s**2 + 2 * braking_m_s2 * room_m.clip(min=0)) - lead_m_s
