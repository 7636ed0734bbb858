"""A six-joint arm's geometry, read from its URDF: where the tool is, and how fast it may safely go from there."""

from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

JOINTS = 6
JOINT_MARGIN_RAD = 0.05
JOINT_BRAKING_S = 0.5  # A joint heads for its limit no faster than would take it there in this time.
HAND_M = 0.25  # Turns are weighed by the hand's length, so that they compare with travel.
TWIST_WEIGHTS = np.array([1, 1, 1, HAND_M, HAND_M, HAND_M])
# The tool slows down, and then stops, as the Jacobian's smallest singular value falls to these, in metres per radian.
SINGULAR_SLOW = 0.04
SINGULAR_STOP = 0.015
SINGULAR_FLOOR = 1e-6  # This avoids a division by zero.
AT_REST_RAD_S = 1e-9
LOOK_AHEAD_RAD = 0.01


class Chain:
    def __init__(self, urdf: str) -> None:
        """The first six joints turn about their z axes, and the seventh fixes the tool to the last."""
        joints = ElementTree.fromstring(urdf).findall("joint")[: JOINTS + 1]
        if len(joints) <= JOINTS:
            raise AdpError(f"The arm's URDF has {len(joints)} joints. Give it six that turn, and one for the tool.")
        self._origins = np.array([_origin(joint) for joint in joints])
        limits = [joint.findall("limit")[0] for joint in joints[:JOINTS]]
        self._low_rad = np.array([float(limit.get("lower", "-inf")) for limit in limits])
        self._high_rad = np.array([float(limit.get("upper", "inf")) for limit in limits])
        self._max_rad_s = np.array([float(limit.get("velocity", "inf")) for limit in limits])

    def pose(self, joints_rad: Array) -> Array:
        tool = self._frames(joints_rad)[-1]
        return np.concatenate([tool[:3, 3], Rotation.from_matrix(tool[:3, :3]).as_rotvec()])

    def safe_share(self, twist: Array, joints_rad: Array) -> float:
        """The share of a twist to keep, for the joints' top speeds, and on the way to their ends or a singularity."""
        if not twist.any():
            return 1.0
        left, singular_values, right = np.linalg.svd(self._jacobian(joints_rad))
        along_singular_axes = left.T @ (twist * TWIST_WEIGHTS) / singular_values.clip(min=SINGULAR_FLOOR)
        joints_rad_s = right.T @ along_singular_axes
        joint_share = self._joint_share(joints_rad, joints_rad_s)
        singularity_share = self._singularity_share(joints_rad, joints_rad_s, singular_values[-1])
        return min(joint_share, singularity_share)

    def _joint_share(self, joints_rad: Array, joints_rad_s: Array) -> float:
        room_rad = np.where(joints_rad_s > 0, self._high_rad - joints_rad, joints_rad - self._low_rad)
        allowed_rad_s = ((room_rad - JOINT_MARGIN_RAD) / JOINT_BRAKING_S).clip(0, self._max_rad_s)
        speeds_rad_s = np.abs(joints_rad_s)
        shares = allowed_rad_s / speeds_rad_s.clip(min=AT_REST_RAD_S)
        return float(np.min(shares, initial=1, where=speeds_rad_s > AT_REST_RAD_S))

    def _singularity_share(self, joints_rad: Array, joints_rad_s: Array, smallest_value: float) -> float:
        """Only motion towards a singularity is slowed, so the arm can always leave one."""
        if smallest_value < SINGULAR_SLOW:
            ahead_rad = joints_rad + joints_rad_s * LOOK_AHEAD_RAD / np.abs(joints_rad_s).max()
            smallest_ahead = np.linalg.svd(self._jacobian(ahead_rad), compute_uv=False)[-1]
            if smallest_ahead < smallest_value:
                return float(max(smallest_value - SINGULAR_STOP, 0) / (SINGULAR_SLOW - SINGULAR_STOP))
        return 1.0

    def _frames(self, joints_rad: Array) -> Array:
        """Each joint's frame, then the tool's, in the base frame."""
        cos = np.cos(joints_rad)
        sin = np.sin(joints_rad)
        turns = np.tile(np.eye(4), (JOINTS + 1, 1, 1))
        turns[:JOINTS, :2, :2] = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
        frames: Array = self._origins @ turns
        for joint in range(JOINTS):
            frames[joint + 1] = frames[joint] @ frames[joint + 1]
        return frames

    def _jacobian(self, joints_rad: Array) -> Array:
        """From the joints' speeds to the tool's twist, weighed by TWIST_WEIGHTS."""
        frames = self._frames(joints_rad)
        axes = frames[:JOINTS, :3, 2]
        levers_m = frames[-1, :3, 3] - frames[:JOINTS, :3, 3]
        return np.hstack([np.cross(axes, levers_m), HAND_M * axes]).T


def _origin(joint: ElementTree.Element) -> Array:
    """A joint's frame in its parent's, as a 4x4 transform."""
    origin = joint.findall("origin")[0]
    roll_pitch_yaw_rad = np.array(origin.attrib["rpy"].split(), float)
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", roll_pitch_yaw_rad).as_matrix()
    transform[:3, 3] = np.array(origin.attrib["xyz"].split(), float)
    return transform
