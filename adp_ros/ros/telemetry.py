"""What the driver publishes about the arm: its description once, and its motion at every tick."""

import numpy as np
from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.control.chunks import Chunk
from adp_ros.control.controller import Command
from adp_ros.control.poses import ArmInfo, ArmState, Array, integrate
from adp_ros.ros import encode, topics
from adp_ros.ros.node import LATCHED

GRIPPING_RAD = 0.15  # beyond open


class Telemetry:
    def __init__(self, node: Node, arm: ArmInfo, open_rad: float) -> None:
        self._arm = arm
        self._open_rad = open_rad
        self.gripper_open = True  # as commanded, or without a command as the fingers stand
        self.twists = node.create_publisher(TwistStamped, topics.COMMANDED_TWIST, 20)
        self._commanded = node.create_publisher(PoseStamped, topics.COMMANDED_POSE, 20)
        self._measured = node.create_publisher(PoseStamped, topics.MEASURED_POSE, 20)
        self._joints = node.create_publisher(JointState, topics.JOINT_STATES, 20)
        self._actions = node.create_publisher(MultiDOFJointTrajectory, topics.ACTION, 20)
        self._paths = node.create_publisher(Path, topics.PLANNED_PATH, 1)
        self._pose: Array | None = None
        if arm.urdf:
            node.create_publisher(String, topics.ROBOT_DESCRIPTION, LATCHED).publish(String(data=arm.urdf))

    def publish_zero_twist(self, now_s: float) -> None:
        self.twists.publish(TwistStamped(header=encode.header(now_s, self._arm.base_frame)))

    def publish_path(self, chunk: Chunk) -> None:
        """Where this chunk alone would take the tool from here, before any limit."""
        if self._pose is None or not self._paths.get_subscription_count():
            return
        poses = [self._pose]
        for action in chunk.actions:
            poses.append(integrate(poses[-1], action[:6], chunk.step_s))
        stamp = encode.header(chunk.stamp_s, self._arm.base_frame)
        self._paths.publish(Path(header=stamp, poses=[encode.to_pose(stamp, pose) for pose in poses]))

    def publish(self, now_s: float, state: ArmState, command: Command) -> None:
        self._pose = state.pose
        stamp = encode.header(now_s, self._arm.base_frame)
        self.twists.publish(TwistStamped(header=stamp, twist=encode.to_twist(command.twist)))
        self._commanded.publish(encode.to_pose(stamp, command.pose))
        self._measured.publish(encode.to_pose(stamp, state.pose))
        angles_rad = [*state.joints_rad.tolist(), *state.fingers_rad.tolist()]
        self._joints.publish(JointState(header=stamp, name=self._arm.joint_names, position=angles_rad))
        if command.gripper_open is None:
            self.gripper_open = bool(state.fingers_rad.mean() < self._open_rad + GRIPPING_RAD)
        else:
            self.gripper_open = command.gripper_open
        if self._actions.get_subscription_count():
            self._actions.publish(encode.to_actions(stamp, [np.append(command.wanted, self.gripper_open)]))
