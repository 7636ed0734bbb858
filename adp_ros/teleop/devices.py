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
BUTTON_KEYS = ["Space", "Backspace", "Enter", "KeyU"]  # in the order of BUTTONS
SLOW_KEY = "ShiftLeft"
KEYS = [*AXIS_KEYS, *BUTTON_KEYS, SLOW_KEY]
TWIN_KEYS = {"ShiftRight": SLOW_KEY, "NumpadEnter": "Enter"}


class DeviceReading(NamedTuple):
    axes: Array  # six, from -1 to 1
    held: bool  # without which nothing moves
    buttons: frozenset[str]


def read(source: str, axes: Sequence[float], buttons: Sequence[int]) -> DeviceReading:
    """A Joy message of a keyboard, a browser's gamepad, a ROS gamepad or a spacemouse."""
    values = np.array(axes, float)
    if not np.isfinite(values).all():
        raise AdpError(f"The {source} sent an axis that is not a number. Restart its driver.")
    if source == "keyboard" and len(buttons) == len(KEYS):
        return _read_keyboard(buttons)
    if source == "spacemouse" and len(values) == 6:
        return _read_spacemouse(values, buttons)
    # Layouts are told apart by size, since a trigger at rest in one is a stick at its end in another.
    if source == "browser" and len(values) == 4 and len(buttons) >= 6:
        return _read_gamepad(values * [1, -1, 1, -1], buttons[4:6], buttons)
    if source == "gamepad" and len(values) == 6 and len(buttons) >= 15:  # game_controller_node
        return _read_gamepad(values[:4] * [-1, 1, -1, 1], buttons[9:11], buttons)
    if source == "gamepad" and len(values) == 8 and 11 <= len(buttons) <= 13:  # joy_node, with an Xbox or PS4 pad
        return _read_gamepad(values[[0, 1, 3, 4]] * [-1, 1, -1, 1], buttons[4:6], buttons)
    cure = "spacenav's spacenav/joy" if source == "spacemouse" else "`ros2 run joy game_controller_node`"
    raise AdpError(f"A {source} with {len(values)} axes and {len(buttons)} buttons has no known layout. Use {cure}.")


def _read_keyboard(keys: Sequence[int]) -> DeviceReading:
    is_down = np.array(keys, bool)
    axis_keys = is_down[: len(AXIS_KEYS)].astype(float)
    motion = axis_keys[0::2] - axis_keys[1::2]
    if is_down[KEYS.index(SLOW_KEY)]:
        motion *= SLOW_SHARE
    buttons = _names_of_pressed(BUTTONS, keys[len(AXIS_KEYS) :])
    is_held = bool(axis_keys.any()) or "gripper" in buttons
    return DeviceReading(motion, is_held, buttons)


def _read_spacemouse(values: Array, buttons: Sequence[int]) -> DeviceReading:
    in_our_axes = values[[1, 0, 2, 4, 3, 5]] * [-1, 1, 1, -1, 1, 1]  # its own x is forward, and its y left
    motion = _without_dead_zone(in_our_axes / SPACEMOUSE_FULL)
    pressed = _names_of_pressed(("gripper", "record"), buttons)
    is_held = bool(motion.any()) or "gripper" in pressed
    return DeviceReading(motion, is_held, pressed)


def _read_gamepad(sticks: Array, shoulders: Sequence[int], buttons: Sequence[int]) -> DeviceReading:
    """The left shoulder must be held. With the right one too, the left stick tilts the tool instead of moving it."""
    right, forward, turn, up = _without_dead_zone(sticks)
    is_held, is_tilting = shoulders
    motion = [0, 0, up, forward, -right, -turn] if is_tilting else [right, forward, up, 0, 0, -turn]
    return DeviceReading(np.array(motion, float), bool(is_held), _names_of_pressed(BUTTONS, buttons))


def _without_dead_zone(values: Array) -> Array:
    sizes = (np.abs(values) - DEAD_ZONE) / (1 - DEAD_ZONE)
    rescaled: Array = np.sign(values) * sizes.clip(0, 1)
    return rescaled


def _names_of_pressed(names: Sequence[str], buttons: Sequence[int]) -> frozenset[str]:
    return frozenset(name for name, is_down in zip(names, buttons, strict=False) if is_down)


class ActionMapper:
    """Turns one source's readings into actions. It remembers the buttons, so that each press acts once."""

    def __init__(self, speed_m_s: float, turn_rad_s: float, yaw_deg: float) -> None:
        self._full_twist = np.repeat([speed_m_s, turn_rad_s], 3)
        self._operator_to_base = Rotation.from_euler("z", yaw_deg, degrees=True)
        self._buttons: frozenset[str] = frozenset()
        self._gripper = UNCHANGED
        self.held = False

    def update_late(self, reading: DeviceReading) -> frozenset[str]:
        """The episode buttons that were just pressed, in a reading that was held up on its way.

        The operator may have let go since, so nothing moves. A gripper button that stays down is not pressed anew.
        """
        pressed = reading.buttons - self._buttons - {"gripper"}
        self._buttons = (self._buttons & reading.buttons) | pressed
        self.held = False
        return pressed

    def update(self, reading: DeviceReading, gripper_open: bool) -> tuple[Array | None, frozenset[str]]:
        """A base-frame twist and the gripper if the control is held, and the episode buttons that were just pressed."""
        pressed = reading.buttons - self._buttons
        self._buttons = reading.buttons
        self.held = reading.held
        if "gripper" not in reading.buttons or not reading.held:
            self._gripper = UNCHANGED
        elif "gripper" in pressed:
            self._gripper = 0.0 if gripper_open else 1.0
        episode_buttons = pressed - {"gripper"}
        if not reading.held:
            return None, episode_buttons
        linear_and_angular = cap(reading.axes, 1, 1).reshape(2, 3)
        twist = self._operator_to_base.apply(linear_and_angular).ravel() * self._full_twist
        return np.append(twist, self._gripper), episode_buttons
