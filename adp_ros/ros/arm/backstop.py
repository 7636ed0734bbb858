"""The SDK process halts a ROS arm when the driver dies. This is the driver's way to halt it when that process dies."""

import time

from geometry_msgs.msg import Twist, TwistStamped
from rclpy.node import Node

from adp_ros.ros import encode
from adp_ros.settings import Settings
from adp_ros.settings.arm_profile import read_profile

KINDS = {"twist": TwistStamped, "ros2_kortex": Twist}  # The other controllers come to rest by themselves.
REPEATS = 15


class Backstop:
    def __init__(self, node: Node, settings: Settings, base_frame: str) -> None:
        self._base_frame = base_frame
        self._zeros_left = 0
        self._publisher = None
        if settings.arm == "ros" and not settings.dry_run:
            profile = read_profile(settings)
            if profile.controller in KINDS:
                self._publisher = node.create_publisher(KINDS[profile.controller], profile.command_topic, 1)

    def arm_may_move(self) -> None:
        self._zeros_left = REPEATS

    def arm_is_lost(self) -> None:
        """Call this at each tick. It soon falls silent, since someone else may take the arm."""
        if self._publisher is None or not self._zeros_left:
            return
        self._zeros_left -= 1
        zero = self._publisher.msg_type()
        if isinstance(zero, TwistStamped):
            zero.header = encode.header(time.time(), self._base_frame)
        self._publisher.publish(zero)
