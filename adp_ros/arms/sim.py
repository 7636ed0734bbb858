"""The simulated Jaco2. Its time advances one tick per command, so a slow machine slows it and nothing jumps."""

import numpy as np

from adp_ros.control.controller import TICK_S
from adp_ros.control.poses import ArmState, Array
from adp_ros.sim import scene
from adp_ros.sim.world import START_POSE, World


class SimArm:
    base_frame = f"{scene.ROBOT}_link_base"
    joint_names = scene.ARM_JOINTS + scene.FINGER_JOINTS
    start_pose = START_POSE

    def __init__(self, world: World) -> None:
        self._world = world

    def read(self) -> ArmState:
        return self._world.arm_state()

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        self._world.step(twist, gripper_open, TICK_S)

    def halt(self) -> None:
        self.send(np.zeros(6), None)
