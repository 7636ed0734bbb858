"""The guided first motion of a real arm: homing, a check of every axis, and teaching by jogging."""

import re
from collections.abc import Callable

import numpy as np

from adp_ros.arms.base import Arm
from adp_ros.arms.jog import jog
from adp_ros.control.poses import Array, difference
from adp_ros.errors import AdpError
from adp_ros.settings import Settings
from adp_ros.settings.reading import START_MARGIN_M
from adp_ros.settings.schema import FINGER_CLEARANCE_M

Ask = Callable[[str], str]

AXES = ("x", "y", "z", "rx", "ry", "rz")
CHECK_ORDER = ("z", "x", "y", "rz", "rx", "ry")  # up first, away from the table
CHECK_M = 0.02
CHECK_RAD = np.radians(10)
MIN_FINGER_TRAVEL_RAD = 0.1
MAX_JOG_CM = 10
MAX_JOG_DEG = 30
MIN_SIDE_M = 0.02
JOG_HELP = f"""Jog the tool, and mark places:
  x 5, z -2    move along an axis, by up to {MAX_JOG_CM} cm
  rz -15       turn about one, by up to {MAX_JOG_DEG} degrees
  open, close  the gripper
  corner       the workspace reaches to here; mark two opposite corners, or more
  start        episodes start in this pose
  done         save"""


def home_firmware(arm: Arm, ask: Ask) -> None:
    answer = ask(
        "The firmware will swing the whole arm to its home pose and open the hand, at its own speed and outside all "
        "our limits, and only its power switch stops that at once. Clear its full reach. "
        "Type `home` to go on, or Enter to skip: "
    )
    if answer == "home":
        arm.initialise()


def check_axes(arm: Arm, settings: Settings, ask: Ask) -> None:
    """Each move is judged twice: by the arm's own report, and by the user, who sees what no report can."""
    for axis in CHECK_ORDER:
        _check_axis(arm, settings, ask, axis)
    if not arm.info.has_gripper:
        return
    ask("The gripper will close, and open again. Keep clear of it, and press Enter: ")
    closed_rad = jog(arm, settings, np.zeros(6), gripper_open=False).fingers_rad
    opened_rad = jog(arm, settings, np.zeros(6), gripper_open=True).fingers_rad
    if (closed_rad - opened_rad).min() < MIN_FINGER_TRAVEL_RAD:
        raise AdpError("The fingers did not report moving. Check that they are free, and that the hand is plugged in.")
    _confirm(ask, "The gripper")


def _check_axis(arm: Arm, settings: Settings, ask: Ask, axis: str) -> None:
    direction = arm.axis_directions[axis.removeprefix("r")]
    if axis.startswith("r"):
        size = CHECK_RAD
        motion = f"turn 10 degrees, right-handed about an axis that points {direction}"
    else:
        size = CHECK_M
        motion = f"move 2 cm {direction}"
    ask(f"+{axis}: the tool will {motion}, and back. Press Enter: ")
    before = arm.read().pose
    after = jog(arm, settings, _step_along(axis, size)).pose
    moved = difference(after, before)
    along_axis = moved[AXES.index(axis)]
    if abs(along_axis - size) > size / 3:
        raise AdpError(f"+{axis} moved {along_axis / size:.0%} of its step. Is the arm blocked or at a limit?")
    jog(arm, settings, -moved)
    _confirm(ask, f"+{axis}")


def teach(arm: Arm, settings: Settings, ask: Ask, say: Callable[[str], None]) -> tuple[Array, Array]:
    """The workspace, as the settings order it, and the start pose."""
    corners_m: list[Array] = []
    start = None
    say(JOG_HELP)
    while True:
        pose = arm.read().pose
        request = ask(f"x {pose[0]:+.3f}  y {pose[1]:+.3f}  z {pose[2]:+.3f} m > ")
        try:
            if request == "corner":
                corners_m.append(pose[:3])
            elif request == "start":
                start = pose
            elif request in ("open", "close"):
                jog(arm, settings, np.zeros(6), request == "open")
            elif request == "done":
                return _workspace_m(corners_m, start, settings), np.asarray(start)
            elif request:
                jog(arm, settings, _parse_step(request))
        except AdpError as error:  # what was marked so far is kept
            say(str(error))


def _confirm(ask: Ask, what: str) -> None:
    while (answer := ask("Did it move that way? y or n: ")) not in ("y", "yes"):
        if answer in ("n", "no"):
            raise AdpError(f"{what} did not move as it should. Run no policy: check the arm's mounting and frame.")


def _parse_step(request: str) -> Array:
    found = re.fullmatch(r"(r?[xyz])\s*([-+]?\d*[.,]?\d+)", request)
    if not found:
        raise AdpError(JOG_HELP)
    axis = found[1]
    amount = float(found[2].replace(",", "."))
    is_turn = axis.startswith("r")
    if abs(amount) > (MAX_JOG_DEG if is_turn else MAX_JOG_CM):
        raise AdpError(f"One step is at most {MAX_JOG_CM} cm or {MAX_JOG_DEG} degrees.")
    return _step_along(axis, np.radians(amount) if is_turn else amount / 100)


def _step_along(axis: str, size: float) -> Array:
    """`size` is in metres or radians."""
    step = np.zeros(6)
    step[AXES.index(axis)] = size
    return step


def _workspace_m(corners_m: list[Array], start: Array | None, settings: Settings) -> Array:
    if start is None or not corners_m:
        raise AdpError("Mark a `start` pose and the workspace's corners first.")
    places_m = np.array([*corners_m, start[:3]])
    low_m = places_m.min(axis=0)
    high_m = places_m.max(axis=0)
    flat = [axis for axis, side_m in zip("xyz", high_m - low_m, strict=True) if side_m < MIN_SIDE_M]
    if flat:
        raise AdpError(f"The marks span no room along {', '.join(flat)}. Mark another corner.")
    room_m = START_MARGIN_M + 0.001  # and a little for rounding
    if start[2] < settings.table_z_m + FINGER_CLEARANCE_M + room_m:
        raise AdpError("The start pose is within 5 cm of table_z_m. Mark a higher one.")
    low_m = np.minimum(low_m, start[:3] - room_m)
    high_m = np.maximum(high_m, start[:3] + room_m)
    return np.column_stack([low_m, high_m]).ravel()
