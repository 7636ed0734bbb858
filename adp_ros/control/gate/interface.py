"""What a gate is. examples/travel_gate.py is a whole one, and docs/extending.md explains it."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.plugins import GATES


class Gate(ABC):
    """Decides whether the next call of the model is pruned. It is made with no arguments, and then reset.

    A window is 8 steps. It comes as two (9, 6) arrays of the tool's poses at the steps' bounds, oldest first: where
    the tool was told to be, and where it was. A pose is a position in metres and a rotation vector, in the base frame.

    A gate answers by setting `prune` and `reason`, which hold until it sets them again. Its methods return nothing.
    The values that its class gives them hold for an episode's first window.
    """

    prune: bool = False  # the decision for the next call
    reason: str = "warm_up"  # why, in a word, which traces and results show
    travel_m: float = 0.0  # the last window's travel, if the gate measures it, for plots

    @abstractmethod
    def observe(self, commanded: Array, measured: Array) -> None:
        """A window has ended. Set `prune` and `reason`."""

    def watch(self, commanded: Array, measured: Array, gripper_busy: bool = False) -> None:  # noqa: B027
        """The model is about to be called, and these are the last 8 steps. So a gate can act inside a window too.

        At a window's end this follows `observe`. The gripper is busy if it moves, or the last chunk tells it to.
        """

    def reset(self) -> None:
        """An episode begins. Forget all motion. If you override this, call `super().reset()` first."""
        self.prune = type(self).prune
        self.reason = type(self).reason
        self.travel_m = type(self).travel_m

    @staticmethod
    def preset(name: str = "guarded", **changes: Any) -> "Gate":
        """One of `off`, `paper`, `repo` and `guarded`, with any fields of GateConfig changed; or `FILE.py:Name`."""
        gate_class = GATES.load(name)
        try:
            inspect.signature(gate_class).bind(**changes)
        except TypeError as error:
            raise AdpError(f"Cannot make the gate {name}: {error}. Give each of its arguments a default.") from error
        gate: Gate = gate_class(**changes)
        gate.reset()
        return gate
