"""Training samples from recorded episodes: each step, with the 8 actions from there on."""

import hashlib
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.datasets import reference, steps
from adp_ros.datasets.meaning import find_space
from adp_ros.datasets.recording import Images
from adp_ros.datasets.sources import worker_threads
from adp_ros.datasets.steps import Steps
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction
from adp_ros.policy.preprocess import fitter, jpeg_step
from adp_ros.training import split
from adp_ros.training.options import TrainingOptions
from adp_ros.training.samples import LABEL, SampleSource

FRAMES_AT_ONCE = 64


def read_episodes(options: TrainingOptions) -> list[Steps]:
    return steps.read_datasets(options.datasets, find_space(options.action_space, options.cameras))


def source(episodes: list[Steps], inherited: TrainedOn | None = None) -> SampleSource:
    """One sample for each step, in order. All take the units of the first episode."""
    instruction_counts = Counter(episode.instruction for episode in episodes)
    instructions = [instruction for instruction, _ in instruction_counts.most_common()]
    for instruction in instructions:
        check_instruction(instruction)

    held_out = split.held_out(episodes, inherited)
    trained_on = [episode for episode, is_held_out in zip(episodes, held_out, strict=True) if not is_held_out]
    if not any(len(episode.actions) >= CHUNK_STEPS for episode in trained_on):
        raise AdpError(f"No episode to train on has {CHUNK_STEPS} steps of motion. Record longer ones.")

    def make(size: int) -> Iterator[tuple[Array, Any]]:
        pixels = _prepared_frames(episodes, size)
        with closing(pixels):
            for episode, is_held_out in zip(episodes, held_out, strict=True):
                labels = np.zeros(len(episode.actions), LABEL)
                labels["proprio"] = episode.proprio
                labels["actions"] = _chunks(episode, episodes[0].space)
                labels["task"] = instructions.index(episode.instruction)
                labels["held_out"] = is_held_out
                for label in labels:
                    yield next(pixels), label

    as_trained = {
        "instruction": instructions[0],
        "gripper_closed": 0.0,
        "gripper_open": 1.0,
        "center_crop": True,
        "chunk_steps": CHUNK_STEPS,
        "normalisation": "quantiles",
        "stats_keys": "",
    }
    count = sum(len(episode.actions) for episode in episodes)
    return SampleSource(
        stats_key="demonstrations",
        identity=f"{count} recorded steps, hash {_hash(episodes)}",
        count=count,
        space=episodes[0].space.model_copy(update=as_trained),
        tasks=[[instruction] for instruction in instructions],
        make=make,
        reference_view=partial(reference.of_steps, episodes),
        episodes=episodes,
        inherited=inherited,
    )


def gripper_open_shares(episode: Steps) -> Array:
    """The gripper's action at each step, from 0 for closed to 1 for open."""
    space = episode.space
    return (episode.actions[:, 6].astype(float) - space.gripper_closed) / (space.gripper_open - space.gripper_closed)


def _chunks(episode: Steps, space: ActionSpace) -> Array:
    """In the units of `space`, and with the gripper as it is trained, from 0 for closed to 1 for open."""
    linear = episode.actions[:, :3] * (episode.space.linear_m_s_per_unit / space.linear_m_s_per_unit)
    angular = episode.actions[:, 3:6] * (episode.space.angular_rad_s_per_unit / space.angular_rad_s_per_unit)
    actions = np.column_stack([linear, angular, gripper_open_shares(episode)])
    return replace(episode, actions=actions).chunks()


def _hash(episodes: list[Steps]) -> str:
    digest = hashlib.sha256(_hashed_text(episodes[0].space).encode())
    for episode in episodes:
        digest.update(f"{episode.name} {episode.instruction}".encode())
        digest.update(episode.actions.tobytes() + episode.proprio.tobytes())
    return digest.hexdigest()[:12]


def _hashed_text(space: ActionSpace) -> str:
    """The action space as the first release wrote it. Any other text would keep its unfinished runs from resuming."""
    text = space.model_dump_json(exclude={"arm", *RECIPE})
    text = text.replace('"view_weights":', '"anchored_keep":null,"view_weights":', 1)
    return text.replace('"stats_keys":"libero*"', '"stats_keys":"libero_*_no_noops"')


def _prepared_frames(episodes: list[Steps], size: int) -> Generator[Array, None, None]:
    """Each step's (views, size, size, 3), in order.

    A thread takes whole frames. Threads that share one frame wait for each other, for long on a busy machine.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with worker_threads() as pool:
            for episode in episodes:
                frames = episode.frames()
                while some := list(islice(frames, FRAMES_AT_ONCE)):
                    yield from pool.map(partial(_prepare, size), some)
    finally:
        torch.set_num_threads(threads)


def _prepare(size: int, images: Images) -> Array:
    views = []
    for image in images:
        (frame,) = jpeg_step([image], size)
        resize = fitter(frame.shape[:2], size, False, torch.device("cpu"))
        views.append(resize(torch.from_numpy(frame)).numpy())
    return np.stack(views)
