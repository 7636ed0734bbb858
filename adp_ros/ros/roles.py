"""Which nodes a role runs, what it needs, and which settings belong to which machine.

`ros2 launch` imports this in the system's Python, so it may use only the standard library and PyYAML.
"""

import os
from dataclasses import replace
from typing import Any

from adp_ros.errors import AdpError
from adp_ros.files import checkpoint_folder, user_path
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.settings import SPECS, Settings, resolve
from adp_ros.settings.arm_profile import read_profile
from adp_ros.settings.schema import GATE_OPTIONS, OF_LOADING

ROBOT_MODULE = "simplejpeg"  # which every install of ours has, and a system's Python has not
NOT_LIVE = "A recording does not show what a real arm does. Use a live camera, or add dry_run:=true."
# With two machines, each has its own value of these.
OF_EACH_MACHINE = ("role", "peer", "discovery", "namespace", "params_file", "duration", "record", "record_frames")
# These are the policy side's. The rest are the robot side's.
OF_MODEL = (*OF_LOADING, "extra_latency_s")
OF_PLANNER = ("instruction", "pruning", "keep", "gate", *GATE_OPTIONS)


def nodes(settings: Settings) -> list[str]:
    """In the order in which they are told to stop."""
    at_arm = settings.role != "policy"
    wanted = {
        "driver": at_arm,
        "camera": at_arm,
        "inference": settings.has_model,
        "teleop": at_arm and settings.device not in (None, "joystick"),
        "collector": at_arm and settings.dataset,
        "console": at_arm and settings.console_address,
        "recorder": settings.record,
    }
    return [name for name, runs in wanted.items() if runs]


def finishing_nodes(settings: Settings) -> tuple[str, ...]:
    """The nodes that may end a run because it is done."""
    return ("inference",) if settings.role == "policy" else ("driver", "collector")


def check_launch(settings: Settings) -> None:
    """Refuse what is bound to fail, before any node starts."""
    if settings.record:
        folder = user_path(settings.record)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise AdpError(f"{folder} exists, and a recording overwrites nothing. Choose another record:= folder.")
    for path in (settings.camera, settings.wrist_camera, settings.dataset, settings.action_space):
        user_path(path or "")  # this raises for a bad one
    if settings.has_model and settings.checkpoint:
        checkpoint_folder(settings.checkpoint)
    _check_plugin_files(settings)
    if settings.peer and settings.role not in ("robot", "policy"):
        raise AdpError("peer is for two machines. Add role:=robot or role:=policy.")
    if settings.role != "policy":
        check_ready_to_run(settings)


def _check_plugin_files(settings: Settings) -> None:
    """Of the parts that run on this machine. Only the nodes load them, since this Python may lack their imports."""
    parts: dict[str, str | None] = {}
    if settings.has_model:
        parts["gate"] = settings.gate
        parts["pruning"] = settings.pruning
    if settings.role != "policy":
        parts["arm"] = settings.arm
        parts["task"] = settings.task
    for setting, name in parts.items():
        place = (name or "").rpartition(":")[0]
        if place.lower().endswith(".py") and not os.path.isfile(place):
            raise AdpError(
                f"There is no file {place}, which {setting} names. Give its path from the folder that you are in."
            )


def check_ready_to_run(settings: Settings) -> None:
    """A real arm has no defaults for these. `adp doctor` and `adp bringup` work without them."""
    _check_teleop(settings)
    if settings.is_simulated:
        return
    if settings.arm == "ros":
        read_profile(settings)
    if not settings.workspace:
        raise AdpError("A real arm needs a workspace. Teach one with `adp bringup`, or set workspace:= in metres.")
    if "scene" not in settings.camera_views:
        raise AdpError("A real arm needs a camera. Set camera:=/dev/video0, or camera_topic:=.")
    for view, source in settings.camera_sources.items():
        if settings.moves_real_arm and os.path.isfile(user_path(source)):
            raise AdpError(f"The {view} camera is a file. {NOT_LIVE}")


def _check_teleop(settings: Settings) -> None:
    device = settings.device
    dataset = settings.dataset
    is_real = not settings.is_simulated
    is_alone = settings.role == "teleop"
    if dataset and not device:
        raise AdpError("dataset needs an operator. Set device:=, or for a bag of the whole run use record:=.")
    if settings.episodes and not dataset:
        raise AdpError("episodes counts saved demonstrations. Set dataset:=, or use duration:=.")
    if device in ("script", "joystick") and not is_alone:
        raise AdpError(f"device:={device} cannot take over from a policy. Use `adp teleop`.")
    if device == "script" and (is_real or settings.camera_views or not dataset):
        raise AdpError("device:=script is the simulator's expert. Give it a dataset:=, and no real arm or camera.")
    if device == "joystick" and not is_real:
        raise AdpError("device:=joystick is a real arm's own. Set arm:=, or choose another device.")
    if device == "keyboard" and not settings.console_address:
        raise AdpError("The keyboard works in the console. Leave out console:=off.")
    if dataset and settings.dry_run and device != "joystick":
        raise AdpError("A dry run moves nothing, so there is nothing to record. Leave out dataset or dry_run.")
    if dataset and is_alone and is_real and not settings.instruction:
        raise AdpError("Demonstrations need their task in words. Set instruction:=.")


def announcement(settings: Settings) -> dict[str, Any]:
    """What the robot side tells the policy side."""
    return settings.without_passwords().values() | {"stated": sorted(settings.stated)}


def join(own: Settings, announced: dict[str, Any]) -> Settings:
    """The policy side's settings with the robot side's announcement. What either side set must hold, or be refused."""
    own_values = announcement(own)
    if own_values.keys() != announced.keys():
        raise AdpError("The robot side runs another release of adp_ros. Install the same one on both machines.")
    joined = {name: announced[name] for name in SPECS}
    for name in SPECS:
        is_of_policy_side = name in OF_MODEL + OF_PLANNER
        if name in OF_EACH_MACHINE or (is_of_policy_side and name not in announced["stated"]):
            joined[name] = own_values[name]
        elif own_values[name] != announced[name] and (name in own.stated or name in OF_MODEL):
            here = own_values[name] or "not set"
            there = announced[name] or "not set"
            side = "policy" if is_of_policy_side else "robot"
            raise AdpError(
                f"{name} is {here} here, and {there} on the robot side. "
                f"Set it on the {side} side alone, or alike on both."
            )
    for registry in (GATES, PRUNING_METHODS):
        name = registry.setting
        if not registry.is_ours(joined[name]) and name not in own.stated:
            raise AdpError(f"The robot side sets {name} to code, which we run only if you name it here. Set it here.")
    settings = resolve(joined | {"params_file": None})  # the file's values are in `joined` already
    return replace(settings, stated=own.stated, params_file=own.params_file)
