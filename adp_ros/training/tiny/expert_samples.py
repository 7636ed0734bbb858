"""Training samples: states from the expert's noisy roll-outs, each labelled with its clean next 8 steps."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from adp_ros.cameras.reference import ReferenceView
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array, proprio
from adp_ros.datasets import trained_on
from adp_ros.files import BUNDLED_POLICY, CONFIG
from adp_ros.policy.preprocess import preprocess
from adp_ros.processes import block_sigint, die_with_parent
from adp_ros.sim import expert
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.tasks import CUBE, OUR_TASKS
from adp_ros.sim.world import World
from adp_ros.training.samples import SampleSource
from adp_ros.training.tiny.goals import LABEL_WITH_GOALS

FIRST_SEED = 2**32  # far from the seeds that anyone evaluates on
LAYOUT_SEEDS = 2**32
SAMPLES_PER_WORKER_CALL = 500
MAX_WORKERS = 16  # each loads torch and a simulator of its own
HELD_OUT_SHARE = 0.01

MAX_STEPS = 160  # in an episode
STEPS_AFTER_SUCCESS = 6
SUBSTEPS = 5
SAMPLED_SHARE = 0.2  # neighbouring steps look alike, so more episodes teach more than more steps
DISTRACTED_SHARE = 0.8
# With everything on the table, the hand's path would give the task away. So some samples are labelled for another
# task than the one that was being done, and some episodes change their task or lose their target on the way.
RELABELLED_SHARE = 0.12
SWITCH_CHANCE = 0.005
DISPLACE_CHANCE = 0.005

# The twist drifts by a random walk that fades. The squares of its two factors add up to about 1, so the drift keeps
# the standard deviation that its episode has drawn.
MAX_DRIFT_STD = np.array([0.05, 0.05, 0.03, 0.08, 0.08, 0.08])  # in m/s and rad/s
DRIFT_MEMORY = 0.85
DRIFT_NOISE = 0.53
# In a fumble, the gripper does the opposite of what the expert wants.
FUMBLE_CHANCE = 0.008
MAX_FUMBLE_STEPS = 9
# The tool slows down near the table, as the workspace's floor would make it.
FLOOR_M = 0.04
FLOOR_GAIN_PER_S = 5

_TASKS = list(OUR_TASKS.values())
# Each task in several lengths, so that the policy does not depend on where the prompt ends. Half are the usual one.
WORDINGS = [[task.instruction] * len(task.paraphrases) + list(task.paraphrases) for task in OUR_TASKS.values()]


def action_space() -> ActionSpace:
    ours = ActionSpace.read(CONFIG / "action_spaces" / "jaco2.yaml")
    return ours.model_copy(update={"made_for": "sim", "instruction": CUBE.instruction})


def source(count: int, seed: int) -> SampleSource:
    def make(size: int) -> Iterator[tuple[Array, Any]]:
        counts = []
        seeds = []
        for number, start in enumerate(range(0, count, SAMPLES_PER_WORKER_CALL)):
            counts.append(min(SAMPLES_PER_WORKER_CALL, count - start))
            seeds.append((seed, number))
        workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS)
        context = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(max_workers=workers, mp_context=context, initializer=die_with_parent)
        try:
            with block_sigint():
                parts = pool.map(partial(collect, size), counts, seeds)
            for row, (pixels, label) in enumerate(chain.from_iterable(parts)):
                label["held_out"] = row >= (1 - HELD_OUT_SHARE) * count
                yield pixels, label
        finally:
            pool.shutdown(cancel_futures=True)

    return SampleSource(
        stats_key="sim_tasks",
        identity=f"{count} expert frames of {len(_TASKS)} tasks",
        count=count,
        space=action_space(),
        tasks=WORDINGS,
        make=make,
        reference_view=partial(ReferenceView.read, BUNDLED_POLICY / trained_on.FOLDER),  # of the same simulator
        label_type=LABEL_WITH_GOALS,
    )


def collect(size: int, count: int, seed: tuple[int, int]) -> list[tuple[Array, Array]]:
    """Frames, each with its label. This runs in a worker process."""
    torch.set_num_threads(1)
    samples: list[tuple[Array, Array]] = []
    with closing(SimCamera()) as camera:
        for world, task_index in islice(_states(np.random.default_rng(seed)), count):
            task = _TASKS[task_index]
            state = world.arm_state()
            pixels = preprocess(camera.render(world.data.qpos), size, center_crop=False)
            label = np.zeros((), LABEL_WITH_GOALS)
            label["goals_m"] = [world.position_m(task.target), task.goal_m(world)]
            label["proprio"] = proprio(state.pose, state.fingers_rad)
            label["actions"] = expert.plan(world, task)
            label["task"] = task_index
            samples.append((pixels[None], label))
    return samples


def _states(rng: np.random.Generator) -> Iterator[tuple[World, int]]:
    """Without end: the world at a step to sample, and the index of the task to label it for."""
    world = World()
    while True:
        yield from _roll_out(world, rng)


def _roll_out(world: World, rng: np.random.Generator) -> Iterator[tuple[World, int]]:
    """One episode that drifts and sometimes fumbles, so that the policy also learns to recover."""
    world.reset_arm()
    task_index = int(rng.integers(len(_TASKS)))
    distractors = rng.random() < DISTRACTED_SHARE
    _TASKS[task_index].arrange(world, FIRST_SEED + int(rng.integers(LAYOUT_SEEDS)), distractors)
    drift_std = rng.uniform(0, 1) * MAX_DRIFT_STD
    drift = np.zeros(6)
    fumble_steps_left = 0
    successful_steps = 0

    for _ in range(MAX_STEPS):
        # Without distractors, the other tasks' objects are not on the table.
        other_index = int(rng.integers(len(_TASKS))) if distractors else task_index
        if rng.random() < SWITCH_CHANCE:
            task_index = other_index
        task = _TASKS[task_index]
        if rng.random() < DISPLACE_CHANCE and world.touching(task.target) == {"world"}:
            task.displace(world, int(rng.integers(LAYOUT_SEEDS)))
        if rng.random() < SAMPLED_SHARE:
            labelled_index = other_index if rng.random() < RELABELLED_SHARE else task_index
            yield world, labelled_index

        (action,) = expert.plan(world, task, steps=1)
        drift = DRIFT_MEMORY * drift + DRIFT_NOISE * drift_std * rng.standard_normal(6)
        twist = action[:6] + drift
        twist[2] = max(twist[2], FLOOR_GAIN_PER_S * (FLOOR_M - world.arm_state().pose[2]))

        fumble_steps_left -= 1
        if rng.random() < FUMBLE_CHANCE:
            fumble_steps_left = int(rng.integers(1, MAX_FUMBLE_STEPS + 1))
        gripper_open = bool(action[6] > 0.5)
        if fumble_steps_left > 0:
            gripper_open = not gripper_open

        for _ in range(SUBSTEPS):
            world.step(twist, gripper_open, expert.STEP_S / SUBSTEPS)
        if task.succeeded(world):
            successful_steps += 1
        if successful_steps == STEPS_AFTER_SUCCESS:
            return
