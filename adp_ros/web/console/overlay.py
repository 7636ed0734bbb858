"""Draw on a frame where the policy means to go, and where things stood in the reference view."""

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

OPEN_RGB = (80, 235, 120)
CLOSED_RGB = (255, 170, 30)
PATH_RGB = (255, 255, 255)
EDGE_RGB = (20, 20, 20)
GHOST_RGB = (255, 60, 220)
GHOST_SHARE = 0.35
GHOST_EDGE_LEVELS = (30, 80)  # Canny's two thresholds
FARTHEST_PX = 1e4  # which keeps a point far outside the frame within OpenCV's integers
NEAREST_M = 0.02  # in front of the lens


@dataclass(frozen=True)
class PinholeCamera:
    """Its z looks forward and y down, as ROS's optical frames do."""

    position_m: Array
    rotation: Rotation
    intrinsics: Array  # fx, fy, cx, cy

    @classmethod
    def of_scene(cls, settings: Settings) -> "PinholeCamera | None":
        """None for a real camera whose pose is not set."""
        if settings.camera_pose:
            pose = settings.camera_pose
            return cls(np.array(pose[:3]), Rotation.from_rotvec(pose[3:]), np.array(settings.camera_intrinsics))
        if settings.camera_views:
            return None
        rotation, _ = Rotation.align_vectors([camera_pose.RIGHT, camera_pose.UP], [[1, 0, 0], [0, -1, 0]])
        width, height = jpeg.FRAME_SIZE
        focal_px = height / 2 / math.tan(math.radians(camera_pose.FOVY_DEG) / 2)
        intrinsics = np.array([focal_px, focal_px, (width - 1) / 2, (height - 1) / 2])
        return cls(np.array(camera_pose.POSITION_M), rotation, intrinsics)

    def project(self, points_m: Array) -> Array | None:
        """Base-frame points as pixels, unless one is behind the lens."""
        in_camera_m = self.rotation.inv().apply(points_m - self.position_m)
        if not (in_camera_m[:, 2] > NEAREST_M).all():
            return None
        pixels: Array = in_camera_m[:, :2] / in_camera_m[:, 2:] * self.intrinsics[:2] + self.intrinsics[2:]
        return pixels


def draw_chunk(frame: Array, camera: PinholeCamera, tool_m: Array, chunk: Chunk) -> None:
    """A dot for each step, from where the tool was in the chunk's frame. Its colour is the gripper's."""
    offsets_m = chunk.actions[:, :3].cumsum(axis=0) * chunk.step_s
    path_m = tool_m + np.vstack([np.zeros(3), offsets_m])
    pixels = camera.project(path_m)
    if pixels is None:
        return
    points = pixels.clip(-FARTHEST_PX, FARTHEST_PX).round().astype(np.int32)
    cv2.polylines(frame, [points], False, EDGE_RGB, 4, cv2.LINE_AA)
    cv2.polylines(frame, [points], False, PATH_RGB, 2, cv2.LINE_AA)
    for point, gripper in zip(points[1:].tolist(), chunk.actions[:, 6], strict=True):
        cv2.circle(frame, point, 5, EDGE_RGB, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(frame, point, 4, OPEN_RGB if gripper > 0.5 else CLOSED_RGB, cv2.FILLED, cv2.LINE_AA)


def with_ghost(frame: Array, reference: Array) -> Array:
    """The camera is aimed rightly when the ghost's outlines lie on the live picture's."""
    ghost = cv2.resize(reference, jpeg.FRAME_SIZE, interpolation=cv2.INTER_CUBIC)
    blended = cv2.addWeighted(frame, 1 - GHOST_SHARE, ghost, GHOST_SHARE, 0)
    blended[cv2.Canny(ghost, *GHOST_EDGE_LEVELS) > 0] = GHOST_RGB
    return blended
