"""Commanded against measured motion: noticing an arm that does not follow, and helping one that falls short."""

import math

import numpy as np

from adp_ros.control.poses import Array, cap, difference, integrate, lengths

TICK_S = 0.01  # the Jaco2 takes one velocity point per 10 ms
REANCHOR_S = 1.0  # the commanded pose is drawn to the measured one with this time constant
# Above the gate's lag guard, and longer than a second, so that a short block costs full vision but not the run.
LOST_SHARE, LOST_FLOOR, LOST_S = 0.6, np.array([0.015, 0.15]), 1.2  # the floor is in m and rad
ASTRAY = np.array([0.02, 0.2])  # a lag this far beyond all commanded travel means that something else moves the arm
BOOST_PER_S = 4.0  # low enough for an arm that answers 0.1 s late
MAX_DEBT = np.array([0.012, 0.06])  # enough to cross a dead band of 0.03 m/s and 0.2 rad/s, and no more


class Tracker:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._pose: Array | None = None
        self._travel: Array = np.zeros(6)  # commanded, and forgotten at the same rate as the lag
        self._path: Array = np.zeros(2)  # the same, whatever the direction
        self._lagging_s = 0.0

    @property
    def lost(self) -> bool:
        return self._lagging_s > LOST_S

    def follow(self, twist: Array, measured_pose: Array) -> Array:
        """Count one tick of `twist`. Returns where the earlier ticks should have brought the tool."""
        pose = measured_pose if self._pose is None else self._pose
        pull = difference(measured_pose, pose)
        lagging = (lengths(pull) > np.maximum(LOST_SHARE * lengths(self._travel), LOST_FLOOR)).any()
        self._lagging_s = self._lagging_s + TICK_S if lagging else 0.0
        if (lengths(pull) > self._path + ASTRAY).any():
            self._lagging_s = math.inf
        self._path = self._path + (lengths(twist) - self._path / REANCHOR_S) * TICK_S
        self._pose = integrate(pose, twist + pull / REANCHOR_S, TICK_S)
        self._travel = self._travel + (twist - self._travel / REANCHOR_S) * TICK_S
        return pose


class DeadBandCompensator:
    """Feedback for an arm with a dead band or a shortfall: ask for more, by the travel that it still owes."""

    def __init__(self) -> None:
        self._goal: Array | None = None
        self._pushing_from: Array = np.zeros(6)
        self._pushing_s = 0.0

    @property
    def stuck(self) -> bool:
        """At full boost without progress. Too slow a command for the tracker to notice still pushes this hard."""
        return self._pushing_s > LOST_S

    def boost(self, twist: Array, measured_pose: Array) -> Array:
        if not twist.any():  # told to rest, it owes nothing
            self._goal, self._pushing_s = None, 0.0
            return twist
        debt = np.zeros(6) if self._goal is None else difference(self._goal, measured_pose)
        full = lengths(debt) >= 0.99 * MAX_DEBT
        if (full & (lengths(difference(measured_pose, self._pushing_from)) < MAX_DEBT / 4)).any():
            self._pushing_s += TICK_S
        else:
            self._pushing_from, self._pushing_s = measured_pose, 0.0
        debt = cap(debt, *MAX_DEBT)  # so that a blocked arm does not wind up
        self._goal = integrate(integrate(measured_pose, debt, 1.0), twist, TICK_S)
        return twist + BOOST_PER_S * debt
