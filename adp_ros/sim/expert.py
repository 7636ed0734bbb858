"""A scripted expert. It has no memory, so any state, however it was reached, has one right answer."""

import numpy as np

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array, cap, difference, integrate, shorten
from adp_ros.sim.scene import CUBE_SIDE_M, PLATE_HEIGHT_M
from adp_ros.sim.world import FINGERS_CLOSED_RAD, FINGERS_OPEN_RAD, START_POSE, World

STEP_S = 0.1
SPEED_M_S, TURN_RAD_S = 0.1, 0.3
GAIN_PER_S = 3.0
GRASP_Z_M = 0.05  # of the tool frame; the closed fingertips are 36 mm lower
PLACE_Z_M = GRASP_Z_M + PLATE_HEIGHT_M + 0.004
TRAVEL_Z_M = 0.13
GRIP_RAD = 0.96  # fingers closed this far hold the cube, if it is between them
EMPTY_RAD = 1.33  # and this far, nothing


def plan(world: World) -> Array:
    """The next chunk: rows of a base-frame twist and the gripper (1 open). Later rows assume perfect tracking."""
    state = world.arm_state()
    pose, fingers_rad = state.pose, float(state.fingers_rad.mean())
    cube_m, plate_m = world.position_m("cube"), world.position_m("plate")
    actions = np.empty((CHUNK_STEPS, 7))
    for action in actions:
        offset_m = cube_m - pose[:3]
        between = np.linalg.norm(offset_m[:2]) < 0.028 and -0.05 < offset_m[2] < 0
        held = bool(between and GRIP_RAD < fingers_rad < EMPTY_RAD)
        velocity_m_s, gripper_open = _decide(pose[:3], fingers_rad, cube_m, plate_m, held)
        twist = np.concatenate([velocity_m_s, GAIN_PER_S * difference(START_POSE, pose)[3:]])
        action[:6], action[6] = cap(twist, SPEED_M_S, TURN_RAD_S), gripper_open

        pose = integrate(pose, action[:6], STEP_S)
        if held:
            cube_m = cube_m + action[:3] * STEP_S
        if gripper_open:
            fingers_rad = max(fingers_rad - STEP_S, FINGERS_OPEN_RAD)
        elif not held:
            fingers_rad = min(fingers_rad + STEP_S, FINGERS_CLOSED_RAD)
    return actions


def _decide(tool_m: Array, fingers_rad: float, cube_m: Array, plate_m: Array, held: bool) -> tuple[Array, bool]:
    from_plate_m = np.linalg.norm((cube_m - plate_m)[:2])
    if from_plate_m < 0.04 and cube_m[2] < PLATE_HEIGHT_M + CUBE_SIDE_M / 2 + 0.012:
        let_go = fingers_rad < 0.8
        return _approach(tool_m, tool_m[:2], TRAVEL_Z_M) * let_go, True
    if held:
        velocity_m_s = _approach(tool_m, plate_m[:2] + (tool_m - cube_m)[:2], PLACE_Z_M)
        return velocity_m_s, False
    error_m = np.linalg.norm([*(cube_m - tool_m)[:2], GRASP_Z_M - tool_m[2]])
    # Once the fingers are on their way, a larger error is tolerated, so the decision does not flicker.
    tolerance_m = 0.028 if fingers_rad > FINGERS_OPEN_RAD + 0.08 else 0.02
    if error_m < tolerance_m and fingers_rad < EMPTY_RAD:
        return _approach(tool_m, cube_m[:2], GRASP_Z_M), False
    return _approach(tool_m, cube_m[:2], GRASP_Z_M if fingers_rad < 0.8 else TRAVEL_Z_M), True


def _approach(tool_m: Array, goal_xy_m: Array, goal_z_m: float) -> Array:
    """Move down a funnel: high while far from the goal, and never sideways while too low."""
    across_m = goal_xy_m - tool_m[:2]
    height_m = min(goal_z_m + 1.6 * max(float(np.linalg.norm(across_m)) - 0.015, 0), TRAVEL_Z_M)
    rise_m = height_m - tool_m[2]
    clearance = np.clip((0.07 - rise_m) / 0.04, 0, 1)
    return shorten(GAIN_PER_S * np.array([*(clearance * shorten(across_m, 0.1)), rise_m]), SPEED_M_S)
