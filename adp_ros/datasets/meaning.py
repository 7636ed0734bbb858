"""From the rows of someone else's data set to steps, by what its action space says that they mean."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.data_layout import ROTATION_VALUES, DataLayout
from adp_ros.control.poses import PROPRIO_VALUES, Array, proprio_rows
from adp_ros.datasets.episodes import Misread
from adp_ros.datasets.grid import FULL_STROKE_RAD, ROUNDING_STEPS, Grid, differences, in_units
from adp_ros.datasets.idling import COMMAND_REST, gripping, merge_idle_steps
from adp_ros.errors import AdpError

GRIPPER_SLACK = 0.05  # of its stroke
ROLL_PITCH_YAW = "xyz"  # about the fixed axes


@dataclass(frozen=True)
class Rows:
    """An episode as it is stored."""

    actions: Array
    state: Array  # with no columns if there is none
    times_s: Array
    rate_hz: float


def find_space(choice: str | None, cameras: Sequence[str] | None = None) -> ActionSpace | None:
    """For the options --action-space and --cameras."""
    space = ActionSpace.named(choice) if choice else None
    if not cameras:
        return space
    if space is None:
        raise AdpError("--cameras is for a LeRobot data set from elsewhere, so it needs --action-space too.")
    if len(cameras) > 2:
        raise AdpError("--cameras takes the scene camera, and then the wrist camera if there is one. Name no more.")
    views = ("scene", "wrist")[: len(cameras)]
    view_weights = space.view_weights if views == space.views else None
    layout = space.data.model_copy(update={"cameras": tuple(cameras)})
    return space.model_copy(update={"views": views, "view_weights": view_weights, "data": layout})


def state_rotation(space: ActionSpace) -> str | None:
    """None if the state is not known to begin with the tool's pose."""
    return space.data.state_rotation or (None if space.proprio == "none" else "rotvec")


def check_sizes(action_values: int, state_values: int, space: ActionSpace) -> None:
    layout = space.data
    needed = 3 + ROTATION_VALUES[layout.action_rotation] + 1
    if layout.actions != "measured" and action_values != needed:
        raise AdpError(
            f"The data set's actions have the shape [{action_values}], and we need [{needed}]: a position, a rotation "
            f"as {layout.action_rotation}, and a gripper. Joint angles cannot be used."
        )
    if layout.actions in ("target", "measured") and space.frame != "base":
        raise AdpError(f"With `actions: {layout.actions}` the poses are in the base frame, so write `frame: base`.")
    rotation = state_rotation(space)
    if rotation is None:
        if layout.actions == "measured" or layout.action_rotation == "euler_change":
            raise AdpError("These actions need the tool's pose from the state. Give state_rotation under `data:`.")
        return
    pose_values = 3 + ROTATION_VALUES[rotation]
    if space.proprio == "none":
        fits = state_values >= pose_values
    elif layout.fingers_open is None:
        fits = state_values == pose_values + 2
    else:
        fits = state_values > pose_values
    if not fits:
        raise AdpError(
            f"The data set's state has the shape [{state_values}], which is not a position, a rotation as {rotation} "
            "and two fingers. Describe it under `data:`, or train without it by `proprio: none`."
        )


def interpret(name: str, rows: Rows, space: ActionSpace) -> tuple[Grid, Array]:
    """Also returns the row whose frames each step sees."""
    moves = wanted_moves(rows, space)
    open_shares = _open_shares(name, rows.actions[:, -1], space)
    seen: Array = np.arange(len(moves))
    if rows.rate_hz != space.rate_hz:
        moves, open_shares, seen = _resampled(moves, open_shares, rows.rate_hz / space.rate_hz)
    states = _proprio(rows, space)[seen]

    busy: Array = np.ones(len(moves), bool)
    if space.proprio == "jaco2":  # Without the fingers' angles, waiting for them would pass for idling.
        fingers_at_bounds_rad = np.vstack([states[:, 6:], states[-1:, 6:]])
        is_gripping = gripping(open_shares > 0.5, fingers_at_bounds_rad, 1 / space.rate_hz)
        moves, busy = merge_idle_steps(moves, COMMAND_REST, is_gripping)
    poses = states if state_rotation(space) else np.zeros_like(states)  # as in `wanted_moves`; it may hold joints
    actions = in_units(moves * space.rate_hz, open_shares, poses, space)
    return Grid(rows.times_s[seen], states, actions, busy, whole=np.ones(len(moves), bool)), seen


def state_poses(rows: Rows, space: ActionSpace) -> Array | None:
    rotation = state_rotation(space)
    return None if rotation is None else _poses(rows.state, rotation, space.data)


def wanted_moves(rows: Rows, space: ActionSpace) -> Array:
    """How far each row's action is meant to move the tool: metres and a rotation vector, in the base frame."""
    layout = space.data
    poses = state_poses(rows, space)
    if layout.actions == "measured":
        assert poses is not None
        return differences(np.vstack([poses, poses[-1:]]))
    if layout.actions == "target":
        # A target leads the arm by a distance that its controller decides, so only the targets' own path is a speed.
        targets = _poses(rows.actions, layout.action_rotation, layout)
        if len(targets) == 1:
            return np.zeros((1, 6))
        moves = differences(targets)
        return np.vstack([moves[:1], moves])

    metres = layout.metres_per_unit
    radians = layout.radians_per_unit
    if layout.actions == "twist":
        metres = space.linear_m_s_per_unit / rows.rate_hz
        radians = space.angular_rad_s_per_unit / rows.rate_hz
    tool = Rotation.identity(len(rows.actions)) if poses is None else Rotation.from_rotvec(poses[:, 3:])
    shifts_m = rows.actions[:, :3] * metres
    if space.frame == "tool":
        shifts_m = tool.apply(shifts_m)
    if layout.action_rotation == "euler_change":
        angles_rad = tool.as_euler(ROLL_PITCH_YAW) + rows.actions[:, 3:6] * radians
        turns_rad = (Rotation.from_euler(ROLL_PITCH_YAW, angles_rad) * tool.inv()).as_rotvec()
    else:
        turns_rad = _rotation_vectors(rows.actions[:, 3:], layout.action_rotation, radians)
        if space.frame == "tool":
            turns_rad = tool.apply(turns_rad)
    return np.column_stack([shifts_m, turns_rad])


def _poses(values: Array, rotation: str, layout: DataLayout) -> Array:
    rotation_vectors = _rotation_vectors(values[:, 3:], rotation, layout.radians_per_unit)
    return np.column_stack([values[:, :3] * layout.metres_per_unit, rotation_vectors])


def _rotation_vectors(values: Array, rotation: str, radians_per_unit: float) -> Array:
    """From the first three or four columns."""
    if rotation == "rotvec":
        return values[:, :3] * radians_per_unit
    if rotation == "euler":
        return np.array(Rotation.from_euler(ROLL_PITCH_YAW, values[:, :3] * radians_per_unit).as_rotvec())
    if not are_quaternions(values):
        raise Misread("The data set's 4th to 7th values are no unit quaternion. Correct the rotations under `data:`.")
    order = [rotation.index(axis) for axis in "xyzw"]
    return np.array(Rotation.from_quat(values[:, order]).as_rotvec())


def are_quaternions(values: Array) -> bool:
    return values.shape[1] >= 4 and np.allclose(np.linalg.norm(values[:, :4], axis=1), 1, atol=0.05)


def _open_shares(name: str, gripper: Array, space: ActionSpace) -> Array:
    open_shares = (gripper - space.gripper_closed) / (space.gripper_open - space.gripper_closed)
    if np.abs(open_shares - 0.5).max() > 0.5 + GRIPPER_SLACK:
        raise Misread(
            f"The gripper in {name} goes from {gripper.min():g} to {gripper.max():g}, beyond the action space's. "
            "Correct gripper_closed and gripper_open."
        )
    return open_shares


def _proprio(rows: Rows, space: ActionSpace) -> Array:
    layout = space.data
    poses = state_poses(rows, space)
    if poses is None:
        return rows.state if rows.state.shape[1] == PROPRIO_VALUES else np.zeros((len(rows.state), PROPRIO_VALUES))
    if space.proprio == "libero":  # whose rotation vectors must stay unwrapped
        return np.column_stack([poses, rows.state[:, -2:]])
    fingers_rad = rows.state[:, -2:]
    if layout.fingers_open is not None and layout.fingers_closed is not None:
        closed_shares = (rows.state[:, [-1, -1]] - layout.fingers_open) / (layout.fingers_closed - layout.fingers_open)
        fingers_rad = closed_shares * FULL_STROKE_RAD
    return proprio_rows(poses, fingers_rad)


def _resampled(moves: Array, open_shares: Array, rows_per_step: float) -> tuple[Array, Array, Array]:
    """The steps add up to the same path, and a change of the gripper belongs to the step in which it falls."""
    steps = int(len(moves) / rows_per_step + ROUNDING_STEPS)
    if steps == 0:
        raise AdpError("It is shorter than one step.")
    bounds = np.arange(steps + 1) * rows_per_step
    path = np.vstack([np.zeros(6), moves.cumsum(axis=0)])
    at_bounds = np.column_stack([np.interp(bounds, np.arange(len(path)), values) for values in path.T])
    last_rows = np.ceil(bounds[1:] - ROUNDING_STEPS).astype(int) - 1
    nearest_rows = np.floor(bounds[:-1] + 0.5 - ROUNDING_STEPS).astype(int)
    last_rows = last_rows.clip(max=len(moves) - 1)
    return np.diff(at_bounds, axis=0), open_shares[last_rows], np.minimum(nearest_rows, last_rows)
