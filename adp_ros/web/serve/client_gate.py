"""The gate for a client that plays each chunk whole and tells us nothing in between, so a request ends a window."""

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import ACTION_VALUES, CHUNK_STEPS
from adp_ros.control.gate import Gate
from adp_ros.control.gate.driver import GateDriver
from adp_ros.control.gate.motion import MotionGate
from adp_ros.control.poses import Array


def needs_state(gate: Gate) -> bool:
    """Whether requests must give the tool's pose. A lab's gate may read anything, so it always gets that."""
    return not isinstance(gate, MotionGate) or gate.config.source == "measured"


class ClientGate:
    """Makes a gate's windows from one client's requests."""

    def __init__(self, gate: Gate, space: ActionSpace | None) -> None:
        self._driver = GateDriver(gate)
        self._space = space
        self._pose: Array = np.zeros(6)
        self._actions: Array = np.zeros((CHUNK_STEPS, ACTION_VALUES))

    def decide(self, state: Array | None) -> tuple[bool, str]:
        """Whether to prune this request, and why. `state` begins with the tool's pose."""
        previous_pose = self._pose
        self._pose = np.zeros(6) if state is None else state[:6]
        if self._driver.is_fresh:
            prune = self._driver.decision()
        else:
            # We cannot know how much of a chunk was played. So one track serves as both, and no lag is ever seen.
            window = self._window(previous_pose)
            prune = self._driver.decide(window, window, ends_window=True, fingers_move=False)
        return prune, self._driver.gate.reason

    def answered(self, actions: Array) -> None:
        self._actions = self._space.to_base_twists(actions, self._pose) if self._space else actions
        self._driver.answered(self._actions)

    def _window(self, previous_pose: Array) -> Array:
        if needs_state(self._driver.gate):
            return np.linspace(previous_pose, self._pose, CHUNK_STEPS + 1)
        # A rule only compares windows, so their unit does not matter.
        return np.vstack([np.zeros(6), self._actions[:, :6].cumsum(axis=0)])
