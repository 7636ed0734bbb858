"""The gate for a client that plays each chunk whole and tells us nothing in between, so a request ends a window."""

import math

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.gate import Gate
from adp_ros.control.gate.driver import GateDriver
from adp_ros.control.gate.motion import MotionGate
from adp_ros.control.poses import Array

NEW_EPISODE_S = 10.0  # of silence


class RemoteGate:
    def __init__(self, gate: Gate, space: ActionSpace | None) -> None:
        self._driver, self._space = GateDriver(gate), space
        self.needs_state = not isinstance(gate, MotionGate) or gate.config.source == "measured"
        self._asked_s = -math.inf
        self._pose: Array = np.zeros(6)
        self._actions: Array = np.zeros((CHUNK_STEPS, 7))

    def look(self, now_s: float, state: Array | None) -> Gate:
        """`state` begins with the tool's pose. Returns the gate, with its decision for this request."""
        before, self._pose = self._pose, np.zeros(6) if state is None else state[:6]
        if self.needs_state:
            window = np.linspace(before, self._pose, CHUNK_STEPS + 1)
        else:  # a rule only compares windows, so their unit does not matter
            window = np.vstack([np.zeros(6), self._actions[:, :6].cumsum(axis=0)])
        if now_s - self._asked_s > NEW_EPISODE_S:
            self._driver.reset()
        else:  # one track for both, since we cannot know how much of a chunk was played: no lag is ever seen
            self._driver.decide(window, window, ends_window=True, fingers_move=False)
        self._asked_s = now_s
        return self._driver.gate

    def answered(self, actions: Array) -> None:
        self._actions = self._space.to_base_twists(actions, self._pose) if self._space else actions
        self._driver.answered(self._actions)
