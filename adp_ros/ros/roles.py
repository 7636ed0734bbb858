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
from adp_ros.settings.schema import GATE_OPTIONS

ROBOT_MODULE = "simplejpeg"  # which every install of ours has, and a system's Python has not
NOT_LIVE = "A recording does not show what a real arm does. Use a live camera, or add dry_run:=true."
# With two machines, each has its own value of these.
LOCAL = ("role", "peer", "discovery", "namespace", "params_file", "duration", "record", "record_frames")
# These are the policy side's. The rest are the robot side's.
OF_MODEL = ("checkpoint", "stats_key", "action_space", "compute", "dtype", "compile", "threads", "extra_latency_s")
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


def enders(settings: Settings) -> tuple[str, ...]:
    """The nodes that may end a run because it is done."""
    return ("inference",) if settings.role == "policy" else ("driver", "collector")


def check_launch(settings: Settings) -> None:
    if settings.record:
        folder = user_path(settings.record)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise AdpError(f"{folder} exists, and a recording overwrites nothing. Choose another record:= folder.")
    for path in (settings.camera, settings.wrist_camera, settings.dataset, settings.action_space):
        user_path(path or "")  # a bad one fails before any node starts
    if settings.has_model and settings.checkpoint:
        checkpoint_folder(settings.checkpoint)
    if settings.peer and settings.role not in ("robot", "policy"):
        raise AdpError("peer is for two machines. Add role:=robot or role:=policy.")
    if settings.role != "policy":
        check_ready_to_run(settings)


def check_ready_to_run(settings: Settings) -> None:
    """A real arm has no defaults for these. `adp doctor` and `adp bringup` work without them."""
    _check_teleop(settings)
    if settings.is_simulated:
        return
    if not settings.workspace:
        raise AdpError("A real arm needs a workspace. Teach one with `adp bringup`, or set workspace:= in metres.")
    if "scene" not in settings.camera_views:
        raise AdpError("A real arm needs a camera. Set camera:=/dev/video0, or camera_topic:=.")
    for view, source in settings.camera_sources.items():
        if settings.moves_real_arm and os.path.isfile(user_path(source)):
            raise AdpError(f"The {view} camera is a file. {NOT_LIVE}")


def _check_teleop(settings: Settings) -> None:
    device, dataset, real = settings.device, settings.dataset, not settings.is_simulated
    alone = settings.role == "teleop"
    if dataset and not device:
        raise AdpError("dataset needs an operator. Set device:=, or for a bag of the whole run use record:=.")
    if settings.episodes and not dataset:
        raise AdpError("episodes counts saved demonstrations. Set dataset:=, or use duration:=.")
    if device in ("script", "joystick") and not alone:
        raise AdpError(f"device:={device} cannot take over from a policy. Use `adp teleop`.")
    if device == "script" and (real or settings.camera_views or not dataset):
        raise AdpError("device:=script is the simulator's expert. Give it a dataset:=, and no real arm or camera.")
    if device == "joystick" and not real:
        raise AdpError("device:=joystick is a real arm's own. Set arm:=, or choose another device.")
    if device == "keyboard" and not settings.console_address:
        raise AdpError("The keyboard works in the console. Leave out console:=off.")
    if dataset and settings.dry_run and device != "joystick":
        raise AdpError("A dry run moves nothing, so there is nothing to record. Leave out dataset or dry_run.")
    if dataset and alone and real and not settings.instruction:
        raise AdpError("Demonstrations need their task in words. Set instruction:=.")


def announcement(settings: Settings) -> dict[str, Any]:
    """What the robot side tells the policy side."""
    return settings.without_passwords().values() | {"stated": sorted(settings.stated)}


def join(ours: Settings, robots: dict[str, Any]) -> Settings:
    """The policy side's settings with the robot side's announcement. What either side set must hold, or be refused."""
    mine = announcement(ours)
    if mine.keys() != robots.keys():
        raise AdpError("The robot side runs another release of adp_ros. Install the same one on both machines.")
    joined = {name: robots[name] for name in SPECS}
    for name in SPECS:
        is_the_policys = name in OF_MODEL + OF_PLANNER
        if name in LOCAL or (is_the_policys and name not in robots["stated"]):
            joined[name] = mine[name]
        elif mine[name] != robots[name] and (name in ours.stated or name in OF_MODEL):
            raise AdpError(
                f"{name} is {mine[name] or 'not set'} here, and {robots[name] or 'not set'} on the robot side. "
                f"Set it on the {'policy' if is_the_policys else 'robot'} side alone, or alike on both."
            )
    for registry in (GATES, PRUNING_METHODS):
        name = registry.setting
        if not registry.is_ours(joined[name]) and name not in ours.stated:
            raise AdpError(f"The robot side sets {name} to code, which we run only if you name it here. Set it here.")
    return replace(resolve(joined | {"params_file": None}), stated=ours.stated, params_file=ours.params_file)
