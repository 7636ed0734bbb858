"""Tell a gate what the arm and the model did. The graph, `adp serve` and LIBERO all do it through this."""

from adp_ros.control.gate.interface import Gate
from adp_ros.control.poses import Array


class GateDriver:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.reset()

    def reset(self) -> None:
        self.gate.reset()
        self.is_fresh = True  # no call has been answered since
        self._gripper_changes = False

    def decide(self, commanded: Array, measured: Array, ends_window: bool, fingers_move: bool) -> bool:
        """Whether to prune this call, from the last 8 steps. An episode's first call has no window behind it."""
        if ends_window and not self.is_fresh:
            self.gate.observe(commanded, measured)
        self.gate.watch(commanded, measured, self._gripper_changes or fingers_move)
        return bool(self.gate.prune)

    def answered(self, actions: Array) -> None:
        """`actions` end with the gripper, from 0 closed to 1 open."""
        is_open = actions[:, 6] > 0.5
        self._gripper_changes = bool(is_open.any() and not is_open.all())
        self.is_fresh = False
