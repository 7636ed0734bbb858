"""Tell a gate what the arm and the model did. The graph, `adp serve` and LIBERO all do it through this."""

import numpy as np

from adp_ros.control.gate.interface import Gate
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

HALF_OPEN = 0.5


class GateDriver:
    """It also refuses the slips in a lab's gate that would otherwise pass for a decision."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.reset()

    def reset(self) -> None:
        Gate.reset(self.gate)  # An override that forgets to call this must not carry a decision over.
        self.gate.reset()
        self.is_fresh = True  # No call has been answered since the reset.
        self._gripper_changes = False

    def decide(self, commanded: Array, measured: Array, ends_window: bool, fingers_move: bool) -> bool:
        """Whether to prune this call, from the last 8 steps. An episode's first call has no window behind it."""
        if ends_window and not self.is_fresh:
            self._tell("observe", commanded, measured)
        gripper_busy = bool(self._gripper_changes or fingers_move)
        self._tell("watch", commanded, measured, gripper_busy)
        return self.decision()

    def decision(self) -> bool:
        """Whether the gate prunes now."""
        gate = self.gate
        name = type(gate).__name__
        if not isinstance(gate.prune, bool | np.bool_):
            raise AdpError(f"{name}.prune is of type {type(gate.prune).__name__}. Set it to True or False.")
        if not isinstance(gate.reason, str) or not gate.reason.isprintable():
            raise AdpError(f"{name}.reason is {gate.reason!r}. Set it to a word, such as 'fast'.")
        return bool(gate.prune)

    def answered(self, actions: Array) -> None:
        """`actions` end with the gripper, from 0 closed to 1 open."""
        is_open = actions[:, 6] > HALF_OPEN
        self._gripper_changes = bool(is_open.any() and not is_open.all())
        self.is_fresh = False

    def _tell(self, method: str, commanded: Array, measured: Array, *more: bool) -> None:
        # The gate gets copies, because the model's state comes from the same poses.
        returned = getattr(self.gate, method)(commanded.copy(), measured.copy(), *more)
        if returned is not None:
            name = type(self.gate).__name__
            raise AdpError(f"{name}.{method} returned a value, which nothing reads. Set self.prune instead.")
