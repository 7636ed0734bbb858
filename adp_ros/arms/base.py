"""What the driver needs from an arm."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.errors import AdpError


class ArmFault(AdpError):
    """The arm has stopped following us. `reason` is one of the controller's stop reasons."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def finite(reported: ArrayLike) -> Array:
    """Positions from an SDK, as an array."""
    values = np.array(reported, float)
    if not np.isfinite(values).all():
        raise ArmFault("arm_lost", "The arm reported a position that is not a number. Switch it off and on.")
    return values


class Arm(Protocol):
    info: ArmInfo

    def read(self) -> ArmState:
        """The latest report. Raises ArmFault once for each fault, and for as long as the link is down."""

    def engage(self) -> None:
        """Take control, without moving. Until then, and again after `halt` or a fault, `send` does nothing."""

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        """One tick of motion in the base frame. With `gripper_open` None the fingers keep their grip."""

    def halt(self) -> None:
        """Stop at once, drop whatever is queued and give up control."""

    def close(self) -> None: ...


class Link(Protocol):
    """A real arm's SDK. Any call may block, hang or crash, so only an owner process makes them."""

    info: ArmInfo
    period_s: float

    def read(self) -> ArmState: ...
    def engage(self) -> None: ...
    def send(self, twist: Array, gripper_open: bool | None) -> None: ...
    def halt(self) -> None: ...
    def close(self) -> None: ...

    def initialise(self) -> None:
        """The firmware's own blocking moves, outside all our limits."""
