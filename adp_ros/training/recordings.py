"""Training samples from recorded episodes: each step, with the 8 actions from there on."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.datasets.steps import Steps
from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction
from adp_ros.policy.preprocess import fitter, jpeg_step
from adp_ros.training.samples import LABEL, Source

HELD_OUT_EVERY = 20  # episodes
LEAST_EPISODES_TO_HOLD_OUT = 5


def source(episodes: list[Steps]) -> Source:
    """`episodes` share one action space."""
    space = episodes[0].space
    digest = hashlib.sha256(_hashed_text(space).encode())
    for episode in episodes:
        digest.update(f"{episode.name} {episode.instruction}".encode())
        digest.update(episode.actions.tobytes() + episode.proprio.tobytes())

    tasks = [text for text, _ in Counter(episode.instruction for episode in episodes).most_common()]
    for instruction in tasks:
        check_instruction(instruction)
    held_out = _held_out(episodes)
    if not any(len(e.actions) >= CHUNK_STEPS for e, held in zip(episodes, held_out, strict=True) if not held):
        raise AdpError(f"No episode to train on has {CHUNK_STEPS} steps of motion. Record longer ones.")

    def make(size: int) -> Iterator[tuple[Array, Any]]:
        for episode, held in zip(episodes, held_out, strict=True):
            labels = _labels(episode)
            labels["task"], labels["held_out"] = tasks.index(episode.instruction), held
            for images, label in zip(episode.frames(), labels, strict=True):
                yield np.stack([_resize(frame, size) for frame in jpeg_step(images, size)]), label

    count = sum(len(episode.actions) for episode in episodes)
    trained = {"instruction": tasks[0], "gripper_closed": 0.0, "gripper_open": 1.0, "center_crop": True}
    trained |= {"chunk_steps": CHUNK_STEPS, "normalisation": "quantiles", "stats_keys": ""}
    space = space.model_copy(update=trained)
    identity = f"{count} recorded steps, hash {digest.hexdigest()[:12]}"
    return Source("demonstrations", identity, count, space, [[text] for text in tasks], make)


def _hashed_text(space: ActionSpace) -> str:
    """The action space as the first release wrote it. Any other text would keep its unfinished runs from resuming."""
    text = space.model_dump_json(exclude={"arm", *RECIPE})
    text = text.replace('"view_weights":', '"anchored_keep":null,"view_weights":', 1)
    return text.replace('"stats_keys":"libero*"', '"stats_keys":"libero_*_no_noops"')


def _resize(frame: Array, size: int) -> Array:
    return fitter(frame.shape[:2], size, False, torch.device("cpu"))(torch.from_numpy(frame)).numpy()


def _held_out(episodes: list[Steps]) -> list[bool]:
    """Whole recordings, since a step's neighbours would give its answer away."""
    names = [episode.name.partition("#")[0] for episode in episodes]
    chosen = set(list(dict.fromkeys(names))[LEAST_EPISODES_TO_HOLD_OUT - 1 :: HELD_OUT_EVERY])
    return [name in chosen for name in names]


def _labels(episode: Steps) -> Array:
    space, steps = episode.space, np.arange(len(episode.actions))
    actions = np.pad(episode.actions.astype(float), [(0, CHUNK_STEPS), (0, 0)], constant_values=np.nan)
    actions[:, 6] = (actions[:, 6] - space.gripper_closed) / (space.gripper_open - space.gripper_closed)
    labels = np.zeros(len(steps), LABEL)
    labels["proprio"], labels["actions"] = episode.proprio, actions[steps[:, None] + np.arange(CHUNK_STEPS)]

    # In hindsight, an episode shows where its objects were: where the tool next closes, and next opens.
    changes = np.diff((actions[steps, 6] > 0.5).astype(int))
    for goal, direction in enumerate((-1, 1)):
        events = np.flatnonzero(changes == direction) + 1
        places_m = np.vstack([episode.proprio[events, :3], np.full(3, np.nan)])
        labels["goals_m"][:, goal] = places_m[np.searchsorted(events, steps)]
    return labels
