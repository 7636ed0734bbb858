"""What surrounds the driver's arm. A real workcell is run by people, so this one does next to nothing."""

import numpy as np

from adp_ros.arms.base import Arm
from adp_ros.control.controller import Controller
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.ros.node import GraphNode
from adp_ros.settings import Settings


class Workcell:
    can_do_harm = True  # then the arm waits for `start`, and the driver takes real-time priority
    waits_for_tasks = False  # then a harmless arm does not start by itself either

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.gripper_open_rad = settings.gripper_open_rad
        self.start_pose = np.array(settings.start_pose) if settings.start_pose else None

    def home_pose(self) -> Array:
        if self._settings.device == "joystick":
            raise AdpError("With device:=joystick we only watch the arm. Use the joystick's own Home.")
        if self.start_pose is None:
            raise AdpError("No start_pose is set. Teach one with `adp bringup`.")
        return self.start_pose.copy()

    def reset(self, controller: Controller, now_s: float) -> None:
        """Get ready for a new episode."""
        controller.home(now_s, self.home_pose(), gripper_open=True)

    def expect_task(self) -> None:
        """A program has given a task, which will begin soon."""

    def begin_task(self, instruction: str) -> None:
        """That task gets the arm."""

    def before_command(self, now_s: float) -> None:
        """At each tick, once the arm has been read."""

    def after_command(self, controller: Controller, now_s: float) -> None:
        """At each tick, once the arm has its command."""

    def is_finished(self) -> bool:
        """Whether the run is over."""
        return False

    def status(self) -> dict[str, str]:
        """Values to add to the driver's status."""
        return {}


def make_workcell(node: GraphNode, arm: Arm) -> Workcell:
    if not node.settings.is_simulated:
        return Workcell(node.settings)
    # These need MuJoCo, which the machine at a real arm may lack.
    from adp_ros.arms.sim import SimArm
    from adp_ros.nodes.sim_workcell import SimWorkcell

    assert isinstance(arm, SimArm)
    return SimWorkcell(node, arm.world)
