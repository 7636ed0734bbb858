"""A six-joint arm's geometry, read from its URDF: where the tool is, and how fast it may safely go from there."""

from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.poses import Array

JOINTS = 6
JOINT_MARGIN_RAD, JOINT_BRAKING_S = 0.05, 0.5  # a joint heads for its limit at no more than room / this time
# Of the Jacobian's smallest singular value, in metres per radian, with turns weighed by the hand's length.
SINGULAR_SLOW, SINGULAR_STOP, HAND_M = 0.04, 0.015, 0.25
LOOK_AHEAD_RAD = 0.01


class Chain:
    def __init__(self, urdf: str) -> None:
        """The first six joints turn about their z axes, and the seventh fixes the tool to the last."""
        joints = ElementTree.fromstring(urdf).findall("joint")[: JOINTS + 1]
        self._origins = np.tile(np.eye(4), (JOINTS + 1, 1, 1))
        for transform, joint in zip(self._origins, joints, strict=True):
            xyz, rpy = (np.array(joint.findall("origin")[0].attrib[key].split(), float) for key in ("xyz", "rpy"))
            transform[:3, :3], transform[:3, 3] = Rotation.from_euler("xyz", rpy).as_matrix(), xyz
        limits = [joint.findall("limit")[0] for joint in joints[:JOINTS]]
        self._low_rad, self._high_rad, self._max_rad_s = (
            np.array([float(limit.get(key, default)) for limit in limits])
            for key, default in (("lower", "-inf"), ("upper", "inf"), ("velocity", "inf"))
        )

    def pose(self, joints_rad: Array) -> Array:
        tool = self._frames(joints_rad)[-1]
        return np.concatenate([tool[:3, 3], Rotation.from_matrix(tool[:3, :3]).as_rotvec()])

    def safe_share(self, twist: Array, joints_rad: Array) -> float:
        """The share of a twist to keep, for the joints' top speeds, and on the way to their ends or a singularity."""
        if not twist.any():
            return 1.0
        left, singular, right = np.linalg.svd(self._jacobian(joints_rad))
        joints_rad_s = right.T @ (left.T @ (twist * [1, 1, 1, HAND_M, HAND_M, HAND_M]) / singular.clip(min=1e-6))
        room_rad = np.where(joints_rad_s > 0, self._high_rad - joints_rad, joints_rad - self._low_rad)
        allowed_rad_s = ((room_rad - JOINT_MARGIN_RAD) / JOINT_BRAKING_S).clip(0, self._max_rad_s)
        speeds_rad_s = np.abs(joints_rad_s)
        share = np.min(allowed_rad_s / speeds_rad_s.clip(min=1e-9), initial=1, where=speeds_rad_s > 1e-9)
        if singular[-1] < SINGULAR_SLOW:
            ahead_rad = joints_rad + joints_rad_s * LOOK_AHEAD_RAD / speeds_rad_s.max()
            if np.linalg.svd(self._jacobian(ahead_rad), compute_uv=False)[-1] < singular[-1]:
                share = min(share, max(singular[-1] - SINGULAR_STOP, 0) / (SINGULAR_SLOW - SINGULAR_STOP))
        return float(share)

    def _frames(self, joints_rad: Array) -> Array:
        """Each joint's frame, then the tool's, in the base frame."""
        turns = np.tile(np.eye(4), (JOINTS + 1, 1, 1))
        cos, sin = np.cos(joints_rad), np.sin(joints_rad)
        turns[:JOINTS, :2, :2] = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
        frames: Array = self._origins @ turns
        for i in range(JOINTS):
            frames[i + 1] = frames[i] @ frames[i + 1]
        return frames

    def _jacobian(self, joints_rad: Array) -> Array:
        frames = self._frames(joints_rad)
        axes, levers_m = frames[:JOINTS, :3, 2], frames[-1, :3, 3] - frames[:JOINTS, :3, 3]
        return np.hstack([np.cross(axes, levers_m), HAND_M * axes]).T
