"""Draw the scene from its positions alone, so that drawing can run in another process than the physics."""

import cv2
import mujoco
import numpy as np

from adp_ros.control.poses import Array
from adp_ros.jpeg import FRAME_SIZE
from adp_ros.sim import disturbances, scene

WIDTH, HEIGHT = FRAME_SIZE
FRAME_VALUES = HEIGHT * WIDTH * 3
FLICKER_PER_LEVEL = 0.01 / 3  # the share by which the brightness varies, for each level of noise


class SimCamera:
    def __init__(self) -> None:
        self._model = scene.build_model()
        self._data = mujoco.MjData(self._model)
        self._renderer = mujoco.Renderer(self._model, HEIGHT, WIDTH)

    def render(self, qpos: Array, view: str = "scene") -> Array:
        """An RGB frame of the world at MuJoCo positions `qpos`."""
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        self._renderer.update_scene(self._data, view)
        frame: Array = self._renderer.render()
        return frame

    def shift(self, seed: int, shift_m: float) -> None:
        """Move the scene camera from its usual place. 0 puts it back."""
        disturbances.place_scene_camera(self._model, seed, shift_m)

    def close(self) -> None:
        self._renderer.close()


class SensorNoise:
    """What a real camera adds to a still scene. Without it, pixels that never change would flatter reuse."""

    def __init__(self, levels: float, seed: int) -> None:
        """`levels` is the noise's standard deviation, out of 255."""
        self._levels = levels
        self._rng = np.random.default_rng(seed)
        # Drawing a million numbers takes longer than the model does, so each frame cuts its own from a longer row.
        self._row = levels * self._rng.standard_normal(2 * FRAME_VALUES, np.float32)

    def add_to(self, frame: Array) -> Array:
        if not self._levels:
            return frame
        start = self._rng.integers(FRAME_VALUES)
        noise = self._row[start : start + FRAME_VALUES].reshape(frame.shape)
        brightness = self._rng.normal(1, self._levels * FLICKER_PER_LEVEL)
        return cv2.addWeighted(frame, brightness, noise, 1, 0, dtype=cv2.CV_8U)
