"""Limits on the tool's twist: speed, acceleration, workspace, and what the joints allow."""

from dataclasses import dataclass

import numpy as np

from adp_ros.control.kinematics import Chain
from adp_ros.control.poses import TOP_SPEEDS, ArmState, Array, cap, lengths

REACTION_S = 0.1  # allowance for the arm's delay, in the braking distance
BRAKING_SHARE = 0.5  # of the acceleration limit: a corner brakes three axes at once
WRONG_UNITS = 3.0  # times the top speed of the arm, not the user's limit, which may be a crawl
ABSURD_VALUE = 1e6


def plausible_gripper(shares_open: Array) -> Array:
    """Which values are within one whole stroke of the range from 0 to 1."""
    return (shares_open >= -1) & (shares_open <= 2)


def too_fast_to_believe(twists: Array, top_speeds: tuple[float, float] = TOP_SPEEDS) -> bool:
    """Whether any of these twists is so far beyond the arm that its units must be wrong."""
    return bool((lengths(twists) > WRONG_UNITS * np.maximum(top_speeds, TOP_SPEEDS)).any())


@dataclass(frozen=True)
class Limits:
    speed_m_s: float
    turn_rad_s: float
    acceleration_m_s2: float
    turn_acceleration_rad_s2: float
    low_m: Array  # the workspace's corners, in the base frame
    high_m: Array
    chain: Chain | None
    top_speeds: tuple[float, float] = TOP_SPEEDS  # the arm's

    def plausible(self, actions: Array) -> bool:
        """Whether these rows of twist and gripper can be in our units at all."""
        if np.abs(actions).max() > ABSURD_VALUE:  # This keeps the squares below from overflowing.
            return False
        if too_fast_to_believe(actions[:, :6], self.top_speeds):
            return False
        return bool(plausible_gripper(actions[:, 6]).all())

    def apply(self, wanted: Array, previous: Array, arm: ArmState, dt_s: float) -> Array:
        """The twist nearest to `wanted` that may follow `previous` after `dt_s`."""
        slowest_m_s = -self._braking_speed_m_s(arm.pose[:3] - self.low_m)
        fastest_m_s = self._braking_speed_m_s(self.high_m - arm.pose[:3])
        # One factor for both halves slows the tool without bending its path.
        speed_m_s, turn_rad_s = lengths(wanted)
        target = wanted / max(1.0, speed_m_s / self.speed_m_s, turn_rad_s / self.turn_rad_s)
        target[:3] = target[:3].clip(slowest_m_s, fastest_m_s)
        if self.chain:
            target *= self.chain.safe_share(target, arm.joints_rad)
        # Braking for a wall comes first, and the ramp gets what is left of the acceleration.
        braked = np.concatenate([previous[:3].clip(slowest_m_s, fastest_m_s), previous[3:]])
        braked_by_m_s = float(np.linalg.norm(braked - previous))
        spare_m_s = max(self.acceleration_m_s2 * dt_s - braked_by_m_s, 0)
        return braked + cap(target - braked, spare_m_s, self.turn_acceleration_rad_s2 * dt_s)

    def _braking_speed_m_s(self, room_m: Array) -> Array:
        """The speed from which the tool stops within `room_m`; zero at a wall and beyond it."""
        braking_m_s2 = BRAKING_SHARE * self.acceleration_m_s2
        lead_m_s = braking_m_s2 * REACTION_S
        return np.sqrt(lead_m_s**2 + 2 * braking_m_s2 * room_m.clip(min=0)) - lead_m_s
