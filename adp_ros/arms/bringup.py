"""The guided first motion of a real arm: homing, a check of every axis, and teaching by jogging."""

import re
from collections.abc import Callable

import numpy as np

from adp_ros.arms.jog import jog
from adp_ros.arms.remote import RemoteArm
from adp_ros.control.poses import Array, difference
from adp_ros.errors import AdpError
from adp_ros.settings import Settings
from adp_ros.settings.reading import START_MARGIN_M
from adp_ros.settings.schema import FINGER_CLEARANCE_M

Ask = Callable[[str], str]

AXES = ("x", "y", "z", "rx", "ry", "rz")
JACO2_DIRECTIONS = {"x": "to your left", "y": "towards you", "z": "up"}  # for someone who faces its connector panel
GEN3_DIRECTIONS = {"x": "forwards, away from the connector panel", "y": "to the arm's left", "z": "up"}
CHECK_M, CHECK_RAD = 0.02, np.radians(10)
MAX_JOG = (10, 30)  # in cm and degrees
MIN_SIDE_M = 0.02
JOG_HELP = f"""Jog the tool, and mark places:
  x 5, z -2    move along an axis, by up to {MAX_JOG[0]} cm
  rz -15       turn about one, by up to {MAX_JOG[1]} degrees
  open, close  the gripper
  corner       the workspace reaches to here; mark two opposite corners, or more
  start        episodes start in this pose
  done         save"""


def home_firmware(arm: RemoteArm, ask: Ask) -> None:
    answer = ask(
        "The firmware will swing the whole arm to its home pose and open the hand, at its own speed and outside all "
        "our limits, and only its power switch stops that at once. Clear its full reach. "
        "Type `home` to go on, or Enter to skip: "
    )
    if answer == "home":
        arm.initialise()


def check_axes(arm: RemoteArm, settings: Settings, ask: Ask) -> None:
    """Each move is judged twice: by the arm's own report, and by the user, who sees what no report can."""
    directions = JACO2_DIRECTIONS if settings.arm == "jaco2" else GEN3_DIRECTIONS
    viewpoint = " as you face the connector panel" if settings.arm == "jaco2" else ""
    for i in (2, 0, 1, 5, 3, 4):  # up first, away from the table
        way, step = directions[AXES[i][-1]], np.eye(6)[i] * (CHECK_M if i < 3 else CHECK_RAD)
        motion = f"move 2 cm {way}" if i < 3 else f"turn 10 degrees, right-handed about an axis that points {way}"
        ask(f"+{AXES[i]}: the tool will {motion}{'' if way == 'up' else viewpoint}, and back. Press Enter: ")
        before = arm.read().pose
        moved = difference(jog(arm, settings, step).pose, before)
        if abs(moved[i] - step[i]) > step[i] / 3:
            raise AdpError(f"+{AXES[i]} moved {moved[i] / step[i]:.0%} of its step. Is the arm blocked or at a limit?")
        jog(arm, settings, -moved)
        _confirm(ask, f"+{AXES[i]}")
    ask("The gripper will close, and open again. Keep clear of it, and press Enter: ")
    closed, opened = (jog(arm, settings, np.zeros(6), is_open).fingers_rad for is_open in (False, True))
    if (closed - opened).min() < 0.1:
        raise AdpError("The fingers did not report moving. Check that they are free, and that the hand is plugged in.")
    _confirm(ask, "The gripper")


def teach(arm: RemoteArm, settings: Settings, ask: Ask, say: Callable[[str], None]) -> tuple[Array, Array]:
    """The workspace, as the settings order it, and the start pose."""
    corners_m: list[Array] = []
    start = None
    say(JOG_HELP)
    while True:
        pose = arm.read().pose
        order = ask(f"x {pose[0]:+.3f}  y {pose[1]:+.3f}  z {pose[2]:+.3f} m > ")
        try:
            if order == "corner":
                corners_m.append(pose[:3])
            elif order == "start":
                start = pose
            elif order in ("open", "close"):
                jog(arm, settings, np.zeros(6), order == "open")
            elif order == "done":
                return _workspace_m(corners_m, start, settings), np.asarray(start)
            elif order:
                jog(arm, settings, _step(order))
        except AdpError as error:  # what was marked so far is kept
            say(str(error))


def _confirm(ask: Ask, what: str) -> None:
    while (answer := ask("Did it move that way? y or n: ")) not in ("y", "yes"):
        if answer in ("n", "no"):
            raise AdpError(f"{what} did not move as it should. Run no policy: check the arm's mounting and frame.")


def _step(order: str) -> Array:
    found = re.fullmatch(r"(r?[xyz])\s*([-+]?\d*[.,]?\d+)", order)
    if not found:
        raise AdpError(JOG_HELP)
    axis, amount = AXES.index(found[1]), float(found[2].replace(",", "."))
    if abs(amount) > MAX_JOG[axis // 3]:
        raise AdpError(f"One step is at most {MAX_JOG[0]} cm or {MAX_JOG[1]} degrees.")
    step: Array = np.eye(6)[axis] * (amount / 100 if axis < 3 else np.radians(amount))
    return step


def _workspace_m(corners_m: list[Array], start: Array | None, settings: Settings) -> Array:
    if start is None or not corners_m:
        raise AdpError("Mark a `start` pose and the workspace's corners first.")
    places_m = np.array([*corners_m, start[:3]])
    low_m, high_m = places_m.min(axis=0), places_m.max(axis=0)
    if flat := [axis for axis, side_m in zip("xyz", high_m - low_m, strict=True) if side_m < MIN_SIDE_M]:
        raise AdpError(f"The marks span no room along {', '.join(flat)}. Mark another corner.")
    room_m = START_MARGIN_M + 0.001  # and a little for rounding
    if start[2] < settings.table_z_m + FINGER_CLEARANCE_M + room_m:
        raise AdpError("The start pose is within 5 cm of table_z_m. Mark a higher one.")
    low_m, high_m = np.minimum(low_m, start[:3] - room_m), np.maximum(high_m, start[:3] + room_m)
    return np.column_stack([low_m, high_m]).ravel()
