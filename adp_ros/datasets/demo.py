"""One demonstration with all its steps, whichever format held it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from adp_ros.control.action_space import RECIPE, TUNING, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.datasets import episodes
from adp_ros.datasets.grid import Grid, convert
from adp_ros.datasets.recording import Images, read_frames, read_tracks
from adp_ros.errors import AdpError

# These fields of an action space say what the data's numbers mean.
MEANING = [name for name in ActionSpace.model_fields if name not in TUNING | RECIPE]


@dataclass(frozen=True)
class Demo:
    name: str
    instruction: str
    space: ActionSpace | None  # None for a foreign data set that nobody has explained
    grid: Grid
    duration_s: float
    size_bytes: int
    frame_indices: Array  # for each step, as `read_frames` takes them
    read_frames: Callable[[Array], Iterator[Images]]
    outcome: str = "success"
    correction: bool = False

    @property
    def step_s(self) -> float:
        return self.duration_s / len(self.frame_indices)

    def pieces(self) -> list[Array]:
        """The steps to learn from, in runs that a chunk may span.

        A chunk may span dropped idle steps, since the arm went nowhere in them. It may not span motion that was lost.
        """
        busy_steps = np.flatnonzero(self.grid.busy)
        breaks = np.flatnonzero(~self.grid.whole[busy_steps])
        runs = [run[self.grid.whole[run]] for run in np.split(busy_steps, breaks)]
        min_steps = CHUNK_STEPS if len(breaks) else 1
        return [run for run in runs if len(run) >= min_steps]


Loaders = dict[str, Callable[[], Demo]]  # by the episode's name


def read_demo(episode: Path) -> Demo:
    about = episodes.about(episode)
    try:
        space = ActionSpace.model_validate({"arm": about.get("arm")} | about["action_space"])
        instruction = about["instruction"]
        outcome = about["outcome"]
    except (KeyError, TypeError, ValidationError) as error:
        raise AdpError(f"{episode} lacks a valid instruction, outcome or action space. Remove it.") from error
    grid, frame_indices = convert(read_tracks(episode, space.views), space)
    return Demo(
        name=episode.name,
        instruction=str(instruction or ""),
        space=space,
        grid=grid,
        duration_s=len(frame_indices) / space.rate_hz,
        size_bytes=sum(file.stat().st_size for file in episode.iterdir()),
        frame_indices=frame_indices,
        read_frames=partial(read_frames, episode, space.views),
        outcome=str(outcome),
        correction=bool(about.get("correction")),
    )


def disagreement(one: ActionSpace, other: ActionSpace) -> str:
    """How the two would read the same numbers differently. Empty if they would not."""
    differences = []
    for name in MEANING:
        if getattr(one, name) != getattr(other, name):
            differences.append(f"{name} {getattr(one, name)} against {getattr(other, name)}")
    return ", ".join(differences)


def contradiction(given: ActionSpace, own: ActionSpace) -> str:
    """How the user's action space disagrees with the data's. Either may leave the arm to the other."""
    return disagreement(given.with_arm(own.arm), own.with_arm(given.arm))
