"""What the driver needs from an arm."""

from typing import Protocol

from adp_ros.control.poses import ArmState, Array


class Arm(Protocol):
    base_frame: str
    joint_names: list[str]  # the arm's joints, then the two fingers
    start_pose: Array

    def read(self) -> ArmState: ...

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        """One tick of motion in the base frame. With `gripper_open` None the fingers keep their grip."""

    def halt(self) -> None:
        """Stop at once and drop whatever is queued."""
