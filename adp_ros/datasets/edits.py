"""Edits to an episode. They are a small file of their own, so the recording is never touched and each can be undone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from adp_ros.datasets.demo import Demo, Loaders
from adp_ros.datasets.episodes import Misread
from adp_ros.datasets.grid import Gap, Grid
from adp_ros.errors import AdpError
from adp_ros.files import write_whole

FORMAT = 1
FILE = "edits.json"  # in one of our episodes, so that it moves with it
FOLDER = "edits"  # in a LeRobot data set, whose episodes have no folders
OUTCOMES = ("success", "failure")


class Edits(BaseModel, frozen=True, allow_inf_nan=False):
    """None leaves that part as it was recorded."""

    format: int = FORMAT
    instruction: str | None = None
    outcome: str | None = None
    start_s: float | None = None  # since the recording's first step
    end_s: float | None = None
    withdrawn: bool = False  # for LeRobot only, since ours are moved to a folder

    @classmethod
    def read(cls, path: Path) -> "Edits":
        if not path.exists():
            return cls()
        try:
            edits = cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except (ValidationError, UnicodeError) as error:
            raise AdpError(f"{path} is damaged. Remove it, which undoes the episode's edits.") from error
        if edits.format != FORMAT:
            raise Misread(f"{path} has format {edits.format}, and this release reads {FORMAT}. Update adp_ros.")
        return edits

    def write(self, path: Path) -> None:
        if self == Edits():  # All are undone.
            path.unlink(missing_ok=True)
            return
        if path.parent.name == FOLDER:
            path.parent.mkdir(exist_ok=True)
        write_whole(path, self.model_dump_json(indent=1).encode() + b"\n")

    def changed(self, **changes: Any) -> "Edits":
        return self.model_copy(update=changes)

    def apply(self, demo: Demo) -> Demo:
        demo = replace(demo, instruction=self.instruction or demo.instruction, outcome=self.outcome or demo.outcome)
        if self.start_s is None and self.end_s is None:
            return demo
        return _trimmed(demo, self.start_s or 0.0, demo.duration_s if self.end_s is None else self.end_s)


def path_of(dataset: Path, name: str) -> Path:
    if (dataset / name).is_dir():
        return dataset / name / FILE
    return dataset / FOLDER / f"{name}.json"


def load_edited(load: Callable[[], Demo], path: Path) -> Demo:
    return Edits.read(path).apply(load())


def applied(dataset: Path, loaders: Loaders) -> Loaders:
    """The episodes that are not withdrawn, each with its edits."""
    edited: Loaders = {}
    for name, load in loaders.items():
        path = path_of(dataset, name)
        if path.name == FILE or not Edits.read(path).withdrawn:
            edited[name] = partial(load_edited, load, path)
    return edited


def _trimmed(demo: Demo, start_s: float, end_s: float) -> Demo:
    first = round(start_s / demo.step_s)
    end = min(round(end_s / demo.step_s), len(demo.frame_indices))
    if not 0 <= first < end:
        raise AdpError(
            f"{demo.name} lasts {demo.duration_s:.1f} s, so from {start_s:g} to {end_s:g} s nothing of it is left. "
            "Trim it to a start and a later end within it."
        )
    kept = slice(first, end)
    duration_s = (end - first) * demo.step_s
    grid = demo.grid
    gaps = [Gap(gap.topic, gap.at_s - first * demo.step_s, gap.length_s) for gap in grid.gaps]
    grid = Grid(
        times_s=grid.times_s[kept] - grid.times_s[first],
        proprio=grid.proprio[kept],
        actions=grid.actions[kept],
        busy=grid.busy[kept],
        whole=grid.whole[kept],
        gaps=tuple(gap for gap in gaps if -gap.length_s < gap.at_s < duration_s),
    )
    return replace(demo, grid=grid, duration_s=duration_s, frame_indices=demo.frame_indices[kept])
