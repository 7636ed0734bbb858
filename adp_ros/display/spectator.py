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
    return jpeg.encode(_camera().render(qpos), QUALITY)


@functools.cache
def _camera() -> "SpectatorCamera":
    from adp_ros.sim.spectator import SpectatorCamera  # so that only the process that draws needs OpenGL

    camera = SpectatorCamera()
    atexit.register(camera.close)
    return camera
