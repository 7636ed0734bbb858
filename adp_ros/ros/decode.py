"""From our messages to arrays. The fields have the same names whether rclpy or a bag made the message."""

import json
from collections import deque
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.chunks import CHUNK_STEPS, Chunk
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

if TYPE_CHECKING:
    from adp_ros.bags.reader import Message

FORMAT = 1  # of what our topics hold, as the `run` topic states it
CHUNK_JOINTS = ["tool", "gripper"]
SAME_STAMP_S = 1e-5


def seconds(time: Any) -> float:
    return float(time.sec + time.nanosec / 1e9)


def _xyz(vector: Any) -> list[float]:
    return [vector.x, vector.y, vector.z]


def position_and_quaternion(message: Any) -> list[float]:
    return [*_xyz(message.pose.position), *_xyz(message.pose.orientation), message.pose.orientation.w]


def pose(message: Any) -> Array:
    values = position_and_quaternion(message)
    return np.array([*values[:3], *Rotation.from_quat(values[3:]).as_rotvec()])


def fingers_rad(joint_state: Any) -> Array:
    return np.array(joint_state.position[-2:])


def action(message: Any, step: int = 0) -> list[float]:
    """The twist and the gripper of one point."""
    point = message.points[step]
    return [*_xyz(point.velocities[0].linear), *_xyz(point.velocities[0].angular), point.transforms[1].translation.x]


def chunk(message: Any, base_frame: str | None = None) -> Chunk | None:
    """None unless it is 8 evenly spaced steps of our two joints, in the base frame."""
    points = message.points
    if list(message.joint_names) != CHUNK_JOINTS or (base_frame and message.header.frame_id not in ("", base_frame)):
        return None
    if len(points) != CHUNK_STEPS or any(not point.velocities or len(point.transforms) < 2 for point in points):
        return None
    steps_s = [b - a for a, b in pairwise(seconds(point.time_from_start) for point in points)]
    if max(steps_s) - min(steps_s) > 1e-6:
        return None
    rows = [action(message, step) for step in range(CHUNK_STEPS)]
    return Chunk(seconds(message.header.stamp), steps_s[0], np.array(rows))


def report(message: Any) -> dict[str, str]:
    return {pair.key: pair.value for status in message.status for pair in status.values}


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
    return [seconds(trace.header.stamp) + float(ms) / 1e3 for ms in report(trace)["frames_ms"].split()]


def take_frame(held: "deque[Message]", stamp_s: float) -> "Message | None":
    """The message with this stamp. Those before it are dropped, since no later call uses them."""
    for i, message in enumerate(held):
        if abs(message.stamp_s() - stamp_s) < SAME_STAMP_S:
            for _ in range(i):
                held.popleft()
            return message
    return None
