"""A gripper behind ros2_control's action, or a plain topic. It is reported as two fingers, as on every arm."""

import math
import time
from typing import Any

import numpy as np
from rclpy.action import ActionClient
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64, Float64MultiArray

from adp_ros.arms.base import FINGER_STROKE_RAD, ArmFault
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.ros import topics
from adp_ros.ros.arm.link import ControllerLink, optional_interface
from adp_ros.settings import Settings
from adp_ros.settings.arm_profile import ArmProfile

ACTIONS = ("control_msgs/action/GripperCommand", "control_msgs/action/ParallelGripperCommand")
MESSAGES = {"std_msgs/msg/Float64": Float64, "std_msgs/msg/Float64MultiArray": Float64MultiArray}
JOINT_DEPTH = 20  # several nodes may publish their joints on one topic
JOINT_TIMEOUT_S = 1.0  # grippers report slowly
OVERTRAVEL = 0.25  # of the stroke; a joint further out is in other units than the profile's
REPEAT_S = 0.25  # a topic's message may be lost


class RosGripper:
    """This one stands for an arm with no gripper, and reports open fingers."""

    def __init__(self, link: ControllerLink, profile: ArmProfile, settings: Settings) -> None:
        self._link = link
        self._profile = profile
        self._open_share = settings.gripper_open_rad / FINGER_STROKE_RAD
        self._closed_share = self._open_share  # as measured, or without a joint as commanded
        self._heard_s = -math.inf
        self._sent_open: bool | None = None
        self._sent_s = -math.inf
        if profile.gripper_joint:
            if link.full_name(profile.joint_topic) == link.full_name(topics.JOINT_STATES):
                raise AdpError(f"The arm's joint_topic is also ours in {settings.namespace}. Set another namespace:=.")
            link.listen(JointState, profile.joint_topic, self._on_joints, JOINT_DEPTH)

    def fingers_rad(self) -> Array:
        profile = self._profile
        if profile.gripper_joint and time.monotonic() - self._heard_s > JOINT_TIMEOUT_S:
            cure = "Check the gripper's driver, and the profile's gripper_joint and joint_topic."
            raise ArmFault("no_pose", f"{profile.joint_topic} does not report {profile.gripper_joint}. {cure}")
        if not -OVERTRAVEL <= self._closed_share <= 1 + OVERTRAVEL:
            raise ArmFault("no_pose", f"{profile.gripper_joint} is not between gripper_open and gripper_closed.")
        return np.full(2, self._closed_share * FINGER_STROKE_RAD)

    def why_unheard(self) -> str:
        """Empty if something takes the gripper's commands."""
        return ""

    def engage(self, by_s: float) -> None:
        self._sent_open = None

    def check(self) -> None:
        """Raise an ArmFault if the gripper is not following us."""

    def send(self, gripper_open: bool) -> None:
        """Called at every tick."""

    def _order(self, gripper_open: bool) -> float:
        """Note an order as sent. Returns its position, in the gripper's own units."""
        profile = self._profile
        share = self._open_share if gripper_open else 1.0
        self._sent_open = gripper_open
        self._sent_s = time.monotonic()
        if not profile.gripper_joint:
            self._closed_share = share
        return float(profile.gripper_open + share * (profile.gripper_closed - profile.gripper_open))

    def _on_joints(self, message: JointState) -> None:
        profile = self._profile
        position = dict(zip(message.name, message.position, strict=False)).get(profile.gripper_joint)
        if position is not None:
            self._closed_share = (position - profile.gripper_open) / (profile.gripper_closed - profile.gripper_open)
            self._heard_s = time.monotonic()


class TopicGripper(RosGripper):
    _publisher: Any = None

    def why_unheard(self) -> str:
        if self._kind():
            return ""
        topic = self._link.full_name(self._profile.gripper_topic)
        return f"Nothing takes a Float64 or Float64MultiArray on {topic}. Start the gripper, or correct gripper_topic."

    def engage(self, by_s: float) -> None:
        super().engage(by_s)
        if not self._link.wait_for(self._kind, by_s):
            raise ArmFault("no_controller", self.why_unheard())
        if self._publisher is None:
            self._publisher = self._link.node.create_publisher(self._kind(), self._profile.gripper_topic, 1)
        self._link.wait_for(self._publisher.get_subscription_count, by_s)

    def check(self) -> None:
        if not self._publisher.get_subscription_count():
            raise ArmFault("no_controller", self.why_unheard())

    def send(self, gripper_open: bool) -> None:
        if gripper_open != self._sent_open or time.monotonic() - self._sent_s > REPEAT_S:
            position = self._order(gripper_open)
            kind = self._publisher.msg_type
            self._publisher.publish(kind(data=position if kind is Float64 else [position]))

    def _kind(self) -> Any:
        found = self._link.subscribed_types(self._profile.gripper_topic)
        return next((MESSAGES[name] for name in found if name in MESSAGES), None)


class ActionGripper(RosGripper):
    """Only a goal's acceptance counts, since a gripper that stalls on its object may well abort it."""

    _client: Any = None
    _answer: Any = None

    def why_unheard(self) -> str:
        if self._action_type():
            return ""
        return f"No gripper offers the action {self._name}. Start its controller, or correct gripper_action."

    def engage(self, by_s: float) -> None:
        super().engage(by_s)
        self._answer = None
        if not self._link.wait_for(self._action_type, by_s):
            raise ArmFault("no_controller", self.why_unheard())
        if self._client is None:
            self._action = optional_interface(self._action_type())
            self._client = ActionClient(self._link.node, self._action, self._name)
        self._link.wait_for(self._client.server_is_ready, by_s)

    def check(self) -> None:
        if not self._client.server_is_ready():
            raise ArmFault("no_controller", f"The gripper's action {self._name} is gone. Start its controller.")
        if self._answer and self._answer.done() and not self._answer.result().accepted:
            raise ArmFault("arm_fault", f"{self._name} rejected a goal. Look at the gripper's log.")

    def send(self, gripper_open: bool) -> None:
        if gripper_open == self._sent_open:
            return
        profile = self._profile
        position = self._order(gripper_open)
        goal = self._action.Goal()
        if isinstance(goal.command, JointState):
            goal.command.name = [profile.gripper_joint]
            goal.command.position = [position]
            goal.command.effort = [profile.gripper_effort] if profile.gripper_effort else []
        else:
            goal.command.position = position
            goal.command.max_effort = profile.gripper_effort
        self._answer = self._client.send_goal_async(goal)

    @property
    def _name(self) -> str:
        return self._link.full_name(self._profile.gripper_action)

    def _action_type(self) -> str:
        """By the feedback topic, which only a server publishes."""
        for kind in self._link.published_types(f"{self._name}/_action/feedback"):
            if kind.removesuffix("_FeedbackMessage") in ACTIONS:
                return kind.removesuffix("_FeedbackMessage")
        return ""


def make_gripper(link: ControllerLink, profile: ArmProfile, settings: Settings) -> RosGripper:
    if profile.gripper_action:
        optional_interface(ACTIONS[0])  # so that a missing package is named at the launch
        return ActionGripper(link, profile, settings)
    if profile.gripper_topic:
        return TopicGripper(link, profile, settings)
    return RosGripper(link, profile, settings)
