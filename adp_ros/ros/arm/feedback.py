"""Where the arm says that it is: by a pose topic, or by TF."""

import math
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from geometry_msgs.msg import PoseStamped
from rclpy.qos import DurabilityPolicy, QoSProfile

from adp_ros.arms.base import ArmFault
from adp_ros.control.poses import Array, compose, invert
from adp_ros.control.stamps import MessageAge
from adp_ros.ros import decode
from adp_ros.ros.arm.link import ControllerLink, optional_interface
from adp_ros.settings.arm_profile import ArmProfile

TF_DEPTH = 100
UNIT_TOLERANCE = 0.01  # of a quaternion's length


class Freshness:
    """When one sender's newest message was made, on our monotonic clock."""

    def __init__(self) -> None:
        self.made_s = -math.inf
        self._ages = MessageAge()

    def note(self, header: Any) -> None:
        now_s = time.monotonic()
        self.made_s = now_s - self._ages.age_s(decode.seconds(header.stamp), time.time(), now_s)


class PoseSource(ABC):
    base_frame: str

    def __init__(self, link: ControllerLink, topic: str, profile: ArmProfile) -> None:
        self._link = link
        self._topic = topic
        self._timeout_s = profile.report_timeout_s
        self.base_frame = profile.base_frame

    def pose(self) -> Array:
        """Of the frame that the controller moves. Raises an ArmFault unless it is known and fresh."""
        pose, made_s = self._newest()
        age_s = time.monotonic() - made_s
        if age_s <= self._timeout_s:
            return pose
        name = self._link.full_name(self._topic)
        if not self._link.published_types(self._topic):
            raise ArmFault("no_pose", f"Nothing publishes {name}. Start the arm's driver. {self._link.advice}")
        raise ArmFault(
            "stale_pose",
            f"The newest on {name} is over {self._timeout_s} s old. Check the arm's driver, and that its clock agrees "
            "with this machine's and is not a simulated one.",
        )

    @abstractmethod
    def _newest(self) -> tuple[Array, float]:
        """The pose, and when it was made."""


class TopicPose(PoseSource):
    def __init__(self, link: ControllerLink, profile: ArmProfile) -> None:
        super().__init__(link, profile.pose_topic, profile)
        self._message: PoseStamped | None = None
        self._freshness = Freshness()
        link.listen(PoseStamped, profile.pose_topic, self._on_pose, depth=1)

    def _on_pose(self, message: PoseStamped) -> None:
        self._message = message
        self._freshness.note(message.header)
        self.base_frame = self.base_frame or message.header.frame_id

    def _newest(self) -> tuple[Array, float]:
        if self._message is None:
            raise self._no_pose(f"No PoseStamped came. Check pose_topic, and the arm's driver. {self._link.advice}")
        frame = self._message.header.frame_id
        if not self.base_frame:  # Servo would take a twist with no frame for one in the tool's.
            raise self._no_pose("The pose names no frame. Set one in its publisher, or base_frame in the profile.")
        if frame not in ("", self.base_frame):
            raise self._no_pose(f"The pose is in the frame {frame}, but the base frame is {self.base_frame}.")
        pose = self._message.pose
        return _checked_pose(pose.position, pose.orientation), self._freshness.made_s

    def _no_pose(self, text: str) -> ArmFault:
        return ArmFault("no_pose", f"On {self._link.full_name(self._topic)}: {text}")


class TfEdge(NamedTuple):
    message: Any  # a TransformStamped
    freshness: Freshness | None  # None if it is static


class TfPose(PoseSource):
    """The newest transform of each joint, and as old as the oldest of them."""

    def __init__(self, link: ControllerLink, profile: ArmProfile) -> None:
        super().__init__(link, "/tf", profile)
        self._tool_frame = profile.tool_frame
        self._edges: dict[str, TfEdge] = {}  # by child frame
        kind = optional_interface("tf2_msgs/msg/TFMessage")
        latched = QoSProfile(depth=TF_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        link.listen(kind, "/tf", partial(self._on_transforms, False), TF_DEPTH)
        link.node.create_subscription(kind, "/tf_static", partial(self._on_transforms, True), latched)

    def _on_transforms(self, is_static: bool, message: Any) -> None:
        for transform in message.transforms:
            freshness = None
            if not is_static:
                known = self._edges.get(transform.child_frame_id)
                freshness = known.freshness if known and known.freshness else Freshness()
                freshness.note(transform.header)
            self._edges[transform.child_frame_id] = TfEdge(transform, freshness)

    def _newest(self) -> tuple[Array, float]:
        above_tool = self._frames_above(self._tool_frame)
        above_base = self._frames_above(self.base_frame)
        if above_tool[-1] != above_base[-1]:
            frames = ", ".join(sorted(self._edges)) or "none"
            raise ArmFault(
                "no_pose",
                f"TF does not join {self.base_frame} to {self._tool_frame}. Set base_frame and tool_frame in the "
                f"profile, or give a pose_topic. Frames seen: {frames}. {self._link.advice}",
            )
        tool_edges = [self._edges[frame] for frame in above_tool if frame not in above_base]
        base_edges = [self._edges[frame] for frame in above_base if frame not in above_tool]
        made_s = [edge.freshness.made_s for edge in tool_edges + base_edges if edge.freshness]
        if not made_s:
            raise ArmFault("no_pose", f"No joint lies between {self.base_frame} and {self._tool_frame}. Correct them.")
        return compose(invert(_along(base_edges)), _along(tool_edges)), min(made_s)

    def _frames_above(self, frame: str) -> list[str]:
        """From this frame to its tree's root."""
        frames = [frame]
        while frames[-1] in self._edges:
            parent = self._edges[frames[-1]].message.header.frame_id
            if parent in frames:  # a loop, which TF forbids but cannot prevent
                break
            frames.append(parent)
        return frames


def _along(edges: list[TfEdge]) -> Array:
    """The pose of the first edge's child, in the last edge's parent."""
    pose: Array = np.zeros(6)
    for edge in edges:
        transform = edge.message.transform
        pose = compose(_checked_pose(transform.translation, transform.rotation), pose)
    return pose


def _checked_pose(position: Any, quaternion: Any) -> Array:
    length = math.hypot(quaternion.x, quaternion.y, quaternion.z, quaternion.w)
    if not (abs(length - 1) < UNIT_TOLERANCE and math.isfinite(position.x + position.y + position.z)):
        raise ArmFault("no_pose", "The pose is not finite, or its quaternion is not of length 1. Check its publisher.")
    return decode.pose_of(position, quaternion)
