"""Poses and twists. Both are six numbers in the arm's base frame.

A pose is a position in metres and a rotation vector in radians; a twist is m/s and rad/s.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

Array: TypeAlias = NDArray[Any]
PROPRIO_VALUES = 8  # a pose, then two fingers
JUMP_SHARE = 0.3
TOP_SPEEDS = (0.2, 1.07)  # a Jaco2's, in m/s and rad/s. Another arm may state its own.


@dataclass(frozen=True)
class ArmInfo:
    """What an arm is."""

    model: str
    base_frame: str
    joint_names: list[str]  # the arm's joints, then two fingers
    urdf: str = ""  # where we know its geometry
    top_speeds: tuple[float, float] = TOP_SPEEDS
    falls_short: bool = False  # ignores slow commands, and delivers less than the rest
    needs: str = ""  # what must happen before it can move
    has_gripper: bool = True


@dataclass(frozen=True)
class ArmState:
    """What an arm reports about itself."""

    pose: Array
    joints_rad: Array  # in the order of `ArmInfo.joint_names`
    fingers_rad: Array  # two angles; 0 is wide open


def integrate(pose: Array, twist: Array, dt_s: float) -> Array:
    """The pose after following `twist` for `dt_s`."""
    rotation = Rotation.from_rotvec(twist[3:] * dt_s) * Rotation.from_rotvec(pose[3:])
    return np.concatenate([pose[:3] + twist[:3] * dt_s, rotation.as_rotvec()])


def difference(target: Array, pose: Array) -> Array:
    """The twist that takes `pose` to `target` in one second, the short way round. Both may be rows of poses."""
    rotation = Rotation.from_rotvec(target[..., 3:]) * Rotation.from_rotvec(pose[..., 3:]).inv()
    return np.concatenate([target[..., :3] - pose[..., :3], rotation.as_rotvec()], axis=-1)


def compose(frame: Array, pose: Array) -> Array:
    """`pose` is given in `frame`. Returns it in the frame that `frame` itself is given in."""
    rotation = Rotation.from_rotvec(frame[3:])
    orientation = rotation * Rotation.from_rotvec(pose[3:])
    return np.concatenate([frame[:3] + rotation.apply(pose[:3]), orientation.as_rotvec()])


def invert(pose: Array) -> Array:
    """The outer frame, as seen from the pose."""
    return np.concatenate([-Rotation.from_rotvec(-pose[3:]).apply(pose[:3]), -pose[3:]])


def lengths(twists: Array) -> Array:
    """Of the linear and the angular half."""
    halves = twists.reshape(*twists.shape[:-1], 2, 3)
    return np.sqrt((halves * halves).sum(axis=-1))


def shorten(vector: Array, limit: float) -> Array:
    """Cap a vector's length and keep its direction."""
    length = float(np.sqrt(vector @ vector))
    return vector if length <= limit else vector * (limit / length)


def cap(twist: Array, linear: float, angular: float) -> Array:
    """Cap the two halves of a twist separately."""
    return np.concatenate([shorten(twist[:3], linear), shorten(twist[3:], angular)])


def proprio(pose: Array, fingers_rad: Array) -> Array:
    """Position, rotation vector and both fingers, as our action space defines them.

    A tool that points down is half a turn from the base frame, exactly where the usual rotation vector
    flips sign. Keeping its x component positive, with angles up to 2π, makes it continuous there.
    """
    state: Array = proprio_rows(pose[None], np.array([fingers_rad]))[0]
    return state


def proprio_rows(poses: Array, fingers_rad: Array) -> Array:
    """`proprio` for many poses at once."""
    states = np.column_stack([poses, fingers_rad])
    flipped = poses[:, 3] < 0
    states[flipped, 3:6] *= 1 - 2 * np.pi / np.linalg.norm(poses[flipped, 3:], axis=1, keepdims=True)
    return states


def is_near_proprio_jump(pose: Array) -> bool:
    """Whether a small turn of the tool could change the sign of that x component."""
    return bool(abs(pose[3]) <= JUMP_SHARE * np.linalg.norm(pose[3:]))
