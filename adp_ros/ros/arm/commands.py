"""How each kind of controller is told to move. Twists and poses in here are our tool's, in the base frame."""

import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from scipy.spatial.transform import Rotation

from adp_ros.arms.base import ArmFault
from adp_ros.control.poses import Array, cap, compose, difference, integrate, invert
from adp_ros.control.tracking import TICK_S
from adp_ros.ros import encode
from adp_ros.ros.arm.link import ControllerLink
from adp_ros.settings import Settings
from adp_ros.settings.arm_profile import ArmProfile

MAX_LEAD_M = 0.03
MAX_LEAD_RAD = 0.15
# When the command comes to rest. It is not zero, or a soft controller would sag a little further at every pause.
RESTING_LEAD_M = 0.005
RESTING_LEAD_RAD = 0.025
MAX_STEP_S = 3 * TICK_S  # a late command moves a target no further than this time's worth


class Commander(ABC):
    kind: Any  # of the message

    def __init__(self, link: ControllerLink, profile: ArmProfile, settings: Settings, base_frame: str) -> None:
        self._link = link
        self._topic = profile.command_topic
        self._tool_offset = np.array(profile.tool_offset)
        self._settings = settings
        self._base_frame = base_frame
        self._publisher: Any = None  # made late, since a second publisher makes CRISP ignore its own user

    def why_unheard(self) -> str:
        """Empty if something listens for our kind of message."""
        wanted = f"geometry_msgs/msg/{self.kind.__name__}"
        found = self._link.subscribed_types(self._topic)
        if wanted in found:
            return ""
        name = self._link.full_name(self._topic)
        if found:
            return f"{name} takes {found[0]}, but this arm_profile sends {wanted}. Choose the controller's profile."
        return f"Nothing listens on {name}. Start the controller, or correct command_topic. {self._link.advice}"

    def connect(self, by_s: float) -> None:
        if self._publisher is None:
            self._publisher = self._link.node.create_publisher(self.kind, self._topic, 1)
        self._link.wait_for(self._publisher.get_subscription_count, by_s)

    def engage(self, pose: Array, by_s: float) -> None:
        self.connect(by_s)
        self.check()

    def check(self) -> None:
        """Raise an ArmFault if the controller is not following us."""
        if not self._publisher.get_subscription_count():
            raise ArmFault("no_controller", self.why_unheard() or f"Check the QoS of what listens on {self._topic}.")

    @abstractmethod
    def send(self, twist: Array, pose: Array) -> None: ...

    def halt(self, pose: Array | None) -> None:
        """`pose` is None if it is not known."""
        self.rest()

    def rest(self) -> None:
        """Tell the controller to stay put. This is repeated for a while after a halt."""
        self.send(np.zeros(6), np.zeros(6))

    def _header(self) -> Any:
        return encode.header(time.time(), self._base_frame)


class TwistCommander(Commander):
    kind = TwistStamped

    def send(self, twist: Array, pose: Array) -> None:
        """The controller turns about its own frame, so that frame must swing round our tool."""
        lever_m = compose(pose, invert(self._tool_offset))[:3] - pose[:3]
        linear_m_s = twist[:3] + np.cross(twist[3:], lever_m)
        message = encode.to_twist(np.concatenate([linear_m_s, twist[3:]]))
        self._publisher.publish(TwistStamped(header=self._header(), twist=message))


class KortexCommander(Commander):
    """ros2_kortex passes a twist on as Kinova's API takes it: in the tool's frame, and in degrees a second."""

    kind = Twist

    def send(self, twist: Array, pose: Array) -> None:
        linear_m_s, angular_rad_s = Rotation.from_rotvec(pose[3:]).apply(twist.reshape(2, 3), inverse=True)
        self._publisher.publish(encode.to_twist(np.concatenate([linear_m_s, np.degrees(angular_rad_s)])))


class PoseCommander(Commander):
    """We add the twists up to a target, which stays near the arm so that a blocked one never springs ahead."""

    kind = PoseStamped
    _target: Array | None = None
    _sent_s = 0.0
    _was_moving = False

    def engage(self, pose: Array, by_s: float) -> None:
        self._check_alone()
        super().engage(pose, by_s)
        self._target = pose
        self._sent_s = time.monotonic()

    def check(self) -> None:
        super().check()
        self._check_alone()

    def send(self, twist: Array, pose: Array) -> None:
        assert self._target is not None
        now_s = time.monotonic()
        target = integrate(self._target, twist, min(now_s - self._sent_s, MAX_STEP_S))
        if self._settings.workspace:  # The driver brakes by the arm's pose, but the target is ahead of that.
            low_m, high_m = self._settings.workspace_corners_m
            last_m = self._target[:3]
            target[:3] = target[:3].clip(np.minimum(low_m, last_m), np.maximum(high_m, last_m))
        lead = cap(difference(target, pose), MAX_LEAD_M, MAX_LEAD_RAD)
        if self._was_moving and not twist.any():  # or a blocked arm that is held would go on pushing
            lead = cap(lead, RESTING_LEAD_M, RESTING_LEAD_RAD)
        self._was_moving = bool(twist.any())
        self._target = integrate(pose, lead, 1.0)
        self._sent_s = now_s
        self.rest()

    def halt(self, pose: Array | None) -> None:
        """With no fresh pose the last target stays, since an old pose would send the arm back."""
        if pose is not None:
            self._target = pose
        self.rest()

    def rest(self) -> None:
        if self._target is not None:
            self._publisher.publish(encode.to_pose(self._header(), compose(self._target, invert(self._tool_offset))))

    def _check_alone(self) -> None:
        ours = 0 if self._publisher is None else 1
        if len(self._link.published_types(self._topic)) > ours:
            raise ArmFault(
                "arm_fault",
                f"Another node publishes on {self._link.full_name(self._topic)}, so the arm would follow both or "
                "neither. End it. One that was killed can stay listed for 20 s.",
            )
