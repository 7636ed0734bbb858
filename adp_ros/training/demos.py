"""Training samples: states from the expert's noisy roll-outs, each labelled with its clean next 8 steps."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array, proprio
from adp_ros.policy.preprocess import preprocess
from adp_ros.sim import expert, task
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.world import World
from adp_ros.training.tiny import SHAPE

SAMPLE = np.dtype(
    [
        ("pixels", np.uint8, (SHAPE.image_size, SHAPE.image_size, 3)),
        ("proprio", np.float32, 8),
        ("actions", np.float32, (CHUNK_STEPS, 7)),
        ("objects_m", np.float32, (2, 3)),  # the cube and the plate: a training target, never an input
    ]
)
FIRST_SEED = 2**32  # far from the seeds that anyone evaluates on
JOB_SAMPLES = 500
SAMPLED_SHARE = 0.2  # neighbouring steps look alike, so more episodes teach more than more steps
MAX_STEPS = 160


def collect(count: int, seed: int) -> Array:
    """`count` samples, made on every core into one array that never grows."""
    samples = np.empty(count, SAMPLE)
    parts = np.split(samples, range(JOB_SAMPLES, count, JOB_SAMPLES))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        made = pool.map(_job, [len(part) for part in parts], [(seed, job) for job in range(len(parts))])
        for part in track(parts, "Collecting", console=Console(stderr=True)):
            part[:] = next(made)
    return samples


def _job(count: int, seed: tuple[int, int]) -> Array:
    torch.set_num_threads(1)
    rng, samples = np.random.default_rng(seed), np.empty(count, SAMPLE)
    with closing(SimCamera()) as camera:
        for i, (world, actions) in zip(range(count), _states(rng), strict=False):
            state = world.arm_state()
            pixels = preprocess(camera.render(world.data.qpos), SHAPE.image_size, True)
            objects_m = [world.position_m("cube"), world.position_m("plate")]
            samples[i] = (pixels, proprio(state.pose, state.fingers_rad), actions, objects_m)
    return samples


def _states(rng: np.random.Generator) -> Iterator[tuple[World, Array]]:
    """Roll-outs that drift and sometimes fumble, so that the policy also learns to recover."""
    world = World()
    while True:
        world.reset_arm()
        task.arrange(world, FIRST_SEED + int(rng.integers(2**32)))
        spread = rng.uniform(0, 1) * np.array([0.05, 0.05, 0.03, 0.08, 0.08, 0.08])
        drift, fumble_steps, steps_after_success = np.zeros(6), 0, 6
        for _ in range(MAX_STEPS):
            actions = expert.plan(world)
            if rng.random() < SAMPLED_SHARE:
                yield world, actions
            drift = 0.85 * drift + 0.53 * spread * rng.standard_normal(6)
            fumble_steps = int(rng.integers(1, 10)) if rng.random() < 0.008 else fumble_steps - 1
            gripper_open = (actions[0, 6] > 0.5) != (fumble_steps > 0)
            twist = actions[0, :6] + drift
            twist[2] = max(twist[2], 5 * (0.04 - world.arm_state().pose[2]))  # as the workspace's floor would
            for _ in range(5):
                world.step(twist, bool(gripper_open), expert.STEP_S / 5)
            steps_after_success -= task.succeeded(world)
            if not steps_after_success:
                break
