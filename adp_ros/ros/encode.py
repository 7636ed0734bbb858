"""From our arrays to standard ROS messages. decode.py goes the other way."""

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


def message_class(kind: str) -> Any:
    """The class for a name like std_msgs/msg/String."""
    package, _, name = kind.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def header(stamp_s: float, frame_id: str = "") -> Header:
    sec, nanosec = divmod(round(stamp_s * 1e9), 10**9)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame_id)


def _set_xyz(vector: Any, values: Array) -> None:
    vector.x = float(values[0])
    vector.y = float(values[1])
    vector.z = float(values[2])


def to_twist(twist: Array) -> Twist:
    message = Twist()
    _set_xyz(message.linear, twist[:3])
    _set_xyz(message.angular, twist[3:])
    return message


def to_pose(stamp: Header, pose: Array) -> PoseStamped:
    message = PoseStamped(header=stamp)
    quaternion = Rotation.from_rotvec(pose[3:]).as_quat()
    _set_xyz(message.pose.position, pose[:3])
    _set_xyz(message.pose.orientation, quaternion[:3])
    message.pose.orientation.w = float(quaternion[3])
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
    pairs = [KeyValue(key=key, value=_report_text(value)) for key, value in values.items()]
    return DiagnosticArray(header=stamp, status=[DiagnosticStatus(level=level, name=name, message=text, values=pairs)])


def _report_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def since_ms(stamp_s: float, *times_s: float) -> str:
    """How many milliseconds after the stamp each time lies, as a report's value."""
    return " ".join(f"{(time_s - stamp_s) * 1e3:.3f}" for time_s in times_s)
