"""Between standard ROS messages and our arrays."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PoseStamped, Transform, Twist
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from trajectory_msgs.msg import MultiDOFJointTrajectory, MultiDOFJointTrajectoryPoint

from adp_ros.control.chunks import CHUNK_STEPS, Chunk
from adp_ros.control.poses import Array

CHUNK_JOINTS = ["tool", "gripper"]


def seconds(time: Time | Duration) -> float:
    return float(time.sec + time.nanosec / 1e9)


def header(stamp_s: float, frame_id: str = "") -> Header:
    sec, nanosec = divmod(round(stamp_s * 1e9), 10**9)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame_id)


def _xyz(vector: Any) -> list[float]:
    return [vector.x, vector.y, vector.z]


def to_twist(twist: Array) -> Twist:
    message = Twist()
    linear, angular = message.linear, message.angular
    linear.x, linear.y, linear.z, angular.x, angular.y, angular.z = twist.tolist()
    return message


def to_pose(stamp: Header, pose: Array) -> PoseStamped:
    message = PoseStamped(header=stamp)
    position, turn = message.pose.position, message.pose.orientation
    position.x, position.y, position.z = pose[:3].tolist()
    turn.x, turn.y, turn.z, turn.w = Rotation.from_rotvec(pose[3:]).as_quat().tolist()
    return message


def from_pose(message: PoseStamped) -> Array:
    turn = message.pose.orientation
    return np.array([*_xyz(message.pose.position), *Rotation.from_quat([*_xyz(turn), turn.w]).as_rotvec()])


def to_chunk(stamp: Header, chunk: Chunk) -> MultiDOFJointTrajectory:
    message = MultiDOFJointTrajectory(header=stamp, joint_names=CHUNK_JOINTS)
    for step, action in enumerate(chunk.actions):
        gripper = Transform()
        gripper.translation.x = float(action[6])
        sec, nanosec = divmod(round(step * chunk.step_s * 1e9), 10**9)
        message.points.append(
            MultiDOFJointTrajectoryPoint(
                transforms=[Transform(), gripper],
                velocities=[to_twist(action[:6]), Twist()],
                time_from_start=Duration(sec=sec, nanosec=nanosec),
            )
        )
    return message


def from_chunk(message: MultiDOFJointTrajectory, base_frame: str) -> Chunk | None:
    """None unless it is 8 evenly spaced steps of our two joints, in the base frame."""
    points = message.points
    if list(message.joint_names) != CHUNK_JOINTS or message.header.frame_id not in ("", base_frame):
        return None
    if len(points) != CHUNK_STEPS or any(not point.velocities or len(point.transforms) < 2 for point in points):
        return None
    steps_s = [b - a for a, b in pairwise(seconds(point.time_from_start) for point in points)]
    if max(steps_s) - min(steps_s) > 1e-6:
        return None
    rows = [
        [*_xyz(p.velocities[0].linear), *_xyz(p.velocities[0].angular), p.transforms[1].translation.x] for p in points
    ]
    return Chunk(seconds(message.header.stamp), steps_s[0], np.array(rows))


def to_report(
    stamp: Header, name: str, text: str, values: Mapping[str, object], healthy: bool = True
) -> DiagnosticArray:
    level = DiagnosticStatus.OK if healthy else DiagnosticStatus.ERROR
    pairs = [KeyValue(key=k, value=str(v).lower() if isinstance(v, bool) else str(v)) for k, v in values.items()]
    return DiagnosticArray(header=stamp, status=[DiagnosticStatus(level=level, name=name, message=text, values=pairs)])


def from_report(message: DiagnosticArray) -> dict[str, str]:
    return {pair.key: pair.value for status in message.status for pair in status.values}
