"""What we need from an arm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.control.stops import STOPS
from adp_ros.control.tracking import TICK_S
from adp_ros.errors import AdpError, unknown
from adp_ros.settings import Settings

FINGER_STROKE_RAD = np.radians(80)  # Every gripper is reported on this scale, a Jaco2's, from wide open to closed.
BLIND_FAULTS = ("no_pose", "stale_pose")  # These last until the arm can be read again.


class ArmFault(AdpError):
    """The arm has stopped following us, which latches a stop.

    `reason` is "arm_lost" if the connection failed, and then a new one is tried. Otherwise it is "arm_fault".
    """

    def __init__(self, reason: str, message: str) -> None:
        if reason not in STOPS:
            raise unknown("reason for an ArmFault:", reason, ["arm_lost", "arm_fault"])
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Hardware:
    """Which physical arm the settings mean, as far as that is known without connecting."""

    title: str  # for messages
    lock_name: str  # only one program on a machine can hold a lock of this name
    settings: Settings  # to connect with
    environment: dict[str, str] = field(default_factory=dict)  # variables that its SDK needs at the start


class Arm(ABC):
    """Derive from this, and name your class as `arm:=FILE.py:Class`. examples/pretend_arm.py shows how.

    A real arm runs in a process of its own, where one thread makes every call. That process holds the arm's lock,
    passes on only what is within the limits, and calls `halt` at every stop and when the driver stalls or dies.
    While the arm is engaged, a call that takes over about 0.1 s counts as a hang, and a new process halts the arm.

    Poses and twists are the tool's, in the base frame, in metres, radians and seconds.
    """

    info: ArmInfo  # set it in `__init__`
    period_s = TICK_S  # how often `send` and `read` are called
    is_paced = True  # If not, `send` is called as soon as there is a new command.
    # Where each axis of the base frame points, in the words that `adp bringup` uses for its check.
    axis_directions: Mapping[str, str] = {
        "x": "along the base frame's x",
        "y": "along the base frame's y",
        "z": "along the base frame's z",
    }

    @abstractmethod
    def __init__(self, settings: Settings) -> None:
        """Connect, without moving or taking control. Raise an AdpError that names the cure if that fails."""

    @abstractmethod
    def read(self) -> ArmState:
        """The arm's latest report. Raise an ArmFault if the connection is lost, or if it is engaged and cannot move."""

    @abstractmethod
    def engage(self) -> None:
        """Take control, without moving. Raise an AdpError to refuse."""

    @abstractmethod
    def send(self, twist: Array, gripper_open: bool | None) -> None:
        """Move for one period, between `engage` and `halt`. With `gripper_open` None the fingers keep their grip."""

    @abstractmethod
    def halt(self) -> None:
        """Stop at once, drop whatever is queued and give up control. This may come at any time."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect."""

    def rescue(self) -> None:
        """Halt an arm that an earlier process left moving."""
        self.halt()

    def initialise(self) -> None:
        """The firmware's own homing, outside all our limits. Only `adp bringup` calls it, on the user's word."""
        raise AdpError(f"A {self.info.model} has no homing of its own.")

    @classmethod
    def hardware(cls, settings: Settings) -> Hardware:
        """By default a machine has one lock for each class. Name it by the arm's address to run several at once."""
        return Hardware(cls.__name__, cls.__name__.lower(), settings)


def finite(reported: ArrayLike) -> Array:
    """Positions from an SDK, as an array."""
    values = np.array(reported, float)
    if not np.isfinite(values).all():
        raise ArmFault("arm_lost", "The arm reported a position that is not a number. Switch it off and on.")
    return values
