"""The simulated Jaco2. Its time advances one tick per command, so a slow machine slows it and nothing jumps."""

import numpy as np

from adp_ros.arms import description
from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.control.tracking import TICK_S
from adp_ros.sim.world import World

MODEL = description.BASE_MODEL
INFO = ArmInfo(MODEL, description.base_frame(MODEL), description.joint_names(MODEL), description.urdf(MODEL))


class SimArm:
    info = INFO

    def __init__(self, world: World) -> None:
        self._world, self._engaged = world, False

    def read(self) -> ArmState:
        return self._world.arm_state()

    def engage(self) -> None:
        self._engaged = True

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        if not self._engaged:
            twist, gripper_open = np.zeros(6), None
        self._world.step(twist, gripper_open, TICK_S)

    def halt(self) -> None:
        self._engaged = False

    def close(self) -> None:
        self.halt()
