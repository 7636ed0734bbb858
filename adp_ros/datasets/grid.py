"""The one conversion: from a recording to steps on the action space's exact grid, and which of them count."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.history import MAX_GAP_S
from adp_ros.control.planner import FINGERS_MOVING_RAD_PER_STEP
from adp_ros.control.poses import Array, difference, lengths, proprio
from adp_ros.control.views import MAX_PAIR_GAP_S
from adp_ros.datasets.recording import Recording, Track
from adp_ros.errors import AdpError
from adp_ros.ros import decode, topics

# Travel, in m and rad, that does not yet count as motion.
COMMAND_REST = np.array([0.0001, 0.001])
MEASURED_REST = np.array([0.0003, 0.003]), np.array([0.003, 0.03])  # the least and the most; noise decides
FINGER_DELAY_S = 0.5  # the longest that fingers may take to answer a command
FINGER_STROKE_RAD = 0.08  # a shorter one is a bounce or a slip
FINGERS_HALF_CLOSED_RAD = 0.7
RAGGED_S = 0.5  # topics may start or end this far apart
MAX_LENGTH_S = 3600.0


class Gap(NamedTuple):
    topic: str
    at_s: float  # since the first step
    length_s: float


@dataclass(frozen=True)
class Grid:
    """Every step of an episode."""

    times_s: Array  # of each step's frame, since the first
    proprio: Array
    actions: Array  # in the space's units
    busy: Array  # not idle
    whole: Array  # no gap touches it
    gaps: tuple[Gap, ...] = ()


def convert(recording: Recording, space: ActionSpace) -> tuple[Grid, Array]:
    """Also each step's frames, as their places in the bag."""
    step_s = 1 / space.rate_hz
    cameras = {topics.jpeg(view): track for view, track in recording.frames.items()}
    numbers = {topics.MEASURED_POSE: recording.poses, topics.JOINT_STATES: recording.fingers_rad}
    numbers |= {topics.ACTION: recording.actions} if recording.actions else {}
    bounds_s = _bounds_s(recording.frames["scene"], list(numbers.values()), step_s)

    seen_s = recording.frames["scene"].nearest(bounds_s[:-1]).stamps_s
    frames = [track.nearest(seen_s) for track in cameras.values()]  # the wrist's goes with the scene's, as it does live
    seen = zip(*(t.nearest(seen_s).values for t in (recording.poses, recording.fingers_rad)), strict=True)
    states = np.array([proprio(pose, fingers_rad) for pose, fingers_rad in seen])
    fingers_rad = recording.fingers_rad.nearest(bounds_s).values
    measured, noise = differences(_poses_at(recording.poses, bounds_s)), _noise(recording.poses.values)
    if recording.actions:
        means = _means(recording.actions, bounds_s)
        moves, rest = means[:, :6] * step_s, COMMAND_REST
        gripper = _commanded_gripper(means[:, 6], recording.actions.nearest(bounds_s[:1]).values[0, 6])
    else:
        moves, rest, gripper = measured, noise, _derived_gripper(fingers_rad.mean(axis=1))

    known = np.all([_covered(track, bounds_s) for track in numbers.values()], axis=0)
    offsets_s = [seen_s - bounds_s[:-1], *(frame.stamps_s - seen_s for frame in frames)]
    whole = known & (np.abs(offsets_s) <= MAX_PAIR_GAP_S).all(axis=0)
    moves, busy = gather(moves, rest, gripping(gripper, fingers_rad, step_s))
    busy |= ~known & (lengths(measured) > noise).any(axis=1)  # it moved, on commands that were lost
    gaps = [gap for name, track in cameras.items() for gap in _gaps(name, track, bounds_s, 2 * MAX_PAIR_GAP_S)]
    gaps += [gap for name, track in numbers.items() for gap in _gaps(name, track, bounds_s, MAX_GAP_S)]
    actions = _in_units(moves / step_s, gripper, states, space)
    grid = Grid(seen_s - seen_s[0], states, actions, busy, whole, tuple(gaps))
    return grid, np.column_stack([frame.values for frame in frames])


def differences(poses: Array) -> Array:
    """From each row's pose to the next one's."""
    return difference(poses[1:, :6], poses[:-1, :6])


def runs(flags: Array) -> list[Array]:
    """The indices of each unbroken stretch of one value, other than zero or False."""
    return [run for run in np.split(np.arange(len(flags)), np.flatnonzero(np.diff(flags)) + 1) if flags[run].any()]


def gather(moves: Array, rest: Array, needed: Array) -> tuple[Array, Array]:
    """Each step's travel, and whether the step counts.

    An idle step hands its travel on to the next. So noise at rest cancels, and a slow creep is not lost.
    """
    gathered, busy, owed = np.zeros_like(moves), needed.copy(), np.zeros(6)
    for step, move in enumerate(moves):
        owed = owed + move
        if busy[step] or (lengths(owed) > rest).any():
            gathered[step], busy[step], owed = owed, True, np.zeros(6)
    return gathered, busy


def gripping(gripper: Array, fingers_rad: Array, step_s: float) -> Array:
    """The steps from a gripper command to one after the fingers stop, while the grip tightens.

    `fingers_rad` has a row more, for the end of the last step.
    """
    moving = np.abs(np.diff(fingers_rad, axis=0)).max(axis=1) > FINGERS_MOVING_RAD_PER_STEP
    needed = moving | np.append(False, moving[:-1])
    for change in np.flatnonzero(np.diff(gripper)) + 1:
        answer = moving[change : change + max(round(FINGER_DELAY_S / step_s), 1)]
        needed[change : change + (answer.argmax() + 1 if answer.any() else len(answer))] = True
    return needed


def _bounds_s(scene: Track, numbers: list[Track], step_s: float) -> Array:
    """From the first frame that has the arm's state, to the end of that state.

    A topic that starts late or ends early must show as a gap, so then the grid covers the others.
    """
    starts_s, ends_s = np.array([track.stamps_s[[0, -1]] for track in [scene, *numbers]]).T
    later_s, end_s = scene.stamps_s[scene.stamps_s >= starts_s.max()], ends_s[1:].min()
    if not len(later_s) or end_s - later_s[0] < step_s:
        raise AdpError("Its frames and the arm's state do not share one whole step. Record it again.")
    if ends_s.max() - starts_s.min() > MAX_LENGTH_S:
        raise AdpError("Its stamps span more than an hour, or the clock was set meanwhile. Record it again.")
    before_s = later_s[0] - starts_s.min() if later_s[0] - starts_s.min() > RAGGED_S else 0
    after_s = (ends_s.max() if ends_s.max() - end_s > RAGGED_S else end_s) - later_s[0]
    return np.array(later_s[0] + step_s * np.arange(-int(before_s / step_s), int(after_s / step_s + 1e-4) + 1))


def _means(actions: Track, bounds_s: Array) -> Array:
    """Over each step, of values that hold from their stamp to the next."""
    sums = np.cumsum(actions.values[:-1] * np.diff(actions.stamps_s)[:, None], axis=0)
    at_bounds = np.column_stack([np.interp(bounds_s, actions.stamps_s, np.append(0, column)) for column in sums.T])
    return np.diff(at_bounds, axis=0) / np.diff(bounds_s)[:, None]


def _poses_at(poses: Track, times_s: Array) -> Array:
    times_s = times_s.clip(poses.stamps_s[0], poses.stamps_s[-1])
    turns = Slerp(poses.stamps_s, Rotation.from_rotvec(poses.values[:, 3:]))(times_s)
    return np.column_stack([*(np.interp(times_s, poses.stamps_s, x) for x in poses.values.T[:3]), turns.as_rotvec()])


def _noise(poses: Array) -> Array:
    """How far apart two reports of an arm at rest may be: about 8 standard deviations.

    Real motion is smooth at 100 Hz, so the smaller second differences are noise. A repeated report says nothing.
    """
    moves = differences(poses)
    bends = lengths(np.diff(moves[moves.any(axis=1)], axis=0))
    return np.array(np.clip(3 * np.percentile(bends, 25, axis=0), *MEASURED_REST) if len(bends) else MEASURED_REST[0])


def _commanded_gripper(open_shares: Array, first: float) -> Array:
    """A change belongs to the step in which it falls, whose frame does not show it yet. The briefest one is kept."""
    gripper, is_open = np.empty(len(open_shares)), first > 0.5
    for step, share in enumerate(open_shares):
        gripper[step] = is_open = is_open != (abs(share - is_open) > 0.02)
    return gripper


def _derived_gripper(fingers_rad: Array) -> Array:
    """Closed from the start of a closing stroke, and open from the start of an opening one."""
    change_rad = np.diff(fingers_rad)
    way = np.sign(change_rad) * (np.abs(change_rad) > FINGERS_MOVING_RAD_PER_STEP)
    starts = [run[0] for run in runs(way) if abs(change_rad[run].sum()) > FINGER_STROKE_RAD]
    closes_first = bool(starts) and way[starts[0]] > 0
    gripper = np.full(len(way), float(closes_first or fingers_rad[0] < FINGERS_HALF_CLOSED_RAD))
    for start in starts:
        gripper[start:] = way[start] < 0
    return gripper


def _gaps(topic: str, track: Track, bounds_s: Array, longest_s: float) -> list[Gap]:
    stamps_s = np.concatenate([bounds_s[:1], track.stamps_s.clip(bounds_s[0], bounds_s[-1]), bounds_s[-1:]])
    lengths_s = np.diff(stamps_s)
    found = np.flatnonzero(lengths_s > longest_s + decode.SAME_STAMP_S)
    return [Gap(topic, float(stamps_s[i] - bounds_s[0]), float(lengths_s[i])) for i in found]


def _covered(track: Track, bounds_s: Array) -> Array:
    covered, since_s = np.ones(len(bounds_s) - 1, bool), bounds_s - bounds_s[0]
    for gap in _gaps("", track, bounds_s, MAX_GAP_S):
        covered &= (since_s[1:] <= gap.at_s) | (since_s[:-1] >= gap.at_s + gap.length_s)
    return covered


def _in_units(twists: Array, gripper: Array, states: Array, space: ActionSpace) -> Array:
    """The inverse of `ActionSpace.to_base_twists`."""
    linear, angular = twists[:, :3] / space.linear_m_s_per_unit, twists[:, 3:] / space.angular_rad_s_per_unit
    if space.frame == "tool":
        to_tool = Rotation.from_rotvec(states[:, 3:6]).inv()
        linear, angular = to_tool.apply(linear), to_tool.apply(angular)
    return np.column_stack([linear, angular, np.where(gripper, space.gripper_open, space.gripper_closed)])
