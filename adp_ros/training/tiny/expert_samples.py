"""Training samples: states from the expert's noisy roll-outs, each labelled with its clean next 8 steps."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array, proprio
from adp_ros.files import CONFIG
from adp_ros.policy.preprocess import preprocess
from adp_ros.processes import block_sigint, die_with_parent
from adp_ros.sim import expert
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.tasks import CUBE, OUR_TASKS
from adp_ros.sim.world import World
from adp_ros.training.samples import Source

FIRST_SEED = 2**32  # far from the seeds that anyone evaluates on
JOB_SAMPLES = 500
SAMPLED_SHARE = 0.2  # neighbouring steps look alike, so more episodes teach more than more steps
MAX_STEPS = 160
DISTRACTED_SHARE = 0.8
# With everything on the table, the hand's path would give the task away. So some samples are labelled for another
# task than the one that was being done, and some episodes change their task or lose their target on the way.
RELABELLED_SHARE, SWITCH_CHANCE, DISPLACE_CHANCE = 0.12, 0.005, 0.005
HELD_OUT_SHARE = 0.01
_TASKS = list(OUR_TASKS.values())
# Each task in several lengths, so that the policy does not depend on where the prompt ends. Half are the usual one.
WORDINGS = [[task.instruction] * len(task.paraphrases) + list(task.paraphrases) for task in OUR_TASKS.values()]


def action_space() -> ActionSpace:
    ours = ActionSpace.read(CONFIG / "action_spaces" / "jaco2.yaml")
    return ours.model_copy(update={"made_for": "sim", "instruction": CUBE.instruction})


def source(count: int, seed: int) -> Source:
    def make(size: int) -> Iterator[tuple[Array, Any]]:
        counts = [min(JOB_SAMPLES, count - start) for start in range(0, count, JOB_SAMPLES)]
        pool = ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), initializer=die_with_parent)
        try:
            with block_sigint():
                jobs = pool.map(partial(collect, size), counts, [(seed, job) for job in range(len(counts))])
            for row, (pixels, label) in enumerate(chain.from_iterable(jobs)):
                yield pixels, (*label, row >= (1 - HELD_OUT_SHARE) * count)
        finally:
            pool.shutdown(cancel_futures=True)

    return Source(
        "sim_tasks", f"{count} expert frames of {len(OUR_TASKS)} tasks", count, action_space(), WORDINGS, make
    )


def collect(size: int, count: int, seed: tuple[int, int]) -> list[tuple[Array, Any]]:
    """Frames, each with its proprio, actions, goals and task."""
    torch.set_num_threads(1)
    samples = []
    with closing(SimCamera()) as camera:
        for world, number in islice(_states(np.random.default_rng(seed)), count):
            state, task = world.arm_state(), _TASKS[number]
            pixels = preprocess(camera.render(world.data.qpos), size, center_crop=False)
            goals_m = [world.position_m(task.target), task.goal_m(world)]
            label = proprio(state.pose, state.fingers_rad), expert.plan(world, task), goals_m, number
            samples.append((pixels[None], label))
    return samples


def _states(rng: np.random.Generator) -> Iterator[tuple[World, int]]:
    """Roll-outs that drift and sometimes fumble, so that the policy also learns to recover."""
    world = World()
    while True:
        world.reset_arm()
        number, distractors = int(rng.integers(len(OUR_TASKS))), rng.random() < DISTRACTED_SHARE
        _TASKS[number].arrange(world, FIRST_SEED + int(rng.integers(2**32)), distractors)
        spread = rng.uniform(0, 1) * np.array([0.05, 0.05, 0.03, 0.08, 0.08, 0.08])
        drift, fumble_steps, steps_after_success = np.zeros(6), 0, 6
        for _ in range(MAX_STEPS):
            other = int(rng.integers(len(OUR_TASKS))) if distractors else number
            if rng.random() < SWITCH_CHANCE:
                number = other
            task = _TASKS[number]
            if rng.random() < DISPLACE_CHANCE and world.touching(task.target) == {"world"}:
                task.displace(world, int(rng.integers(2**32)))
            if rng.random() < SAMPLED_SHARE:
                yield world, other if rng.random() < RELABELLED_SHARE else number
            actions = expert.plan(world, task, steps=1)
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
