"""The whole simulated arm, with light and shadows, for people to watch. No policy sees it."""

import mujoco
import numpy as np

from adp_ros import jpeg
from adp_ros.control.poses import Array
from adp_ros.sim import scene

LOOK_AT_M = (0.0, -0.31, 0.21)
DISTANCE_M = 1.28
AZIMUTH_DEG = 128
ELEVATION_DEG = -21
SHADOW_MAP_PX = 1024
TABLE_HALF_M = (0.5, 0.48, 0.02)
TABLE_MIDDLE_M = (0.0, -0.33, -0.034)
BACKDROP_RGB = np.array([24, 28, 38], np.uint8)
ARM_RGBA = (0.36, 0.38, 0.44, 1)  # lighter than carbon, which would hide its shape
DARK_LEVEL = 0.3  # of a colour: only the arm's links are darker in every channel
LAMP_M = np.array([-0.8, -1.5, 2.0])  # not above the table, which would be speckled right under it


class SpectatorCamera:
    def __init__(self) -> None:
        self._model = _staged(scene.build_spec()).compile()
        self._data = mujoco.MjData(self._model)
        width, height = jpeg.FRAME_SIZE
        self._renderer = mujoco.Renderer(self._model, height, width)
        self._camera = mujoco.MjvCamera()
        self._camera.lookat = LOOK_AT_M
        self._camera.distance = DISTANCE_M
        self._camera.azimuth = AZIMUTH_DEG
        self._camera.elevation = ELEVATION_DEG

    def render(self, qpos: Array) -> Array:
        self._data.qpos[:] = qpos
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        self._renderer.update_scene(self._data, self._camera)
        frame: Array = self._renderer.render()
        return np.maximum(frame, BACKDROP_RGB)  # in place of black, since drawing a sky would double the time

    def close(self) -> None:
        self._renderer.close()


def _staged(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """The same bodies and joints, on a table with edges and under a lamp."""
    table = spec.geom("table")  # It stays a plane, which casts no speckled shadow on itself.
    table.size = (*TABLE_HALF_M[:2], 1)
    table.pos = (*TABLE_MIDDLE_M[:2], 0)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=TABLE_HALF_M, pos=TABLE_MIDDLE_M, rgba=table.rgba)
    for geom in spec.geoms:
        if max(geom.rgba[:3]) < DARK_LEVEL:
            geom.rgba = ARM_RGBA
    (lamp,) = spec.lights
    lamp.type = mujoco.mjtLightType.mjLIGHT_SPOT
    lamp.pos = LAMP_M
    lamp.dir = TABLE_MIDDLE_M - LAMP_M
    lamp.cutoff = 30
    lamp.exponent = 1
    lamp.diffuse = (0.6, 0.6, 0.57)
    lamp.specular = (0.3, 0.3, 0.3)
    lamp.castshadow = True
    spec.visual.headlight.ambient = (0.42, 0.42, 0.44)
    spec.visual.headlight.diffuse = (0.25, 0.25, 0.25)
    spec.visual.quality.shadowsize = SHADOW_MAP_PX
    spec.visual.quality.numslices = 28
    spec.visual.quality.offsamples = 4
    spec.stat.extent = 1.0
    spec.visual.map.znear = 0.3
    spec.visual.map.zfar = 5  # Unused props wait beyond it.
    return spec
