"""From what a user typed to checked settings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from adp_ros.errors import AdpError, unknown
from adp_ros.files import user_path
from adp_ros.settings import kinds
from adp_ros.settings.params_file import OF_ROS, Stated, check_wall_clock, read_params_file
from adp_ros.settings.schema import FINGER_CLEARANCE_M, SPECS, Settings

SIM_WORKSPACE_M = (-0.3, 0.3, -0.68, -0.3, 0.04, 0.4)
START_MARGIN_M = 0.008  # the tool brakes for a wall, so it cannot reach a pose that lies on one
OF_ROS_ARM = ("arm_profile", "command_topic", "pose_topic")
KINOVA_ARMS = ("sim", "jaco2", "kortex")
KINOVA_LIMITS = {  # a Jaco2's
    "max_speed_m_s": kinds.Number(0.001, 0.2),
    "max_turn_rad_s": kinds.Number(0.001, 1.07),
    "max_acceleration_m_s2": kinds.Number(0.01, 0.64),
    "max_turn_acceleration_rad_s2": kinds.Number(0.01, 2.75),
}


def parse_arguments(arguments: Iterable[str]) -> dict[str, str]:
    given = {}
    for argument in arguments:
        name, separator, value = argument.partition(":=")
        if not separator:
            cure = "Write := in place of =." if "=" in argument else "Put quotes round a value that has spaces."
            raise AdpError(f"'{argument}' is not of the form name:=value. {cure}")
        given[name] = value
    return given


def stated(given: Mapping[str, object]) -> dict[str, Stated]:
    """The params file, overridden by the arguments. Each value is as it would be typed."""
    arguments = {}
    for key, value in given.items():
        name = key.lower()
        if name not in SPECS and name not in OF_ROS:
            raise unknown("argument", key, SPECS)
        check_wall_clock(name, value)
        if name in SPECS and as_text(value):
            arguments[name] = Stated(as_text(value), "argument")
    if "params_file" not in arguments:
        return arguments

    path = user_path(str(arguments["params_file"].value))
    namespace = str(arguments["namespace"].value) if "namespace" in arguments else None
    from_file = {}
    for name, line in read_params_file(path, SPECS, namespace, Settings.namespace).items():
        if as_text(line.value):
            from_file[name] = Stated(as_text(line.value), line.source)
    return from_file | arguments


def resolve(given: Mapping[str, object]) -> Settings:
    """With a default for all that is not stated."""
    texts = {name: str(origin.value) for name, origin in stated(given).items()}
    # A policy side learns its arm only later, from the robot side.
    is_kinova = texts.get("arm", Settings.arm).lower() in KINOVA_ARMS and texts.get("role", "").lower() != "policy"
    values: dict[str, Any] = {}
    for name, text in texts.items():
        kind = KINOVA_LIMITS[name] if is_kinova and name in KINOVA_LIMITS else SPECS[name].kind
        values[name] = kind.parse(name, text)
    settings = _with_implied_values(Settings(**values, stated=frozenset(values)))
    _check_arm(settings)
    _check_cameras(settings)
    _check_workspace(settings)
    if settings.peer and settings.discovery == "environment":
        raise AdpError("discovery:=environment leaves peers to your shell. Leave out either it or peer.")
    return settings


def _with_implied_values(settings: Settings) -> Settings:
    if settings.role == "teleop" and settings.device is None:
        settings = replace(settings, device="keyboard")
    if settings.device == "joystick":  # it moves the arm by itself, and we only watch
        settings = replace(settings, dry_run=True)
    if settings.keep_scene and settings.distractors is None:
        settings = replace(settings, distractors=True)
    if settings.is_simulated and settings.workspace is None:
        settings = replace(settings, workspace=SIM_WORKSPACE_M)
    return settings


def _check_arm(settings: Settings) -> None:
    if settings.arm != "ros" and settings.role != "policy":
        for name in OF_ROS_ARM:
            if getattr(settings, name) != SPECS[name].default:
                raise AdpError(f"{name} is for arm:=ros, but arm is {settings.arm}. Add arm:=ros, or leave it out.")


def _check_cameras(settings: Settings) -> None:
    for view in settings.camera_sources.keys() & settings.camera_topics.keys():
        name = "camera" if view == "scene" else f"{view}_camera"
        raise AdpError(f"Both {name} and {name}_topic are set. Choose one source for the {view} view.")
    if settings.camera_views == ["wrist"]:
        raise AdpError("A wrist camera needs a scene camera too. Set camera or camera_topic.")
    if bool(settings.camera_pose) != bool(settings.camera_intrinsics):
        raise AdpError("camera_pose and camera_intrinsics go together. Give both or neither.")


def _check_workspace(settings: Settings) -> None:
    if settings.workspace is None:
        return
    lows_m, highs_m = settings.workspace_corners_m
    if highs_m[2] <= settings.table_z_m + FINGER_CLEARANCE_M:
        raise AdpError("The workspace ends below the table. Correct workspace, or table_z_m.")
    if settings.start_pose is None:
        return
    for low_m, high_m, start_m in zip(lows_m, highs_m, settings.start_pose[:3], strict=True):
        if not low_m + START_MARGIN_M <= start_m <= high_m - START_MARGIN_M:
            raise AdpError(
                "start_pose must lie 1 cm inside the workspace and 5 cm above the table. Correct one of them."
            )


def as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).strip()
