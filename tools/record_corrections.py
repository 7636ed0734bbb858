"""Record what a supervisor would: `python tools/record_corrections.py CHECKPOINT DIR [COUNT]`.

The policy plays the cube task in the simulator. Where it is about to miss its grasp, the scripted operator takes over,
and what follows is saved in DIR as a correction, until DIR has COUNT. Run it with test/support on PYTHONPATH.
"""

import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
from demos import Tape, demonstrate, drive

from adp_ros import jpeg
from adp_ros.control.poses import proprio
from adp_ros.datasets import episodes
from adp_ros.policy import Policy
from adp_ros.sim import expert, tasks
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.operator import ScriptedOperator
from adp_ros.sim.world import World

FIRST_SEED = 20_000  # far from those of the demonstrations and of the evaluation
PATIENCE_S = 7.0  # The operator has the cube after about 4.
LIFTED_M = 0.02


def misses_its_grasp(policy, camera, world):
    """Plays until it lifts the cube, closes beside it, or takes too long."""
    start_z_m = world.position_m("cube")[2]

    def act(world):
        state = world.arm_state()
        frame = camera.render(world.data.qpos)
        return policy.predict([frame], tasks.CUBE.instruction, proprio(state.pose, state.fingers_rad)).actions[0]

    for now_s, state, command in drive(world, lambda world: np.clip(act(world), [-1] * 6 + [0], 1)):
        cube_m = world.position_m("cube")
        if cube_m[2] > start_z_m + LIFTED_M:
            return False
        is_beside = np.linalg.norm((cube_m - state.pose[:3])[:2]) > expert.CLOSE_WITHIN_M
        if (command.gripper_open is False and is_beside) or now_s > PATIENCE_S:
            return True


def main(checkpoint, folder, wanted=30):
    policy = Policy.load(checkpoint, "cpu")
    earlier = episodes.saved(Path(folder))
    saved = len(earlier)
    first_seed = episodes.about(earlier[-1])["seed"] + 1 if earlier else FIRST_SEED
    with closing(SimCamera()) as camera:

        def draw(world):
            return jpeg.encode(camera.render(world.data.qpos))

        for seed in count(first_seed):
            if saved >= int(wanted):
                return
            world = World()
            tasks.CUBE.arrange(world, seed)
            if misses_its_grasp(policy, camera, world):
                demonstrate(Tape(Path(folder)), seed, ScriptedOperator(seed).act, draw, world)
                saved += 1
            print(f"{saved} corrections in {seed - FIRST_SEED + 1} tries", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
