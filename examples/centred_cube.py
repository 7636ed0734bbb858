"""A simulated task of your own: the cube must end near the middle of the plate.

Try it with: adp run task:=examples/centred_cube.py:CentredCube
"""

import numpy as np

from adp_ros.sim.layout import Layout
from adp_ros.sim.task import Task
from adp_ros.sim.world import World

PLATE_XY_M = np.array([0.13, -0.52])  # in the arm's base frame
WITHIN_M = 0.025


class CentredCube(Task):
    instruction = "put the cube on the plate"  # words that the bundled policy knows
    target = "cube"
    goal = "plate"

    def layout(self, seed: int, distractors: bool) -> Layout:
        """The plate always stands in one place, and the cube anywhere on the other side."""
        rng = np.random.default_rng(seed)
        cube_xy_m = rng.uniform([-0.2, -0.6], [-0.1, -0.44])
        cube_yaw_rad = rng.uniform(-np.pi, np.pi)
        return {"cube": (cube_xy_m, cube_yaw_rad), "plate": (PLATE_XY_M, 0.0)}

    def succeeded(self, world: World) -> bool:
        offset_m = world.position_m("cube") - world.position_m("plate")
        is_centred = bool(np.linalg.norm(offset_m[:2]) < WITHIN_M)
        is_let_go = world.touching("cube") == {"plate"}
        return is_centred and is_let_go
