"""The reference view of some episodes, and the one that a data set keeps."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from adp_ros.cameras.reference import FILE, SIZE, ReferenceView
from adp_ros.control.poses import Array
from adp_ros.datasets import episodes
from adp_ros.datasets.demo import read_demo
from adp_ros.datasets.faults import shrink
from adp_ros.datasets.steps import Steps
from adp_ros.errors import AdpError

MIN_EPISODES = 2  # In one alone, objects that stay put would pass for a part of the room.
EPISODES = 10
FRAMES = 40  # of all episodes together


def of_steps(found: Sequence[Steps]) -> ReferenceView:
    chosen = [found[index] for index in _spread(len(found), EPISODES)]
    frames: list[Array] = []
    for steps in chosen:
        moments = _spread(len(steps.actions), FRAMES // len(chosen))
        frames += [shrink(images[0], SIZE) for images in steps.read_frames(moments)]
    return ReferenceView.of_frames(frames)


def of_dataset(dataset: Path) -> ReferenceView | None:
    """The one that it keeps, or else that of its newest episodes. None if it has too few."""
    return ReferenceView.read(dataset) or _of_newest_episodes(dataset)


def keep(dataset: Path) -> ReferenceView | None:
    """It improves with each of the first episodes. Then it stays as it is, so that it cannot follow a bumped camera."""
    kept = ReferenceView.read(dataset)
    if kept and (kept.is_photograph or len(episodes.saved(dataset)) > EPISODES):
        return kept
    view = _of_newest_episodes(dataset)
    if view:
        view.write(dataset / FILE)
    return view or kept


def _of_newest_episodes(dataset: Path) -> ReferenceView | None:
    chosen = episodes.saved(dataset)[-EPISODES:]
    if len(chosen) < MIN_EPISODES:
        return None
    frames: list[Array] = []
    for episode in chosen:
        with suppress(AdpError):  # `adp dataset info` names a damaged one
            frames += _frames(episode, FRAMES // len(chosen))
    return ReferenceView.of_frames(frames) if frames else None


def _frames(episode: Path, count: int) -> Iterator[Array]:
    """Of steps that are not idle, or a resting arm would become a landmark."""
    demo = read_demo(episode)
    busy_steps = np.flatnonzero(demo.grid.busy)
    moments = busy_steps[_spread(len(busy_steps), count)]
    for images in demo.read_frames(demo.frame_indices[moments]):
        yield shrink(images[0], SIZE)


def _spread(length: int, count: int) -> Array:
    """At most `count` indices, each in the middle of an equal part."""
    count = min(count, length)
    return ((np.arange(count) + 0.5) * length / max(count, 1)).astype(int)
