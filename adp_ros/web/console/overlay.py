"""Draw on a frame what the policy dropped, and where it means to go."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros import jpeg
from adp_ros.control.chunks import Chunk
from adp_ros.control.poses import Array
from adp_ros.settings import Settings
from adp_ros.sim import camera_pose

OPEN_RGB, CLOSED_RGB, EDGE_RGB = (80, 235, 120), (255, 170, 30), (20, 20, 20)
NEAREST_M = 0.02  # in front of the lens


@dataclass(frozen=True)
class Lens:
    """A pinhole camera whose z looks forward and y down, as ROS's optical frames do."""

    position_m: Array
    rotation: Rotation
    intrinsics: Array  # fx, fy, cx, cy

    @classmethod
    def of_scene(cls, settings: Settings) -> "Lens | None":
        if pose := settings.camera_pose:
            return cls(np.array(pose[:3]), Rotation.from_rotvec(pose[3:]), np.array(settings.camera_intrinsics))
        if settings.camera_views:
            return None
        right, up = np.array(camera_pose.RIGHT), np.array(camera_pose.UP)
        rotation, _ = Rotation.align_vectors([right, up], [[1, 0, 0], [0, -1, 0]])
        width, height = jpeg.FRAME_SIZE
        focal = height / 2 / math.tan(math.radians(camera_pose.FOVY_DEG) / 2)
        centre = (width - 1) / 2, (height - 1) / 2
        return cls(np.array(camera_pose.POSITION_M), rotation, np.array([focal, focal, *centre]))

    def project(self, points_m: Array) -> Array | None:
        """Base-frame points as pixels, unless one is behind the lens."""
        seen_m = self.rotation.inv().apply(points_m - self.position_m)
        if not (seen_m[:, 2] > NEAREST_M).all():
            return None
        pixels: Array = seen_m[:, :2] / seen_m[:, 2:] * self.intrinsics[:2] + self.intrinsics[2:]
        return pixels


def draw_chunk(frame: Array, lens: Lens, tool_m: Array, chunk: Chunk) -> None:
    """A dot for each step, from where the tool was in the chunk's frame. Its colour is the gripper's."""
    path_m = tool_m + np.vstack([np.zeros(3), chunk.actions[:, :3].cumsum(axis=0) * chunk.step_s])
    pixels = lens.project(path_m)
    if pixels is None:
        return
    points = pixels.clip(-1e4, 1e4).round().astype(np.int32)
    cv2.polylines(frame, [points], False, EDGE_RGB, 4, cv2.LINE_AA)
    cv2.polylines(frame, [points], False, (255, 255, 255), 2, cv2.LINE_AA)
    for point, gripper in zip(points[1:].tolist(), chunk.actions[:, 6], strict=True):
        cv2.circle(frame, point, 5, EDGE_RGB, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(frame, point, 4, OPEN_RGB if gripper > 0.5 else CLOSED_RGB, cv2.FILLED, cv2.LINE_AA)
