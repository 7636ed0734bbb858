"""The one conversion: from a recording to steps on the action space's exact grid, and which of them count."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.history import MAX_GAP_S
from adp_ros.control.planner import FINGERS_MOVING_RAD_PER_STEP
from adp_ros.control.poses import Array, difference, lengths, proprio_rows
from adp_ros.control.views import MAX_PAIR_GAP_S
from adp_ros.datasets.idling import COMMAND_REST, gripping, merge_idle_steps, pose_noise
from adp_ros.datasets.recording import EpisodeTracks, Track
from adp_ros.errors import AdpError
from adp_ros.ros import decode, topics

GRIPPER_CHANGE_SHARE = 0.02  # of a step: a gripper command that lasts longer counts
ROUNDING_STEPS = 1e-4  # A step that is complete but for rounding counts.
FINGER_STROKE_RAD = 0.08  # a shorter one is a bounce or a slip
FULL_STROKE_RAD = math.radians(80)  # a Jaco2's, in which every gripper is given
FINGERS_HALF_CLOSED_RAD = 0.7
RAGGED_S = 0.5  # topics may start or end this far apart
MAX_LENGTH_S = 3600.0
# Imported recordings may be slower than ours, and then a longer wait is no gap.
FRAME_OFFSET_STEPS = 0.6
GAP_PERIODS = 2.5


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


def convert(tracks: EpisodeTracks, space: ActionSpace) -> tuple[Grid, Array]:
    """Also returns each step's frames, as their indices in the bag, with a column for each view."""
    step_s = 1 / space.rate_hz
    camera_tracks = {topics.jpeg(view): track for view, track in tracks.frames.items()}
    arm_tracks = {topics.MEASURED_POSE: tracks.poses, topics.JOINT_STATES: tracks.fingers_rad}
    if tracks.actions:
        arm_tracks[topics.ACTION] = tracks.actions
    bounds_s = _bounds_s(tracks.frames["scene"], list(arm_tracks.values()), step_s)

    # What the policy would see at each step. The wrist's frame goes with the scene's, as it does live.
    seen_s = tracks.frames["scene"].nearest(bounds_s[:-1]).stamps_s
    frames = [track.nearest(seen_s) for track in camera_tracks.values()]
    states = proprio_rows(tracks.poses.nearest(seen_s).values, tracks.fingers_rad.nearest(seen_s).values)

    # What it should answer: the commands if there were any, and otherwise what the arm did.
    fingers_rad = tracks.fingers_rad.nearest(bounds_s).values
    measured_moves = differences(_poses_at(tracks.poses, bounds_s))
    measured_rest = pose_noise(tracks.poses)
    if tracks.actions:
        mean_actions = _means(tracks.actions, bounds_s)
        first_action = tracks.actions.nearest(bounds_s[:1]).values[0]
        moves = mean_actions[:, :6] * step_s
        rest = COMMAND_REST
        gripper = _commanded_gripper(mean_actions[:, 6], starts_open=first_action[6] > 0.5)
    else:
        moves = measured_moves
        rest = measured_rest
        gripper = _derived_gripper(fingers_rad.mean(axis=1))
    moves, busy = merge_idle_steps(moves, rest, gripping(gripper, fingers_rad, step_s))

    # Which steps can be trusted.
    arm_is_known = np.all([_covered(track, bounds_s) for track in arm_tracks.values()], axis=0)
    max_offset_s = max(MAX_PAIR_GAP_S, FRAME_OFFSET_STEPS * step_s)
    whole = arm_is_known & (np.abs(seen_s - bounds_s[:-1]) <= max_offset_s)
    for view_frames in frames:
        whole &= np.abs(view_frames.stamps_s - seen_s) <= max_offset_s
    arm_moved = (lengths(measured_moves) > measured_rest).any(axis=1)
    busy |= arm_moved & ~arm_is_known  # Its commands were lost, which must not pass for idling.
    gaps = []
    for topic, track in camera_tracks.items():
        gaps += _gaps(topic, track, bounds_s, 2 * max_offset_s)
    for topic, track in arm_tracks.items():
        gaps += _gaps(topic, track, bounds_s, _longest_wait_s(track, bounds_s))

    grid = Grid(
        times_s=seen_s - seen_s[0],
        proprio=states,
        actions=in_units(moves / step_s, gripper, states, space),
        busy=busy,
        whole=whole,
        gaps=tuple(gaps),
    )
    return grid, np.column_stack([view_frames.values for view_frames in frames])


def differences(poses: Array) -> Array:
    """From each row's pose to the next one's."""
    return difference(poses[1:, :6], poses[:-1, :6])


def runs(flags: Array) -> list[Array]:
    """The indices of each unbroken stretch of one value, other than zero or False."""
    changes = np.flatnonzero(np.diff(flags)) + 1
    stretches = np.split(np.arange(len(flags)), changes)
    return [stretch for stretch in stretches if flags[stretch].any()]


def _bounds_s(scene: Track, arm_tracks: list[Track], step_s: float) -> Array:
    """From the first frame that has the arm's state, to the end of that state.

    A topic that starts late or ends early must show as a gap, so then the grid covers the others.
    """
    starts_s = [track.stamps_s[0] for track in (scene, *arm_tracks)]
    ends_s = [track.stamps_s[-1] for track in (scene, *arm_tracks)]
    end_s = min(track.stamps_s[-1] for track in arm_tracks)
    usable_frames_s = scene.stamps_s[scene.stamps_s >= max(starts_s)]
    if len(usable_frames_s) == 0 or end_s - usable_frames_s[0] < step_s:
        raise AdpError("Its frames and the arm's state do not share one whole step. Record it again.")
    if max(ends_s) - min(starts_s) > MAX_LENGTH_S:
        raise AdpError("Its stamps span more than an hour, or the clock was set meanwhile. Record it again.")

    origin_s = usable_frames_s[0]
    steps_before = 0
    if origin_s - min(starts_s) > RAGGED_S:
        steps_before = int((origin_s - min(starts_s)) / step_s)
    if max(ends_s) - end_s > RAGGED_S:
        end_s = max(ends_s)
    steps_after = int((end_s - origin_s) / step_s + ROUNDING_STEPS)
    return np.array(origin_s + step_s * np.arange(-steps_before, steps_after + 1))


def _means(actions: Track, bounds_s: Array) -> Array:
    """Over each step, of values that hold from their stamp to the next."""
    held_s = np.diff(actions.stamps_s)
    integrals = np.cumsum(actions.values[:-1] * held_s[:, None], axis=0)
    at_bounds = [np.interp(bounds_s, actions.stamps_s, np.append(0, integral)) for integral in integrals.T]
    return np.diff(np.column_stack(at_bounds), axis=0) / np.diff(bounds_s)[:, None]


def _poses_at(poses: Track, times_s: Array) -> Array:
    """Interpolated between the reports."""
    times_s = times_s.clip(poses.stamps_s[0], poses.stamps_s[-1])
    coordinates_m = [np.interp(times_s, poses.stamps_s, poses.values[:, axis]) for axis in range(3)]
    rotation_at = Slerp(poses.stamps_s, Rotation.from_rotvec(poses.values[:, 3:]))
    return np.column_stack([*coordinates_m, rotation_at(times_s).as_rotvec()])


def _commanded_gripper(open_shares: Array, starts_open: bool) -> Array:
    """A change belongs to the step in which it falls, whose frame does not show it yet. The briefest one is kept."""
    gripper = np.empty(len(open_shares))
    is_open = starts_open
    for step, open_share in enumerate(open_shares):
        if abs(open_share - float(is_open)) > GRIPPER_CHANGE_SHARE:
            is_open = not is_open
        gripper[step] = is_open
    return gripper


def _derived_gripper(fingers_rad: Array) -> Array:
    """Closed from the start of a closing stroke, and open from the start of an opening one."""
    change_rad = np.diff(fingers_rad)
    is_moving = np.abs(change_rad) > FINGERS_MOVING_RAD_PER_STEP
    direction = np.where(is_moving, np.sign(change_rad), 0)  # 1 closes, and -1 opens.
    stroke_starts = [run[0] for run in runs(direction) if abs(change_rad[run].sum()) > FINGER_STROKE_RAD]
    closes_first = bool(stroke_starts) and direction[stroke_starts[0]] > 0
    starts_open = closes_first or fingers_rad[0] < FINGERS_HALF_CLOSED_RAD
    gripper = np.full(len(direction), float(starts_open))
    for start in stroke_starts:
        gripper[start:] = direction[start] < 0
    return gripper


def _gaps(topic: str, track: Track, bounds_s: Array, longest_s: float) -> list[Gap]:
    stamps_s = np.concatenate([bounds_s[:1], track.stamps_s.clip(bounds_s[0], bounds_s[-1]), bounds_s[-1:]])
    lengths_s = np.diff(stamps_s)
    found = np.flatnonzero(lengths_s > longest_s + decode.SAME_STAMP_S)
    return [Gap(topic, float(stamps_s[i] - bounds_s[0]), float(lengths_s[i])) for i in found]


def _longest_wait_s(track: Track, bounds_s: Array) -> float:
    """Between two reports of the arm."""
    usual_s = min(np.median(np.diff(track.stamps_s)), bounds_s[1] - bounds_s[0])
    return max(MAX_GAP_S, GAP_PERIODS * float(usual_s))


def _covered(track: Track, bounds_s: Array) -> Array:
    """The steps that no gap in this track touches."""
    covered = np.ones(len(bounds_s) - 1, bool)
    since_s = bounds_s - bounds_s[0]
    for gap in _gaps("", track, bounds_s, _longest_wait_s(track, bounds_s)):
        ends_before = since_s[1:] <= gap.at_s
        starts_after = since_s[:-1] >= gap.at_s + gap.length_s
        covered &= ends_before | starts_after
    return covered


def in_units(twists: Array, open_shares: Array, states: Array, space: ActionSpace) -> Array:
    """The inverse of `ActionSpace.to_base_twists`."""
    linear = twists[:, :3] / space.linear_m_s_per_unit
    angular = twists[:, 3:] / space.angular_rad_s_per_unit
    if space.frame == "tool":
        to_tool = Rotation.from_rotvec(states[:, 3:6]).inv()
        linear = to_tool.apply(linear)
        angular = to_tool.apply(angular)
    gripper = (1 - open_shares) * space.gripper_closed + open_shares * space.gripper_open
    return np.column_stack([linear, angular, gripper])
