"""Make an episode of any ROS 2 bag that has a camera and the tool's pose."""

import math
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from scipy.spatial.transform import Rotation

from adp_ros.bags.reader import Bag, Message
from adp_ros.datasets.importing import EpisodeImport
from adp_ros.errors import AdpError, unknown
from adp_ros.ros import images

RAW_IMAGE = "sensor_msgs/msg/Image"
JOINT_STATE = "sensor_msgs/msg/JointState"
CAMERA_KINDS = (RAW_IMAGE, "sensor_msgs/msg/CompressedImage")
GRIPPER_KINDS = (JOINT_STATE, "std_msgs/msg/Float32", "std_msgs/msg/Float64")
POSE_KINDS = {
    "geometry_msgs/msg/PoseStamped": attrgetter("pose.position", "pose.orientation"),
    "geometry_msgs/msg/Pose": attrgetter("position", "orientation"),
    "geometry_msgs/msg/TransformStamped": attrgetter("transform.translation", "transform.rotation"),
    "nav_msgs/msg/Odometry": attrgetter("pose.pose.position", "pose.pose.orientation"),
}
SAME_CLOCK_S = 1.0


@dataclass(frozen=True)
class BagTopics:
    """A topic that is None is looked for, except the wrist's and the gripper's."""

    camera: str | None = None
    wrist_camera: str | None = None
    pose: str | None = None
    gripper: str | None = None
    gripper_joint: str | None = None
    gripper_closed: float = 0.0
    gripper_open: float = 1.0


def import_bag(
    path: Path, dataset: Path, instruction: str, wanted: BagTopics, arm: str | None, rate_hz: float
) -> dict[str, Any]:
    bag = Bag(path)
    firsts: dict[str, Message] = {}
    for message in bag:
        firsts.setdefault(message.topic, message)
    notes = list(bag.notes)
    roles = _choose_topics(firsts, wanted)
    uses_stamps = _share_a_clock([firsts[topic] for topic in roles])
    if not uses_stamps:
        notes.append("Its topics have no stamps on one clock, so the times at which they were recorded are used.")
    if "gripper" not in roles.values():
        notes.append("Without --gripper, the gripper is taken to stay open.")

    latest_s: dict[str, float] = defaultdict(lambda: -math.inf)
    with EpisodeImport(dataset, instruction, arm=arm, rate_hz=rate_hz) as episode:
        for message in bag:
            if message.topic not in roles:
                continue
            time_s = message.stamp_s() if uses_stamps else message.time_ns / 1e9
            if time_s < latest_s[message.topic] - SAME_CLOCK_S:
                raise AdpError(f"The clock of {message.topic} was set back in this bag. Cut the bag there.")
            if time_s > latest_s[message.topic] and _add(episode, roles[message.topic], time_s, message, wanted):
                latest_s[message.topic] = time_s
        if any(latest_s[topic] == -math.inf for topic in roles):
            raise AdpError(f"No message on {wanted.gripper} has the joint '{wanted.gripper_joint}'. Correct its name.")
    return {"episode": str(episode.path), "topics": {role: topic for topic, role in roles.items()}, "notes": notes}


def _choose_topics(firsts: dict[str, Message], wanted: BagTopics) -> dict[str, str]:
    """The role of each topic that is used."""
    cameras = [topic for topic, first in firsts.items() if first.kind in CAMERA_KINDS and "depth" not in topic.lower()]
    poses = [topic for topic, first in firsts.items() if first.kind in POSE_KINDS]
    roles = {}
    if wanted.wrist_camera:
        roles[_choose("--wrist-camera", wanted.wrist_camera, cameras)] = "wrist"
    roles[_choose("--camera", wanted.camera, [topic for topic in cameras if topic not in roles])] = "scene"
    roles[_choose("--pose", wanted.pose, poses)] = "pose"
    if wanted.gripper:
        grippers = [topic for topic, first in firsts.items() if first.kind in GRIPPER_KINDS]
        roles[_choose("--gripper", wanted.gripper, grippers)] = "gripper"
    return roles


def _choose(option: str, name: str | None, candidates: list[str]) -> str:
    if not candidates:
        raise AdpError(f"The bag has no topic that can serve as {option}. docs/importing.md lists the types that can.")
    if name is None and len(candidates) > 1:
        raise AdpError(f"Choose one of these topics with {option}: {', '.join(candidates)}.")
    if name is None:
        return candidates[0]
    for topic in candidates:
        if topic.strip("/") == name.strip("/"):
            return topic
    raise unknown(f"topic for {option}", name, candidates)


def _share_a_clock(firsts: list[Message]) -> bool:
    """Stamps are exact, and right on simulated time too. But some drivers leave them empty, or use their own clock."""
    delays_s = []
    for message in firsts:
        if not hasattr(message.decode(), "header") or message.stamp_s() == 0:
            return False
        delays_s.append(message.time_ns / 1e9 - message.stamp_s())
    return max(delays_s) - min(delays_s) < SAME_CLOCK_S


def _add(episode: EpisodeImport, role: str, time_s: float, message: Message, wanted: BagTopics) -> bool:
    """Whether the message held anything for the episode."""
    content = message.decode()
    try:
        if role == "pose":
            point, turn = POSE_KINDS[message.kind](content)
            episode.add_pose(time_s, [point.x, point.y, point.z], Rotation.from_quat([turn.x, turn.y, turn.z, turn.w]))
        elif role == "gripper":
            value = _joint_position(content, wanted.gripper_joint) if message.kind == JOINT_STATE else content.data
            if value is None:
                return False
            episode.add_gripper(time_s, (value - wanted.gripper_closed) / (wanted.gripper_open - wanted.gripper_closed))
        elif message.kind == RAW_IMAGE:
            episode.add_frame(time_s, images.from_image(content), role)
        else:
            episode.add_frame(time_s, images.from_compressed(content), role)
    except ValueError as error:
        raise AdpError(f"Cannot use {message.topic}. {error}") from error
    return True


def _joint_position(state: Any, joint: str | None) -> float | None:
    """None for a message about other joints, since an arm and its gripper often share the topic."""
    if joint is None and len(state.position) != 1:
        raise AdpError(f"Choose one of its joints with --gripper-joint: {', '.join(state.name)}.")
    if joint is None:
        return float(state.position[0])
    return dict(zip(state.name, state.position.tolist(), strict=False)).get(joint)
