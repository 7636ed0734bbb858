"""An arm of your own. This one only adds up its commands; put your SDK's calls in their place."""

import numpy as np

from adp_ros.arms.base import Arm
from adp_ros.control.poses import ArmInfo, ArmState, Array, integrate
from adp_ros.settings import Settings


class PretendArm(Arm):
    """Try it with: adp bringup arm:=examples/pretend_arm.py:PretendArm"""

    def __init__(self, settings: Settings) -> None:
        self.info = ArmInfo("pretend arm", "base_link", joint_names=["finger_1", "finger_2"])
        self.pose = np.array([0.0, -0.44, 0.26, np.pi, 0.0, 0.0])  # a position and a rotation vector
        self.finger_rad = 0.0

    def read(self) -> ArmState:
        return ArmState(self.pose, joints_rad=np.empty(0), fingers_rad=np.full(2, self.finger_rad))

    def engage(self) -> None:
        """Here a real arm would switch to velocity control."""

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        self.pose = integrate(self.pose, twist, self.period_s)
        if gripper_open is not None:
            self.finger_rad = 0.0 if gripper_open else 1.4

    def halt(self) -> None:
        """Here a real arm must stop. This one moves only in `send`."""

    def close(self) -> None:
        """Here a real arm would disconnect."""
