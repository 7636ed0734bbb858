"""Whether the camera and inference nodes are alive, and the cameras' pictures too."""

import math

import numpy as np

from adp_ros.control.poses import Array, difference, lengths
from adp_ros.control.stops import STOPS

WATCHED_NODES = ("camera", "inference")
MAX_SILENCE_PER_TICK_S = 0.05  # while the driver itself is held up, heartbeats wait unread in its queue
FROZEN_TRAVEL = np.array([0.01, 0.1])  # in m and rad: a still scene can give equal frames, but not a moving arm


class Watchdog:
    def __init__(self, timeout_s: float, nodes: tuple[str, ...] = WATCHED_NODES) -> None:
        self.ready = False  # true from the first moment at which every watched node is alive
        self._timeout_s = timeout_s
        self._silent_s = dict.fromkeys(nodes, math.inf)
        self._camera_fault = ""
        self._moved_while_frozen = False
        self._pose_when_frozen: Array | None = None

    def heartbeat(self, node: str, fault: str = "") -> None:
        """The camera node adds what ails a camera, as a stop reason."""
        is_unknown_fault = bool(fault) and fault not in STOPS
        if node not in self._silent_s or is_unknown_fault:
            return
        self._silent_s[node] = 0.0
        if max(self._silent_s.values()) <= self._timeout_s:
            self.ready = True
        if node == "camera":
            self._camera_fault = fault

    def tick(self, elapsed_s: float, measured_pose: Array) -> None:
        for node in self._silent_s:
            self._silent_s[node] += min(elapsed_s, MAX_SILENCE_PER_TICK_S)
        if self._camera_fault != "camera_frozen":
            self._pose_when_frozen = None
            self._moved_while_frozen = False
        elif self._pose_when_frozen is None:
            self._pose_when_frozen = measured_pose
        elif (lengths(difference(measured_pose, self._pose_when_frozen)) > FROZEN_TRAVEL).any():
            self._moved_while_frozen = True

    def fault(self) -> str:
        """The reason why the arm may not move, if there is one."""
        if not self.ready:
            return ""
        for node, silent_s in self._silent_s.items():
            if silent_s > self._timeout_s:
                return f"{node}_lost"
        if self._camera_fault == "camera_frozen" and not self._moved_while_frozen:
            return ""
        return self._camera_fault
