"""The moments that a check gives the policy, each with the actions that followed it in the data."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from adp_ros import jpeg
from adp_ros.bags.calls import Moment, RecordedCall
from adp_ros.bags.replay import RecordedRun
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.datasets.steps import Steps
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError

CLIP_CALLS = 120  # enough for a whole pick and place, and for a gate to settle
MAX_RAW_FRAME_BYTES = 256 * 256 * 3  # larger frames wait in memory as the JPEG that preprocessing makes anyway
TRAINED = "trained"
UNKNOWN = "unknown"  # the checkpoint does not say what it was trained on
RECORDED = "recorded"  # a bag's


@dataclass(frozen=True)
class Example:
    moment: Moment
    wanted: Array  # (8, 7) twists in the base frame and the gripper; NaN past the episode's end
    episode: str
    role: str  # trained, held_out, unseen, unknown or recorded


@dataclass(frozen=True)
class Examples:
    """Of a whole data set or bag."""

    scattered: list[Example]  # for the policy's own error
    clips: list[Example]  # in time order, for pruning, which has a memory
    roles: dict[str, str]  # of each episode


def from_episodes(
    episodes: list[Steps], space: ActionSpace, record: TrainedOn | None, scattered: int, calls: int, replan_steps: int
) -> Examples:
    """`scattered` and `calls` are about how many examples of each kind are wanted."""
    _check_fit(episodes[0].space, space)
    roles = {episode.name: record.role(episode.identity) if record else UNKNOWN for episode in episodes}
    trained = _tasks_in_turn([episode for episode in episodes if roles[episode.name] == TRAINED])
    untrained = _tasks_in_turn([episode for episode in episodes if roles[episode.name] != TRAINED])
    rng = np.random.default_rng(0)

    spread_out = []
    for group, count in ((untrained, scattered), (trained, scattered // 2)):
        chosen = group[:count]
        for episode in chosen:
            steps = rng.permutation(len(episode.actions))[: count // len(chosen)]
            spread_out += _read(episode, steps, space, roles[episode.name])

    clips: list[Example] = []
    for episode in untrained + trained:
        steps = np.arange(0, len(episode.actions), replan_steps)
        length = min(len(steps), CLIP_CALLS, calls - len(clips))
        if length == 0:
            break
        first = rng.integers(len(steps) - length + 1)
        clips += _read(episode, steps[first : first + length], space, roles[episode.name])
    return Examples(spread_out, clips, roles)


def from_bag(recorded: RecordedRun, space: ActionSpace, scattered: int, calls: int) -> Examples:
    """The first calls that the arm followed. Nothing was demonstrated, so the run's own later orders stand in."""
    followed: list[RecordedCall] = []
    for call in recorded.calls(space):
        if call.followed:
            frames = [_small(frame) for frame in call.moment.frames]
            followed.append(replace(call, moment=replace(call.moment, frames=frames)))
        if len(followed) == max(calls, scattered):
            break
    if not followed:
        raise AdpError("The arm never followed the policy in this bag. Record a run in which it moves.")
    clips = []
    for number, call in enumerate(followed):
        wanted = _later_orders(followed[number : number + CHUNK_STEPS])
        clips.append(Example(call.moment, wanted, "the bag", RECORDED))
    stride = max(len(clips) // scattered, 1)
    return Examples(clips[::stride], clips[:calls], {})


def _later_orders(calls: list[RecordedCall]) -> Array:
    """For each step of the first call's chunk, the newest answer that the run had when that step came."""
    first = calls[0].chunk
    orders = first.actions.copy()
    for call in calls[1:]:
        step = round((call.chunk.stamp_s - first.stamp_s) / first.step_s)
        if call.moment.fresh or not 0 < step < CHUNK_STEPS:
            break
        orders[step:] = call.chunk.actions[:-step]
    return orders


def _check_fit(of_data: ActionSpace, of_policy: ActionSpace) -> None:
    """Units and frames may differ, since both sides become twists in the base frame."""
    faults = []
    if of_data.rate_hz != of_policy.rate_hz:
        faults.append(f"{of_data.rate_hz:g} steps a second against {of_policy.rate_hz:g}")
    if len(of_data.views) < len(of_policy.views):
        faults.append("no wrist view")
    if of_policy.proprio not in ("none", of_data.proprio):
        faults.append(f"proprio `{of_data.proprio}` against `{of_policy.proprio}`")
    if faults:
        raise AdpError(
            f"The data do not fit the checkpoint: they have {', and '.join(faults)}. "
            "Give data like those that it was trained on, or name their checkpoint with --checkpoint."
        )


def _tasks_in_turn(episodes: list[Steps]) -> list[Steps]:
    """Shuffled, and ordered so that the first few already hold every task."""
    by_task: dict[str, list[Steps]] = {}
    for number in np.random.default_rng(0).permutation(len(episodes)):
        by_task.setdefault(episodes[number].instruction, []).append(episodes[number])
    ordered = []
    for turn in zip_longest(*by_task.values()):
        ordered += [episode for episode in turn if episode is not None]
    return ordered


def _read(episode: Steps, steps: Array, space: ActionSpace, role: str) -> list[Example]:
    examples: list[Example] = []
    for sample in episode.samples(steps):
        states = episode.proprio[np.arange(sample.step - CHUNK_STEPS, sample.step + 1).clip(min=0)]
        poses = states[:, :6]
        moment = Moment(
            stamp_s=sample.step / space.rate_hz,
            frames=[_small(frame) for frame in sample.images[: len(space.views)]],
            instruction=sample.instruction,
            fresh=not examples,
            window=(poses, poses, states[:, 6:]),  # a data set has no commanded poses, so the arm never lags
            proprio=sample.proprio,
        )
        wanted = episode.space.to_base_twists(np.nan_to_num(sample.chunk), poses[-1])
        wanted[np.isnan(sample.chunk)] = np.nan
        examples.append(Example(moment, wanted, episode.name, role))
    return examples


def _small(frame: Array | bytes) -> Array | bytes:
    if isinstance(frame, bytes) or frame.nbytes <= MAX_RAW_FRAME_BYTES:
        return frame
    return jpeg.encode(frame)
