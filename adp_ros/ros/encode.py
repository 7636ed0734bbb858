"""From our arrays to standard ROS messages. data/decode.py goes the other way."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PoseStamped, Transform, Twist
from rclpy.duration import Duration as Wait
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from trajectory_msgs.msg import MultiDOFJointTrajectory, MultiDOFJointTrajectoryPoint

from adp_ros.control.chunks import Chunk
from adp_ros.control.poses import Array
from adp_ros.ros.decode import CHUNK_JOINTS

LAST_WORDS = Wait(seconds=0.1)  # how long an exiting node waits for its last messages to arrive


def of_kind(kind: str) -> Any:
    """The class for a name like std_msgs/msg/String."""
    package, _, name = kind.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def header(stamp_s: float, frame_id: str = "") -> Header:
    sec, nanosec = divmod(round(stamp_s * 1e9), 10**9)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame_id)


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


def to_chunk(stamp: Header, chunk: Chunk) -> MultiDOFJointTrajectory:
    return to_actions(stamp, chunk.actions, chunk.step_s)


def to_actions(stamp: Header, actions: Iterable[Array], step_s: float = 0.0) -> MultiDOFJointTrajectory:
    message = MultiDOFJointTrajectory(header=stamp, joint_names=CHUNK_JOINTS)
    for step, action in enumerate(actions):
        gripper = Transform()
        gripper.translation.x = float(action[6])
        sec, nanosec = divmod(round(step * step_s * 1e9), 10**9)
        message.points.append(
            MultiDOFJointTrajectoryPoint(
                transforms=[Transform(), gripper],
                velocities=[to_twist(action[:6]), Twist()],
                time_from_start=Duration(sec=sec, nanosec=nanosec),
            )
        )
    return message


def to_report(
    stamp: Header, name: str, text: str, values: Mapping[str, object], healthy: bool = True
) -> DiagnosticArray:
    level = DiagnosticStatus.OK if healthy else DiagnosticStatus.ERROR
    pairs = [KeyValue(key=k, value=str(v).lower() if isinstance(v, bool) else str(v)) for k, v in values.items()]
    return DiagnosticArray(header=stamp, status=[DiagnosticStatus(level=level, name=name, message=text, values=pairs)])


def since_ms(stamp_s: float, *times_s: float) -> str:
    return " ".join(f"{(time_s - stamp_s) * 1e3:.3f}" for time_s in times_s)
