"""A gate of your own: prune while the tool moves at least half as fast as it ever has in this episode.

Try it: adp eval --episodes 2 gate:=examples/travel_gate.py:TravelGate
"""

import numpy as np

from adp_ros.control import Gate
from adp_ros.control.poses import Array

FAST_SHARE = 0.5
MIN_TRAVEL_M = 0.01  # Less than this in a window is never fast, so an arm at rest gets full vision.


class TravelGate(Gate):
    def reset(self) -> None:
        """An episode begins. This also runs before the first one, so no __init__ is needed."""
        super().reset()
        self.longest_travel_m = 0.0

    def observe(self, commanded: Array, measured: Array) -> None:
        """A window of 8 steps has ended. Each array has 9 poses: x, y and z in metres, then a rotation vector."""
        self.travel_m = float(np.linalg.norm(measured[-1, :3] - measured[0, :3]))
        self.longest_travel_m = max(self.longest_travel_m, self.travel_m)
        self.prune = self.travel_m >= max(FAST_SHARE * self.longest_travel_m, MIN_TRAVEL_M)
        self.reason = "fast" if self.prune else "slow"

    def watch(self, commanded: Array, measured: Array, gripper_busy: bool = False) -> None:
        """The model is about to be called. A grasp gets full vision until the window ends."""
        if gripper_busy:
            self.prune = False
            self.reason = "gripping"
