"""Slow, short moves of a real arm without ROS, through the same controller and limits as the driver's."""

import time

import numpy as np

from adp_ros.arms.base import Arm
from adp_ros.control.assembly import make_controller
from adp_ros.control.poses import ArmState, Array, integrate
from adp_ros.control.stops import STOPS, State
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.errors import AdpError
from adp_ros.settings import Settings

# Slow, but above a Jaco2's dead band. There is no workspace yet: the user's eye and the step's size stand in for it.
JOGGING = {"max_speed_m_s": 0.04, "max_turn_rad_s": 0.25, "workspace": [-2, 2] * 3, "dry_run": False}
GRIP_S, MOVE_S = 3.0, 6.0


def jog(arm: Arm, settings: Settings, step: Array, gripper_open: bool | None = None) -> ArmState:
    """Move by `step`, in metres and radians in the base frame, and give up control again."""
    controller = make_controller(settings | JOGGING, arm.info)
    controller.home(time.monotonic(), integrate(arm.read().pose, step, 1.0), gripper_open)
    arm.engage()
    try:
        started_s = time.monotonic()
        while (now_s := time.monotonic()) < started_s + (MOVE_S if gripper_open is None else GRIP_S):
            for node in WATCHED_NODES:  # which do not run here
                controller.watchdog.heartbeat(node)
            command = controller.tick(now_s, arm.read())
            if controller.state is State.STOPPED:
                raise AdpError(STOPS[controller.stop_reason])
            if controller.state is State.HOME and gripper_open is None:
                break
            arm.send(command.twist if gripper_open is None else np.zeros(6), gripper_open)
            time.sleep(max(now_s + TICK_S - time.monotonic(), 0))
    finally:
        arm.halt()
    return arm.read()
