"""A profile says how to reach an arm through its ROS 2 controller. docs/ros-arms.md describes each field."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from adp_ros.errors import AdpError, unknown
from adp_ros.files import CONFIG, read_yaml
from adp_ros.settings import kinds
from adp_ros.settings.reading import as_text
from adp_ros.settings.schema import ARM_CONTROLLERS, SPECS, Settings

POSE_SOURCE = ("pose_topic", "base_frame", "tool_frame")
ANY_POSITION = kinds.Number(-1e4, 1e4)


def entry(default: object, kind: kinds.AnyText) -> Any:
    return field(default=default, metadata={"kind": kind})


@dataclass(frozen=True)
class ArmProfile:
    controller: str = entry("", kinds.Choice(*ARM_CONTROLLERS))
    command_topic: str = entry("", kinds.Topic())
    pose_topic: str = entry("", kinds.Topic())
    base_frame: str = entry("", kinds.AnyText())
    tool_frame: str = entry("", kinds.AnyText())
    tool_offset: tuple[float, ...] = entry((0.0,) * 6, kinds.Pose())
    report_timeout_s: float = entry(0.25, kinds.Number(0.05, 1.0))
    top_speed_m_s: float = entry(0.25, SPECS["max_speed_m_s"].kind)
    top_turn_rad_s: float = entry(1.0, SPECS["max_turn_rad_s"].kind)
    gripper_action: str = entry("", kinds.Topic())
    gripper_topic: str = entry("", kinds.Topic())
    gripper_open: float = entry(0.0, ANY_POSITION)
    gripper_closed: float = entry(0.0, ANY_POSITION)
    gripper_effort: float = entry(0.0, kinds.Number(0.0, 1e4))
    gripper_joint: str = entry("", kinds.AnyText())
    joint_topic: str = entry("/joint_states", kinds.Topic())

    @property
    def has_gripper(self) -> bool:
        return bool(self.gripper_action or self.gripper_topic)


KINDS: dict[str, kinds.AnyText] = {known.name: known.metadata["kind"] for known in fields(ArmProfile)}


def read_profile(settings: Settings) -> ArmProfile:
    """Ours for the controller, overridden by a lab's file, and then by `command_topic` and `pose_topic`."""
    name = settings.arm_profile
    own = {"controller": name} if name in ARM_CONTROLLERS else _read(Path(name))
    if "controller" not in own:
        raise AdpError(f"{name} does not name its controller. Add `controller:` with: {', '.join(ARM_CONTROLLERS)}.")
    if settings.command_topic:
        own["command_topic"] = settings.command_topic
    if settings.pose_topic:
        own["pose_topic"] = settings.pose_topic
        own.pop("tool_frame", None)
    ours = _read(CONFIG / "arms" / f"{own['controller']}.yaml")
    if "pose_topic" in own or "tool_frame" in own:
        ours = {key: value for key, value in ours.items() if key not in POSE_SOURCE}
    values = ours | own
    profile = ArmProfile(**values)
    _check_pose(profile, name)
    _check_gripper(profile, name, set(values))
    _check_speeds(profile, settings)
    return profile


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise unknown("arm_profile", path, [*ARM_CONTROLLERS, "the path of a YAML file"])
    values = {}
    for key, value in read_yaml(path, as_text=True).items():
        name = key.lower()
        if name not in KINDS:
            raise unknown(f"field in {path}:", key, KINDS)
        if as_text(value):
            values[name] = KINDS[name].parse(f"{name} in {path}", as_text(value))
    return values


def _check_pose(profile: ArmProfile, name: str) -> None:
    if profile.pose_topic and profile.tool_frame:
        raise AdpError(f"{name} has both pose_topic and tool_frame. Take the pose from the topic or from TF.")
    if profile.tool_frame and profile.base_frame in ("", profile.tool_frame):
        raise AdpError(f"{name} takes the pose from TF, so it needs a base_frame other than its tool_frame.")


def _check_gripper(profile: ArmProfile, name: str, stated: set[str]) -> None:
    if profile.gripper_action and profile.gripper_topic:
        raise AdpError(f"{name} has both gripper_action and gripper_topic. Choose one.")
    if not profile.has_gripper:
        if any(key.startswith("gripper") for key in stated):
            raise AdpError(f"{name} describes a gripper, but not how to command it. Add gripper_action or _topic.")
        return
    if not {"gripper_open", "gripper_closed"} <= stated or profile.gripper_open == profile.gripper_closed:
        raise AdpError(f"{name} needs gripper_open and gripper_closed: two different positions in the gripper's units.")


def _check_speeds(profile: ArmProfile, settings: Settings) -> None:
    for limit, top in (("max_speed_m_s", "top_speed_m_s"), ("max_turn_rad_s", "top_turn_rad_s")):
        if limit in settings.stated and getattr(settings, limit) > getattr(profile, top):
            raise AdpError(
                f"{limit} is above the arm profile's {top}, which is {getattr(profile, top)}. "
                f"Lower it, or raise {top} in a profile of your own."
            )
