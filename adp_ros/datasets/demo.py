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
from adp_ros.datasets.recording import Images, read_frames, read_recording
from adp_ros.errors import AdpError

MEANING = [name for name in ActionSpace.model_fields if name not in TUNING | RECIPE]


@dataclass(frozen=True)
class Demo:
    name: str
    instruction: str
    space: ActionSpace | None  # None for a foreign data set that nobody has explained
    grid: Grid
    duration_s: float
    size_bytes: int
    places: Array  # of each step's frames, as `read` takes them
    read: Callable[[Array], Iterator[Images]]
    outcome: str = "success"
    correction: bool = False

    def pieces(self) -> list[Array]:
        """The steps to learn from, in runs that a chunk may span.

        A chunk may span dropped idle steps, since the arm went nowhere in them. It may not span motion that was lost.
        """
        busy = np.flatnonzero(self.grid.busy)
        runs = [run[self.grid.whole[run]] for run in np.split(busy, np.flatnonzero(~self.grid.whole[busy]))]
        return [run for run in runs if len(run) >= (1 if len(runs) == 1 else CHUNK_STEPS)]


Loaders = dict[str, Callable[[], Demo]]  # by the episode's name


def read_demo(episode: Path) -> Demo:
    about = episodes.about(episode)
    try:
        space = ActionSpace.model_validate({"arm": about.get("arm")} | about["action_space"])
        instruction = about["instruction"]
        outcome = about["outcome"]
    except (KeyError, TypeError, ValidationError) as error:
        raise AdpError(f"{episode} lacks a valid instruction, outcome or action space. Remove it.") from error
    grid, places = convert(read_recording(episode, space.views), space)
    sizes = len(places) / space.rate_hz, sum(file.stat().st_size for file in episode.iterdir())
    read, correction = partial(read_frames, episode, space.views), bool(about.get("correction"))
    return Demo(episode.name, str(instruction or ""), space, grid, *sizes, places, read, str(outcome), correction)


def disagreement(one: ActionSpace, other: ActionSpace) -> str:
    """How the two would read the same numbers differently. Empty if they would not."""
    pairs = {name: (getattr(one, name), getattr(other, name)) for name in MEANING}
    return ", ".join(f"{name} {a} against {b}" for name, (a, b) in pairs.items() if a != b)


def contradiction(given: ActionSpace, own: ActionSpace) -> str:
    """How the user's action space disagrees with the data's. Either may leave the arm to the other."""
    return disagreement(given.with_arm(own.arm), own.with_arm(given.arm))
