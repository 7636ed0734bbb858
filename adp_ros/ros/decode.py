"""From our messages to arrays. The fields have the same names whether rclpy or a bag made the message."""

import json
from collections import deque
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.chunks import CHUNK_STEPS, Chunk
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

FORMAT = 1  # of what our topics hold, as the `run` topic states it
CHUNK_JOINTS = ["tool", "gripper"]
SAME_STAMP_S = 1e-5
SAME_STEP_S = 1e-6


class HasStamp(Protocol):
    def stamp_s(self) -> float: ...


StampedMessage = TypeVar("StampedMessage", bound=HasStamp)


def seconds(time: Any) -> float:
    return float(time.sec + time.nanosec / 1e9)


def _xyz(vector: Any) -> list[float]:
    return [vector.x, vector.y, vector.z]


def position_and_quaternion(message: Any) -> list[float]:
    orientation = message.pose.orientation
    return [*_xyz(message.pose.position), *_xyz(orientation), orientation.w]


def pose(message: Any) -> Array:
    """A position and a rotation vector."""
    return pose_of(message.pose.position, message.pose.orientation)


def pose_of(position: Any, quaternion: Any) -> Array:
    rotation = Rotation.from_quat([*_xyz(quaternion), quaternion.w])
    return np.array([*_xyz(position), *rotation.as_rotvec()])


def fingers_rad(joint_state: Any) -> Array:
    return np.array(joint_state.position[-2:])


def action(message: Any, step: int = 0) -> list[float]:
    """The twist and the gripper of one point."""
    point = message.points[step]
    twist = point.velocities[0]
    gripper = point.transforms[1].translation.x
    return [*_xyz(twist.linear), *_xyz(twist.angular), gripper]


def chunk(message: Any, base_frame: str | None = None) -> Chunk | None:
    """None unless it is 8 evenly spaced steps of our two joints, in the base frame."""
    points = message.points
    if list(message.joint_names) != CHUNK_JOINTS or len(points) != CHUNK_STEPS:
        return None
    if base_frame and message.header.frame_id not in ("", base_frame):
        return None
    if any(not point.velocities or len(point.transforms) < 2 for point in points):
        return None
    starts_s = [seconds(point.time_from_start) for point in points]
    steps_s = [later_s - earlier_s for earlier_s, later_s in pairwise(starts_s)]
    if max(steps_s) - min(steps_s) > SAME_STEP_S:
        return None
    rows = [action(message, step) for step in range(CHUNK_STEPS)]
    return Chunk(seconds(message.header.stamp), steps_s[0], np.array(rows))


def report(message: Any) -> dict[str, str]:
    """The keys and values of a DiagnosticArray."""
    values = {}
    for status in message.status:
        for pair in status.values:
            values[pair.key] = pair.value
    return values


def run(message: Any) -> dict[str, Any]:
    """The run's settings and checkpoint. Empty if the text is another program's."""
    try:
        found = json.loads(message.data)
        version = found["adp_format"]
    except (ValueError, TypeError, KeyError):
        return {}
    if version != FORMAT:
        raise AdpError(f"The bag has format {version}, and this release reads {FORMAT}. Update adp_ros.")
    return dict(found)


def frame_stamps_s(trace: Any) -> list[float]:
    """Of the frames that a call used, scene first."""
    stamp_s = seconds(trace.header.stamp)
    offsets_ms = report(trace)["frames_ms"].split()
    return [stamp_s + float(offset_ms) / 1e3 for offset_ms in offsets_ms]


def take_frame(held: deque[StampedMessage], stamp_s: float) -> StampedMessage | None:
    """The message with this stamp. Those before it are dropped, since no later call uses them."""
    for i, message in enumerate(held):
        if abs(message.stamp_s() - stamp_s) < SAME_STAMP_S:
            for _ in range(i):
                held.popleft()
            return message
    return None
