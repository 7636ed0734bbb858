"""From an operator's axes and buttons to a twist. Axes: the operator's right, forward and up, and turns about them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.poses import Array, cap
from adp_ros.errors import AdpError

DEAD_ZONE = 0.1
SPACEMOUSE_FULL = 350 / 512  # a puck's travel, as spacenav scales it
SLOW_SHARE = 0.3
UNCHANGED = 0.5  # as a gripper value
BUTTONS = ("gripper", "discard", "record", "redo")  # a gamepad's A, B, X and Y
# By their place on a US keyboard: towards, then against, each axis.
AXIS_KEYS = ["KeyD", "KeyA", "KeyW", "KeyS", "KeyR", "KeyF", "KeyI", "KeyK", "KeyJ", "KeyL", "KeyQ", "KeyE"]
KEYS = [*AXIS_KEYS, "Space", "Backspace", "Enter", "KeyU", "ShiftLeft"]


class Reading(NamedTuple):
    axes: Array  # six, from -1 to 1
    held: bool  # without which nothing moves
    buttons: frozenset[str]


def read(source: str, axes: Sequence[float], buttons: Sequence[int]) -> Reading:
    """A Joy message of a keyboard, a browser's gamepad, a ROS gamepad or a spacemouse."""
    values = np.array(axes, float)
    if not np.isfinite(values).all():
        raise AdpError(f"The {source} sent an axis that is not a number. Restart its driver.")
    if source == "keyboard" and len(buttons) == len(KEYS):
        down = np.array(buttons, bool)
        motion = (down[0:12:2] * 1.0 - down[1:12:2]) * (SLOW_SHARE if down[-1] else 1)
        return Reading(motion, bool(down[:13].any()), _named(BUTTONS, buttons[12:]))
    if source == "spacemouse" and len(values) == 6:  # whose x is forward, and y left
        motion = _live(values[[1, 0, 2, 4, 3, 5]] * [-1, 1, 1, -1, 1, 1] / SPACEMOUSE_FULL)
        pressed = _named(("gripper", "record"), buttons)
        return Reading(motion, bool(motion.any()) or "gripper" in pressed, pressed)
    # Told apart by size, since a trigger at rest in one layout is a stick at its end in another.
    if source == "browser" and len(values) == 4 and len(buttons) >= 6:
        return _gamepad(values * [1, -1, 1, -1], buttons[4:6], buttons)
    if source == "gamepad" and len(values) == 6 and len(buttons) >= 15:  # game_controller_node
        return _gamepad(values[:4] * [-1, 1, -1, 1], buttons[9:11], buttons)
    if source == "gamepad" and len(values) == 8 and 11 <= len(buttons) <= 13:  # joy_node, with an Xbox or PS4 pad
        return _gamepad(values[[0, 1, 3, 4]] * [-1, 1, -1, 1], buttons[4:6], buttons)
    cure = "spacenav's spacenav/joy" if source == "spacemouse" else "`ros2 run joy game_controller_node`"
    raise AdpError(f"A {source} with {len(values)} axes and {len(buttons)} buttons has no known layout. Use {cure}.")


def _gamepad(sticks: Array, shoulders: Sequence[int], buttons: Sequence[int]) -> Reading:
    right, forward, turn, up = _live(sticks)
    motion = [0, 0, up, forward, -right, -turn] if shoulders[1] else [right, forward, up, 0, 0, -turn]
    return Reading(np.array(motion, float), bool(shoulders[0]), _named(BUTTONS, buttons))


def _live(values: Array) -> Array:
    live: Array = np.sign(values) * ((np.abs(values) - DEAD_ZONE) / (1 - DEAD_ZONE)).clip(0, 1)
    return live


def _named(names: Sequence[str], buttons: Sequence[int]) -> frozenset[str]:
    return frozenset(name for name, down in zip(names, buttons, strict=False) if down)


class Hand:
    """One source's readings over time."""

    def __init__(self, speed_m_s: float, turn_rad_s: float, yaw_deg: float) -> None:
        self._speeds, self._to_base = (speed_m_s, turn_rad_s), Rotation.from_euler("z", yaw_deg, degrees=True)
        self._buttons: frozenset[str] = frozenset()
        self._gripper = UNCHANGED
        self.held = False

    def update(self, reading: Reading, gripper_open: bool) -> tuple[Array | None, frozenset[str]]:
        """A base-frame twist and the gripper if the control is held, and the buttons that were just pressed."""
        pressed, self._buttons, self.held = reading.buttons - self._buttons, reading.buttons, reading.held
        if "gripper" not in reading.buttons or not reading.held:
            self._gripper = UNCHANGED
        elif "gripper" in pressed:
            self._gripper = float(not gripper_open)
        twist = self._to_base.apply(cap(reading.axes, 1, 1).reshape(2, 3)).ravel() * np.repeat(self._speeds, 3)
        return np.append(twist, self._gripper) if reading.held else None, pressed - {"gripper"}
