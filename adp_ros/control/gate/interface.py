"""What a gate is. docs/extending.md shows how to write one."""

from abc import ABC, abstractmethod
from typing import Any

from adp_ros.control.poses import Array
from adp_ros.plugins import GATES


class Gate(ABC):
    """Decides whether the next call of the model is pruned. It is made with no arguments.

    A window is 8 steps. It comes as two (9, 6) arrays of the tool's poses at the steps' bounds, oldest first: where
    the tool was told to be, and where it was. A pose is a position in metres and a rotation vector, in the base frame.
    """

    prune: bool = False  # the decision for the next call
    reason: str = "warm_up"  # for it, in a word, which traces and results show
    travel_m: float = 0.0  # the last window's travel, if the gate measures it, for plots

    @abstractmethod
    def observe(self, commanded: Array, measured: Array) -> None:
        """A window has ended. Set `prune` and `reason`."""

    def watch(self, commanded: Array, measured: Array, gripper_busy: bool = False) -> None:  # noqa: B027
        """Called before every call of the model with the last 8 steps, so a gate can act inside a window too."""

    def reset(self) -> None:
        """An episode begins. Forget all motion."""
        self.prune = False
        self.reason = "warm_up"

    @staticmethod
    def preset(name: str = "guarded", **changes: Any) -> "Gate":
        """One of `off`, `paper`, `repo` and `guarded`, with any fields of GateConfig changed; or `FILE.py:Name`."""
        gate: Gate = GATES.load(name)(**changes)
        gate.reset()
        return gate
