"""Commanded against measured motion: noticing an arm that does not follow, and helping one that falls short."""

import math

import numpy as np

from adp_ros.control.poses import Array, cap, difference, integrate, lengths

TICK_S = 0.01  # the Jaco2 takes one velocity point per 10 ms
REANCHOR_S = 1.0  # The commanded pose is drawn to the measured one with this time constant.

# The arm is lost once it has lagged by this share of its commanded travel, and by the floor, for this long.
# That is above the gate's lag guard and over a second, so a short block costs full vision but not the run.
LOST_SHARE = 0.6
LOST_FLOOR = np.array([0.015, 0.15])  # in m and rad
LOST_S = 1.2
# A lag this far beyond all commanded travel means that something else moves the arm.
ASTRAY = np.array([0.02, 0.2])  # in m and rad

COMPENSATION_GAIN_PER_S = 4.0  # This is low enough for an arm that answers 0.1 s late.
# With that gain, this is enough to cross a dead band of 0.03 m/s and 0.2 rad/s, and no more.
MAX_SHORTFALL = np.array([0.012, 0.06])  # in m and rad
SATURATED = 0.99 * MAX_SHORTFALL
MIN_PROGRESS = MAX_SHORTFALL / 4


class Tracker:
    """Integrates the commands into a pose, and compares that with where the arm is."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pose: Array | None = None
        # Both sum the commands, and forget them at the same rate as the lag.
        self._travel: Array = np.zeros(6)  # as a vector
        self._path_lengths: Array = np.zeros(2)  # in m and rad, whatever the direction
        self._lagging_s = 0.0

    @property
    def lost(self) -> bool:
        return self._lagging_s > LOST_S

    def follow(self, twist: Array, measured_pose: Array) -> Array:
        """Count one tick of `twist`. Returns where the earlier ticks should have brought the tool."""
        pose = measured_pose if self._pose is None else self._pose
        pull = difference(measured_pose, pose)
        lag = lengths(pull)
        allowed_lag = np.maximum(LOST_SHARE * lengths(self._travel), LOST_FLOOR)
        if (lag > self._path_lengths + ASTRAY).any():
            self._lagging_s = math.inf
        elif (lag > allowed_lag).any():
            self._lagging_s += TICK_S
        else:
            self._lagging_s = 0.0
        self._pose = integrate(pose, twist + pull / REANCHOR_S, TICK_S)
        self._travel = self._travel + (twist - self._travel / REANCHOR_S) * TICK_S
        self._path_lengths = self._path_lengths + (lengths(twist) - self._path_lengths / REANCHOR_S) * TICK_S
        return pose


class DeadBandCompensator:
    """For an arm that ignores slow commands or delivers too little: speed it up in proportion to how far it lags."""

    def __init__(self) -> None:
        self._target_pose: Array | None = None
        self._stalled_at_pose: Array = np.zeros(6)
        self._stalled_s = 0.0

    @property
    def stuck(self) -> bool:
        """Saturated, without progress. Too slow a command for the tracker to notice still pushes this hard."""
        return self._stalled_s > LOST_S

    def compensate(self, twist: Array, measured_pose: Array) -> Array:
        """Count one tick. Returns the twist to send, so that the arm moves by `twist`."""
        if not twist.any():  # An arm that is told to rest has nothing to catch up on.
            self._target_pose = None
            self._stalled_s = 0.0
            return twist
        shortfall = np.zeros(6) if self._target_pose is None else difference(self._target_pose, measured_pose)
        self._time_stall(shortfall, measured_pose)
        shortfall = cap(shortfall, MAX_SHORTFALL[0], MAX_SHORTFALL[1])  # A blocked arm must not wind up.
        caught_up_pose = integrate(measured_pose, shortfall, 1.0)
        self._target_pose = integrate(caught_up_pose, twist, TICK_S)
        return twist + COMPENSATION_GAIN_PER_S * shortfall

    def _time_stall(self, shortfall: Array, measured_pose: Array) -> None:
        is_saturated = lengths(shortfall) >= SATURATED
        progress = lengths(difference(measured_pose, self._stalled_at_pose))
        if (is_saturated & (progress < MIN_PROGRESS)).any():
            self._stalled_s += TICK_S
        else:
            self._stalled_at_pose = measured_pose
            self._stalled_s = 0.0
