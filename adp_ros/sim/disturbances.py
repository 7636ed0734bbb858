"""Two ways in which a lab's picture changes overnight, for `adp eval --stress`."""

import cv2
import mujoco
import numpy as np

from adp_ros.control.poses import Array
from adp_ros.sim import camera_pose

SHIFT_M = 0.02
DIM_SHARE = 0.5  # of every pixel's level


def place_scene_camera(model: mujoco.MjModel, seed: int, shift_m: float) -> None:
    """This far from its usual place, in a direction that the seed chooses."""
    direction = np.random.default_rng([seed, 3]).standard_normal(3)
    model.camera("scene").pos = camera_pose.POSITION_M + shift_m * direction / np.linalg.norm(direction)


def dim(frame: Array) -> Array:
    return cv2.convertScaleAbs(frame, alpha=DIM_SHARE)
