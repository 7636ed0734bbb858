"""The spectator's view, as a job for a background process."""

import atexit
import functools
from typing import TYPE_CHECKING

from adp_ros import jpeg
from adp_ros.control.poses import Array

if TYPE_CHECKING:
    from adp_ros.sim.spectator import SpectatorCamera

QUALITY = 85


def spectator_jpeg(qpos: Array) -> bytes:
    return jpeg.encode(spectator_frame(qpos), QUALITY)


def spectator_frame(qpos: Array) -> Array:
    return _camera().render(qpos)


@functools.cache
def _camera() -> "SpectatorCamera":
    from adp_ros.sim.spectator import SpectatorCamera  # so that only the process that draws needs OpenGL

    camera = SpectatorCamera()
    atexit.register(camera.close)
    return camera
