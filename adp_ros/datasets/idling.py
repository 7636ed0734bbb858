"""Which steps are idle. A policy that learnt from them would learn to wait."""

import math

import numpy as np

from adp_ros.control.planner import FINGERS_MOVING_RAD_PER_STEP
from adp_ros.control.poses import Array, difference, lengths
from adp_ros.datasets.recording import Track

# Travel, in m and rad, that does not yet count as motion.
COMMAND_REST = np.array([0.0001, 0.001])
# For measured motion the arm's noise decides, within these bounds.
MIN_MEASURED_REST = np.array([0.0003, 0.003])
MAX_MEASURED_REST = np.array([0.003, 0.03])
NOISE_PER_QUARTILE = 3  # times the lower quartile of the second differences is about 8 standard deviations
SMOOTH_WITHIN_S = 0.05  # between reports that are further apart, noise cannot be told from motion
FINGER_DELAY_S = 0.5  # the longest that fingers may take to answer a command


def merge_idle_steps(moves: Array, rest: Array, needed: Array) -> tuple[Array, Array]:
    """Each step's travel, and whether the step counts.

    An idle step hands its travel on to the next. So noise at rest cancels, and a slow creep is not lost.
    """
    merged = np.zeros_like(moves)
    busy = needed.copy()
    rest_m, rest_rad = rest.tolist()
    carried = np.zeros(6)
    for step, move in enumerate(moves):
        carried = carried + move
        values = carried.tolist()  # NumPy is slow on six numbers
        if busy[step] or math.hypot(*values[:3]) > rest_m or math.hypot(*values[3:]) > rest_rad:
            merged[step] = carried
            busy[step] = True
            carried = np.zeros(6)
    return merged, busy


def gripping(gripper: Array, fingers_rad: Array, step_s: float) -> Array:
    """The steps from a gripper command to one after the fingers stop, while the grip tightens.

    `fingers_rad` has a row more, for the end of the last step.
    """
    moving = np.abs(np.diff(fingers_rad, axis=0)).max(axis=1) > FINGERS_MOVING_RAD_PER_STEP
    just_moved = np.append(False, moving[:-1])
    needed = moving | just_moved
    max_delay_steps = max(round(FINGER_DELAY_S / step_s), 1)
    for command_step in np.flatnonzero(np.diff(gripper)) + 1:
        response = moving[command_step : command_step + max_delay_steps]
        waited_steps = response.argmax() + 1 if response.any() else len(response)
        needed[command_step : command_step + waited_steps] = True
    return needed


def pose_noise(poses: Track) -> Array:
    """How far apart two reports of an arm at rest may be.

    Real motion is smooth at 100 Hz, so the smaller second differences are noise. A repeated report says nothing.
    """
    if np.median(np.diff(poses.stamps_s)) > SMOOTH_WITHIN_S:
        return MIN_MEASURED_REST
    moves = difference(poses.values[1:], poses.values[:-1])
    new_moves = moves[moves.any(axis=1)]
    second_differences = lengths(np.diff(new_moves, axis=0))
    if len(second_differences) == 0:
        return MIN_MEASURED_REST
    noise = NOISE_PER_QUARTILE * np.percentile(second_differences, 25, axis=0)
    return np.array(np.clip(noise, MIN_MEASURED_REST, MAX_MEASURED_REST))
