"""A scripted expert. It has no memory, so any state, however it was reached, has one right answer."""

import numpy as np

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array, cap, difference, integrate, shorten
from adp_ros.sim.props import PLATE_HEIGHT_M, REST_Z_M, SPONGE_HALF_M
from adp_ros.sim.task import Task
from adp_ros.sim.world import FINGERS_CLOSED_RAD, FINGERS_OPEN_RAD, FINGERS_RELEASED_RAD, START_POSE, World

STEP_S = 0.1
SPEED_M_S = 0.1
TURN_RAD_S = 0.3
GAIN_PER_S = 3.0

# Heights of the tool frame. The closed fingertips are 36 mm lower.
GRASP_Z_M = 0.05
PLACE_Z_M = GRASP_Z_M + PLATE_HEIGHT_M + 0.004
TRAVEL_Z_M = 0.13
WIPE_Z_M = 0.042  # lower than the grasp, which presses the sponge on the table

FINGER_STEP_RAD = 0.1  # how far the fingers move in a step
CLOSING_RAD = FINGERS_OPEN_RAD + 0.08  # fingers closed this far are on their way
GRIP_RAD = 0.96  # this far, they hold the target, if it is between them
EMPTY_RAD = 1.33  # and this far, nothing
CLOSE_WITHIN_M = 0.02  # of the grasp
BETWEEN_FINGERS_M = 0.028
DELIVERED_WITHIN_M = 0.04
DELIVERED_ABOVE_M = 0.012

WIPE_M_S = 0.06
WIPE_RUN_UP_M = 0.02  # the sponge comes down this far before a spot
WIPE_AHEAD_M = (-0.015, 0.065)  # it drags on while the next spot is in this range
WIPE_ASIDE_M = 0.028

FUNNEL_SLOPE = 1.6
FUNNEL_FLOOR_M = 0.015  # the radius of its flat bottom
MAX_ACROSS_M = 0.1
TOO_LOW_M = 0.07  # this far below the funnel, the tool only rises
FADE_IN_M = 0.04  # and above that, its sideways motion grows over this height


def plan(world: World, task: Task, steps: int = CHUNK_STEPS) -> Array:
    """The next chunk: rows of a base-frame twist and the gripper (1 open). Later rows assume perfect tracking."""
    state = world.arm_state()
    pose = state.pose
    fingers_rad = float(state.fingers_rad.mean())
    target_m = world.position_m(task.target)
    goal_m = world.position_m(task.goal)
    spots_m = world.spots_m()
    is_wiping = task.goal == "stain"
    actions = np.empty((steps, 7))
    for action in actions:
        tool_m = pose[:3]
        offset_m = target_m - tool_m
        is_between_fingers = np.linalg.norm(offset_m[:2]) < BETWEEN_FINGERS_M and -GRASP_Z_M < offset_m[2] < 0
        is_held = is_between_fingers and GRIP_RAD < fingers_rad < EMPTY_RAD
        if not is_wiping and _is_delivered(target_m, goal_m, REST_Z_M[task.target]):
            velocity_m_s = _withdraw(tool_m, fingers_rad)
            gripper_open = True
        elif not is_held:
            velocity_m_s, gripper_open = _fetch(tool_m, fingers_rad, target_m)
        elif is_wiping:
            velocity_m_s = _wipe(tool_m, target_m, spots_m)
            gripper_open = False
        else:
            velocity_m_s = _approach(tool_m, goal_m[:2] - offset_m[:2], PLACE_Z_M)
            gripper_open = False
        twist = np.concatenate([velocity_m_s, GAIN_PER_S * difference(START_POSE, pose)[3:]])
        action[:6] = cap(twist, SPEED_M_S, TURN_RAD_S)
        action[6] = gripper_open

        # Predict the state after this step.
        pose = integrate(pose, action[:6], STEP_S)
        if is_held:
            target_m = target_m + action[:3] * STEP_S
            is_on_table = pose[2] < GRASP_Z_M + 0.005
            if is_wiping and is_on_table:
                beside_sponge = (np.abs(spots_m - target_m)[:, :2] > SPONGE_HALF_M[:2]).any(axis=1)
                spots_m = spots_m[beside_sponge]
        if gripper_open:
            fingers_rad = max(fingers_rad - FINGER_STEP_RAD, FINGERS_OPEN_RAD)
        elif not is_held:
            fingers_rad = min(fingers_rad + FINGER_STEP_RAD, FINGERS_CLOSED_RAD)
    return actions


def _is_delivered(target_m: Array, dish_m: Array, rest_z_m: float) -> bool:
    is_over_dish = np.linalg.norm((target_m - dish_m)[:2]) < DELIVERED_WITHIN_M
    return bool(is_over_dish and target_m[2] < PLATE_HEIGHT_M + rest_z_m + DELIVERED_ABOVE_M)


def _withdraw(tool_m: Array, fingers_rad: float) -> Array:
    """Straight up, once the fingers have let go."""
    if fingers_rad >= FINGERS_RELEASED_RAD:
        return np.zeros(3)
    return _approach(tool_m, tool_m[:2], TRAVEL_Z_M)


def _wipe(tool_m: Array, sponge_m: Array, spots_m: Array) -> Array:
    """Come down at the first spot that is left, and drag along x. A missed spot is the first again."""
    if not len(spots_m):
        return _approach(tool_m, tool_m[:2], TRAVEL_Z_M)
    ahead_m, aside_m = (spots_m[0] - sponge_m)[:2]
    is_down = tool_m[2] < GRASP_Z_M + 0.01
    if is_down and WIPE_AHEAD_M[0] < ahead_m < WIPE_AHEAD_M[1] and abs(aside_m) < WIPE_ASIDE_M:
        return np.array([WIPE_M_S, GAIN_PER_S * aside_m, GAIN_PER_S * (WIPE_Z_M - tool_m[2])])
    return _approach(tool_m, tool_m[:2] + np.array([ahead_m - WIPE_RUN_UP_M, aside_m]), WIPE_Z_M)


def _fetch(tool_m: Array, fingers_rad: float, target_m: Array) -> tuple[Array, bool]:
    """A velocity, and whether the gripper is to be open."""
    x_m, y_m, _ = target_m - tool_m
    error_m = np.linalg.norm([x_m, y_m, GRASP_Z_M - tool_m[2]])
    # Once the fingers are on their way, a larger error is tolerated, so the decision does not flicker.
    tolerance_m = BETWEEN_FINGERS_M if fingers_rad > CLOSING_RAD else CLOSE_WITHIN_M
    if error_m < tolerance_m and fingers_rad < EMPTY_RAD:
        return _approach(tool_m, target_m[:2], GRASP_Z_M), False
    height_m = GRASP_Z_M if fingers_rad < FINGERS_RELEASED_RAD else TRAVEL_Z_M
    return _approach(tool_m, target_m[:2], height_m), True


def _approach(tool_m: Array, goal_xy_m: Array, goal_z_m: float) -> Array:
    """Move down a funnel: high while far from the goal, and never sideways while too low."""
    across_m = goal_xy_m - tool_m[:2]
    beyond_floor_m = max(float(np.linalg.norm(across_m)) - FUNNEL_FLOOR_M, 0)
    height_m = min(goal_z_m + FUNNEL_SLOPE * beyond_floor_m, TRAVEL_Z_M)
    rise_m = height_m - tool_m[2]
    sideways_share = np.clip((TOO_LOW_M - rise_m) / FADE_IN_M, 0, 1)
    error_m = np.append(sideways_share * shorten(across_m, MAX_ACROSS_M), rise_m)
    return shorten(GAIN_PER_S * error_m, SPEED_M_S)
