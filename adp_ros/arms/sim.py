"""The simulated Jaco2. Its time advances one tick per command, so a slow machine slows it and nothing jumps."""

import numpy as np

from adp_ros.arms.base import Arm
from adp_ros.control import description
from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.control.tracking import TICK_S
from adp_ros.settings import Settings
from adp_ros.sim.scene import ROBOT
from adp_ros.sim.world import World

INFO = ArmInfo(ROBOT, description.base_frame(ROBOT), description.joint_names(ROBOT), description.urdf(ROBOT))


class SimArm(Arm):
    info = INFO

    def __init__(self, settings: Settings) -> None:
        self.world = World()
        self._engaged = False

    def read(self) -> ArmState:
        return self.world.arm_state()

    def engage(self) -> None:
        self._engaged = True

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        if self._engaged:
            self.world.step(twist, gripper_open, TICK_S)
        else:  # objects still fall and settle
            self.world.step(np.zeros(6), None, TICK_S)

    def halt(self) -> None:
        self._engaged = False

    def close(self) -> None:
        self.halt()
