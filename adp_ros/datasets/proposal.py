"""Propose the action space that a data set's numbers fit. Only the user can confirm it."""

import math
import re
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import yaml

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.data_layout import ROTATION_VALUES
from adp_ros.control.poses import Array
from adp_ros.datasets.fit import MIN_COSINE, Agreement, compare, look_like_targets, objection
from adp_ros.datasets.meaning import GRIPPER_SLACK, Rows, are_quaternions, find_space

OUR_RATE_HZ = 10.0
MAX_REACH_M = 10  # Larger positions are millimetres.
MAX_ANGLE_RAD = 7  # Larger angles are degrees.
LIBERO_FINGER_M = (0.001, 0.045)  # Its two fingers slide this far, in opposite directions.
EQUAL_FIT = 0.02  # in the sum of two cosines
USUAL_UNIT_FACTOR = 1.5  # A unit this near a usual one is taken for it, since no arm follows exactly.
KINDS = {"twist": "velocities", "step": "changes of pose", "target": "target poses"}


@dataclass(frozen=True)
class Proposal:
    space: ActionSpace
    summary: str
    doubts: list[str]  # what the numbers cannot show

    def as_yaml(self) -> str:
        fields = self.space.model_dump(mode="json", exclude_defaults=True)
        layout = self.space.data.model_dump(mode="json", exclude_defaults=True)
        if self.space.made_for != "libero":
            fields["data"] = {"actions": self.space.data.actions} | layout
        comments = [self.summary, *(f"Check: {doubt}" for doubt in self.doubts)]
        heading = "".join(f"# {' '.join(comment.split())}\n" for comment in comments)
        return heading + yaml.safe_dump(fields, sort_keys=False, default_flow_style=False, allow_unicode=True)


def propose(episodes: list[Rows], state_names: list[str], cameras: list[str]) -> Proposal | None:
    """None if no reading makes the state follow the actions. `cameras` are the scene's and perhaps the wrist's."""
    actions = np.vstack([rows.actions for rows in episodes])
    state = np.vstack([rows.state for rows in episodes])
    if actions.shape[1] not in (7, 8) or state.shape[1] < 6:
        return None
    if actions.shape[1] == 7 and _is_libero(state):
        libero = find_space("libero")
        assert libero is not None
        if not objection(episodes, libero):
            return Proposal(libero, "Its numbers are LIBERO's, which --action-space libero describes.", [])

    views = ["scene", "wrist"][: max(len(cameras), 1)]
    gripper_open, gripper_closed = _gripper_ends([rows.actions[:, -1] for rows in episodes])
    common = {
        "format": 1,
        "made_for": "real",
        "rate_hz": float(np.clip(episodes[0].rate_hz, 1, OUR_RATE_HZ)),
        "views": views,
        "gripper_closed": gripper_closed,
        "gripper_open": gripper_open,
    }
    scored = []
    for reading in _readings(episodes, state_names):
        reading["data"]["cameras"] = cameras
        space = _with_fitted_units(episodes, ActionSpace.model_validate(common | reading))
        linear, angular = compare(episodes, space)
        if linear and not objection(episodes, space):
            scored.append((linear.cosine + (angular.cosine if angular else MIN_COSINE), space))
    if not scored:
        return None
    best_score = max(score for score, _ in scored)
    equals = [space for score, space in scored if score > best_score - EQUAL_FIT]
    return Proposal(equals[0], _summary(episodes, equals[0]), _doubts(episodes, equals))


def _is_libero(state: Array) -> bool:
    if state.shape[1] != 8:
        return False
    left_m = state[:, 6]
    right_m = state[:, 7]
    shortest_m, longest_m = LIBERO_FINGER_M
    return bool(shortest_m < left_m.max() < longest_m and np.median(np.abs(left_m + right_m)) < 0.1 * left_m.max())


def _readings(episodes: list[Rows], state_names: list[str]) -> list[dict[str, Any]]:
    """The fields of each way to read the numbers, the likeliest first."""
    actions = np.vstack([rows.actions for rows in episodes])
    state = np.vstack([rows.state for rows in episodes])
    metres = 0.001 if np.abs(state[:, :3]).max() > MAX_REACH_M else 1.0
    radians = math.radians(1) if np.abs(state[:, 3:6]).max() > MAX_ANGLE_RAD else 1.0
    state_rotations = _state_rotations(state, state_names)
    are_targets = look_like_targets(episodes)
    if actions.shape[1] == 8:
        kind = "target" if are_targets else "step"
        action_rotations = ["xyzw", "wxyz"] if are_quaternions(actions[:, 3:]) else []
    elif are_targets:
        kind = "target"
        action_rotations = ["euler", "rotvec"]
    else:
        kind = "twist"
        action_rotations = ["rotvec", "euler_change"]
    frames = ["base"] if are_targets else ["base", "tool"]

    readings = []
    for state_rotation, frame in product(state_rotations, frames):
        fingers = _fingers(episodes, 3 + ROTATION_VALUES[state_rotation])
        for action_rotation in sorted(action_rotations, key=state_rotation.__ne__):
            layout = {
                "actions": kind,
                "action_rotation": action_rotation,
                "state_rotation": state_rotation,
                "metres_per_unit": metres,
                "radians_per_unit": radians,
            }
            reading = {
                "frame": frame,
                "linear_m_s_per_unit": metres if kind == "twist" else 1.0,
                "angular_rad_s_per_unit": radians if kind == "twist" else 1.0,
                "proprio": "none" if fingers is None else "jaco2",
                "data": layout | (fingers or {}),
            }
            readings.append(reading)
    return readings


def _state_rotations(state: Array, names: list[str]) -> list[str]:
    """The likeliest first."""
    first_name = names[3].lower() if len(names) > 3 else ""
    if are_quaternions(state[:, 3:]):
        return ["wxyz", "xyzw"] if first_name.endswith("w") else ["xyzw", "wxyz"]
    is_named_euler = re.search("roll|euler|rpy", first_name)
    is_named_rotvec = re.search("rx|axis|rotvec", first_name)
    if is_named_euler or (state.shape[1] == 7 and not is_named_rotvec):
        return ["euler", "rotvec"]
    return ["rotvec", "euler"]


def _fingers(episodes: list[Rows], pose_values: int) -> dict[str, float] | None:
    """The fields that say how the state shows the fingers, or None if it does not."""
    finger_values = episodes[0].state.shape[1] - pose_values
    lasts = [rows.state[:, -1] for rows in episodes]
    if finger_values == 2 and all(np.allclose(rows.state[:, -2], rows.state[:, -1], atol=0.1) for rows in episodes):
        every = np.concatenate(lasts)
        if np.ptp(every) == 0 or every.max() > 1:  # as our own finger angles are
            return {}
    if finger_values < 1:
        return None
    fingers_open, fingers_closed = _gripper_ends(lasts)
    return {"fingers_open": fingers_open, "fingers_closed": fingers_closed}


def _gripper_ends(episodes: list[Array]) -> tuple[float, float]:
    """Open and closed. Most episodes start with the gripper open."""
    values = np.concatenate(episodes)
    low = float(f"{values.min():.3g}")
    high = float(f"{values.max():.3g}")
    is_within_one = np.abs(values).max() <= 1 + GRIPPER_SLACK
    if is_within_one and (high - low > 0.5 or low == high):
        low = -1.0 if low < -GRIPPER_SLACK else 0.0
        high = 1.0
    elif low == high:
        low, high = sorted([0.0, high])
    start = np.median([gripper[0] for gripper in episodes])
    return (high, low) if start > (low + high) / 2 else (low, high)


def _with_fitted_units(episodes: list[Rows], space: ActionSpace) -> ActionSpace:
    """Twists that are a row's worth of motion are steps. Any other scale is the one that the state shows."""
    linear, angular = compare(episodes, space)
    if space.data.actions != "twist" or linear is None or linear.gain <= 0:
        return space
    if angular is None or angular.gain <= 0:
        angular = linear
    rate_hz = episodes[0].rate_hz
    if _is_near(linear, rate_hz) and _is_near(angular, rate_hz):
        layout = space.data.model_copy(update={"actions": "step"})
        return space.model_copy(update={"data": layout, "linear_m_s_per_unit": 1.0, "angular_rad_s_per_unit": 1.0})
    units = {}
    for name, agreement in (("linear_m_s_per_unit", linear), ("angular_rad_s_per_unit", angular)):
        if not _is_near(agreement, 1):
            units[name] = float(f"{getattr(space, name) * agreement.gain:.2g}")
    return space.model_copy(update=units)


def _is_near(agreement: Agreement, gain: float) -> bool:
    return 1 / USUAL_UNIT_FACTOR < agreement.gain / gain < USUAL_UNIT_FACTOR


def _summary(episodes: list[Rows], space: ActionSpace) -> str:
    linear, _ = compare(episodes, space)
    assert linear is not None
    return (
        f"Its actions fit {KINDS[space.data.actions]} in the {space.frame} frame: the state follows them with a "
        f"cosine of {linear.cosine:.2f}, and goes {linear.gain:.2f} times as far."
    )


def _doubts(episodes: list[Rows], equals: list[ActionSpace]) -> list[str]:
    space = equals[0]
    doubts = [f"the gripper is taken to be open at {space.gripper_open:g}, where episodes start."]
    choices: dict[str, list[str]] = {
        "frame": [other.frame for other in equals],
        "action_rotation": [other.data.action_rotation for other in equals],
        "state_rotation": [str(other.data.state_rotation) for other in equals],
    }
    for name, values in choices.items():
        distinct = list(dict.fromkeys(values))
        if len(distinct) > 1:
            doubts.append(f"{name} fits equally as {' or '.join(distinct)}.")
    if compare(episodes, space)[1] is None:
        doubts.append("the tool hardly turns, so nothing confirms the rotations or their unit.")
    doubts.append(
        "its policy moves no real arm unless you add `arm:`, with the arm that was recorded, before training."
    )
    return doubts
