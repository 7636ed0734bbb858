"""A data set as training reads it."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.datasets.demo import Demo, contradiction, disagreement
from adp_ros.datasets.episodes import Misread
from adp_ros.datasets.recording import Images
from adp_ros.datasets.sources import MAX_NAMED, open_dataset, progress
from adp_ros.errors import AdpError

IDENTITY_DIGITS = 16
UNITS = {"linear_m_s_per_unit", "angular_rad_s_per_unit", "gripper_closed", "gripper_open"}


@dataclass(frozen=True)
class StepSample:
    """What a policy is given at one step, and what was demonstrated from there."""

    identity: str  # of the episode
    step: int
    images: Images
    instruction: str
    proprio: Array
    chunk: Array  # (8, 7), in the episode's action space; NaN past its end


@dataclass(frozen=True)
class Steps:
    """One episode on the action space's exact grid, without its idle steps. Any 8 in a row make a chunk.

    An episode in which a gap hides some motion comes as several, named `episode_000003#1`, `#2` and so on.
    """

    name: str
    instruction: str
    space: ActionSpace
    proprio: Array  # (N, 8), as the planner gives it to the policy
    actions: Array  # (N, 7), in the space's units
    read_frames: Callable[[Array], Iterator[Images]]  # for rising step numbers, streamed from disk
    times_s: Array | None = None  # of the frames, since the recording's first
    correction: bool = False  # a person took over from a policy

    @cached_property
    def identity(self) -> str:
        """A hash of its numbers, so it outlasts moving, renaming, relabelling and exporting."""
        numbers = np.column_stack([self.actions, self.proprio]).astype("<f4")
        return hashlib.sha256(numbers.tobytes()).hexdigest()[:IDENTITY_DIGITS]

    def frames(self) -> Iterator[Images]:
        return self.read_frames(np.arange(len(self.actions)))

    def chunks(self) -> Array:
        """(N, 8, 7): the actions from each step on, with NaN past the episode's end."""
        padded = np.pad(self.actions.astype(float), [(0, CHUNK_STEPS), (0, 0)], constant_values=np.nan)
        first_steps = np.arange(len(self.actions))
        return padded[first_steps[:, None] + np.arange(CHUNK_STEPS)]

    def samples(self, steps: Sequence[int] | Array | None = None) -> Iterator[StepSample]:
        """At these steps or at all, in time order. A frame is read only when its sample is asked for."""
        wanted = np.arange(len(self.actions)) if steps is None else np.unique(steps)
        if len(wanted) == 0:
            return
        chunks = self.chunks()
        for step, images in zip(wanted.tolist(), self.read_frames(wanted), strict=True):
            yield StepSample(self.identity, step, images, self.instruction, self.proprio[step], chunks[step])


def read_datasets(folders: list[Path], space: ActionSpace | None) -> list[Steps]:
    """Several as one. They may differ in their units alone, and `space` is for those that state none."""
    if len(folders) == 1:
        return read_dataset(folders[0], space)
    found: list[Steps] = []
    for folder in dict.fromkeys(folders):
        episodes, notes = read_with_notes(folder, space, must_agree=False)
        for note in notes:
            print(f"{folder}: {note}", file=sys.stderr)
        if found:
            first = found[0].space
            in_its_units = episodes[0].space.model_copy(update=first.model_dump(include=UNITS))
            if how := disagreement(first, in_its_units):
                raise AdpError(f"'{folders[0]}' and '{folder}' cannot train one policy: {how}. Leave one out.")
        number = folders.index(folder) + 1  # Not its path, so that a run resumes after the folders have moved.
        found += [replace(episode, name=f"set {number}/{episode.name}") for episode in episodes]
    return found


def read_dataset(folder: Path, space: ActionSpace | None = None, must_agree: bool = True) -> list[Steps]:
    """Our episodes or a LeRobot data set. What is left out, such as a failed episode, is said on stderr.

    `space` explains a data set that has no action space of its own, and by default must agree with one that has.
    """
    found, notes = read_with_notes(folder, space, must_agree)
    for note in notes:
        print(note, file=sys.stderr)
    return found


def read_with_notes(folder: Path, space: ActionSpace | None, must_agree: bool = True) -> tuple[list[Steps], list[str]]:
    loaders, notes = open_dataset(folder, space)
    found: list[Steps] = []
    for name in progress(list(loaders), "Reading"):
        try:
            demo = loaders[name]()
        except Misread:
            raise
        except AdpError as error:
            notes.append(f"Left out {name}. {error}")
            continue
        if demo.outcome != "success":
            notes.append(f"Left out {name}, whose outcome is {demo.outcome}.")
            continue
        if not demo.instruction.strip():
            notes.append(f"Left out {name}, which has no instruction. Give it one with `adp dataset relabel`.")
            continue
        if demo.space is None:
            advice = " ".join(notes[:1])
            raise AdpError(f"'{folder}' does not say what its numbers mean, so it needs --action-space. {advice}")
        given = None if space and not must_agree and contradiction(space, demo.space) else space
        pieces = _steps(demo, _common_space(demo, given, found))
        lost = int(demo.grid.busy.sum()) - sum(len(piece.actions) for piece in pieces)
        if not pieces:
            notes.append(f"Left out {name}, which is all idle or all gaps.")
        elif lost:
            notes.append(f"Gaps cost {name} {lost} of its steps, and no chunk spans them.")
        found += pieces
    if not found:
        why = " ".join(notes[:MAX_NAMED]) or "Record some with `adp teleop`."
        raise AdpError(f"'{folder}' holds no episode to learn from. {why}")
    return found, notes


def _common_space(demo: Demo, given: ActionSpace | None, earlier: list[Steps]) -> ActionSpace:
    assert demo.space is not None
    if given and (how := contradiction(given, demo.space)):
        raise AdpError(f"The action space that you gave is not that of {demo.name}: {how}. Leave it out.")
    space = given.with_arm(demo.space.arm).without_layout() if given else demo.space
    if earlier and (how := disagreement(earlier[0].space, space)):
        raise AdpError(
            f"{earlier[0].name} and {demo.name} have different action spaces: {how}. "
            "Give each kind its own folder; `adp dataset info` names the odd ones."
        )
    return earlier[0].space if earlier else space


def _steps(demo: Demo, space: ActionSpace) -> list[Steps]:
    pieces = demo.pieces()
    found = []
    for number, piece in enumerate(pieces, 1):
        steps = Steps(
            name=f"{demo.name}#{number}" if len(pieces) > 1 else demo.name,
            instruction=demo.instruction,
            space=space,
            proprio=_rounded(demo.grid.proprio[piece]),
            actions=_rounded(demo.grid.actions[piece]),
            read_frames=partial(_frames_at, demo.read_frames, demo.frame_indices[piece]),
            times_s=_rounded(demo.grid.times_s[piece]),
            correction=demo.correction,
        )
        found.append(steps)
    return found


def _frames_at(read: Callable[[Array], Iterator[Images]], frame_indices: Array, steps: Array) -> Iterator[Images]:
    return read(frame_indices[steps])


def _rounded(values: Array) -> Array:
    """As LeRobot stores them, so that a data set and its export give the same numbers."""
    return values.astype(np.float32).astype(float)
