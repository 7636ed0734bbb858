"""Slow, short moves of a real arm without ROS, through the same controller and limits as the driver's."""

import time
from dataclasses import replace

import numpy as np

from adp_ros.arms.base import Arm
from adp_ros.assembly import make_controller
from adp_ros.control.poses import ArmState, Array, integrate
from adp_ros.control.stops import STOPS, State
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.errors import AdpError
from adp_ros.settings import Settings

# Slow, but above a Jaco2's dead band. There is no workspace yet: the user's eye and the step's size stand in for it.
JOG_M_S = 0.04
JOG_RAD_S = 0.25
ANYWHERE_M = (-2.0, 2.0) * 3
GRIP_S = 3.0
MOVE_S = 6.0


def jog(arm: Arm, settings: Settings, step: Array, gripper_open: bool | None = None) -> ArmState:
    """Move by `step`, in metres and radians in the base frame, and give up control again."""
    slow = replace(settings, max_speed_m_s=JOG_M_S, max_turn_rad_s=JOG_RAD_S, workspace=ANYWHERE_M, dry_run=False)
    controller = make_controller(slow, arm.info)
    controller.home(time.monotonic(), integrate(arm.read().pose, step, 1.0), gripper_open)
    arm.engage()
    try:
        end_s = time.monotonic() + (MOVE_S if gripper_open is None else GRIP_S)
        while (now_s := time.monotonic()) < end_s:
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
