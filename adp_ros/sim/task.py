"""The task: where the objects start, and what counts as done."""

import numpy as np

from adp_ros.sim.scene import CUBE_SIDE_M, PLATE_HEIGHT_M, PLATE_RADIUS_M
from adp_ros.sim.world import World

NAME = "cube"
INSTRUCTION = "put the cube on the plate"
TIME_LIMIT_S = 30.0
AREA_M = np.array([[-0.2, -0.62], [0.2, -0.42]])  # opposite corners, in xy
MIN_SEPARATION_M = 0.22  # leaves room for an open finger between the cube and the plate


def arrange(world: World, seed: int) -> None:
    """Put the cube and the plate at random places, the same ones for the same seed."""
    rng = np.random.default_rng(seed)
    cube_xy = plate_xy = np.zeros(2)
    while np.linalg.norm(cube_xy - plate_xy) < MIN_SEPARATION_M:
        cube_xy, plate_xy = rng.uniform(AREA_M[0], AREA_M[1], size=(2, 2))
    world.place("cube", np.array([*cube_xy, CUBE_SIDE_M / 2]), rng.uniform(-np.pi, np.pi))
    world.place("plate", np.array([*plate_xy, PLATE_HEIGHT_M / 2]))


def succeeded(world: World) -> bool:
    """The cube rests on the plate, inside its rim, and nothing else touches it."""
    offset_m = world.position_m("cube") - world.position_m("plate")
    return bool(
        np.linalg.norm(offset_m[:2]) < PLATE_RADIUS_M - CUBE_SIDE_M / 2
        and np.linalg.norm(world.data.joint("cube").qvel[:3]) < 0.005
        and world.touching("cube") == {"plate"}
        and world.arm_state().fingers_rad.max() < 0.8
    )
