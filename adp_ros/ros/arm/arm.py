"""An arm behind a ROS 2 controller. Like every real arm it runs in the SDK process, which outlives a killed driver."""

import hashlib
import os
import posixpath
import time
from contextlib import suppress

import numpy as np

from adp_ros.arms.base import Arm, ArmFault, Hardware
from adp_ros.control.poses import ArmInfo, ArmState, Array, compose
from adp_ros.ros import discovery
from adp_ros.ros.arm.commands import Commander, KortexCommander, PoseCommander, TwistCommander
from adp_ros.ros.arm.feedback import PoseSource, TfPose, TopicPose
from adp_ros.ros.arm.gripper import make_gripper
from adp_ros.ros.arm.link import ControllerLink
from adp_ros.ros.arm.servo import ServoCommander
from adp_ros.settings import Settings
from adp_ros.settings.arm_profile import read_profile

COMMANDERS: dict[str, type[Commander]] = {
    "twist": TwistCommander,
    "servo": ServoCommander,
    "pose": PoseCommander,
    "ros2_kortex": KortexCommander,
}
FIRST_POSE_S = 10.0
FIND_CONTROLLER_S = 2.0
ENGAGE_S = 1.5  # under the time after which an idle SDK process counts as hung
REPEAT_HALT_S = 0.15  # Controllers often listen with best effort, and some keep their last twist for ever.


class RosArm(Arm):
    is_paced = False

    @classmethod
    def hardware(cls, settings: Settings) -> Hardware:
        topic = _remapped(read_profile(settings).command_topic, settings)
        identity = repr((int(os.environ.get("ROS_DOMAIN_ID") or 0), topic))
        lock_name = f"ros/{hashlib.sha256(identity.encode()).hexdigest()[:16]}"  # a topic may be too long for one
        return Hardware(f"arm on {topic}", lock_name, settings, discovery.environment(settings))

    def __init__(self, settings: Settings) -> None:
        profile = read_profile(settings)
        self._tool_offset = np.array(profile.tool_offset)
        self._is_engaged = False
        self._repeat_halt_until_s = 0.0
        self._link = ControllerLink(settings)
        source = TopicPose if profile.pose_topic else TfPose
        self._poses: PoseSource = source(self._link, profile)
        self._gripper = make_gripper(self._link, profile, settings)
        self._link.wait_for(self._is_reporting, time.monotonic() + FIRST_POSE_S)
        self._pose = self._state().pose

        base_frame = self._poses.base_frame
        self._commander = COMMANDERS[profile.controller](self._link, profile, settings, base_frame)
        self._link.wait_for(lambda: not self._why_unheard(), time.monotonic() + FIND_CONTROLLER_S)
        self.info = ArmInfo(
            model=f"ROS arm ({profile.controller}{'' if profile.has_gripper else ', no gripper'})",
            base_frame=base_frame,
            joint_names=["finger_1", "finger_2"],
            top_speeds=(profile.top_speed_m_s, profile.top_turn_rad_s),
            needs=self._why_unheard(),
            has_gripper=profile.has_gripper,
        )

    def read(self) -> ArmState:
        self._link.spin()
        if time.monotonic() < self._repeat_halt_until_s:
            self._commander.rest()
        state = self._state()
        self._pose = state.pose
        if self._is_engaged:
            self._commander.check()
            self._gripper.check()
        return state

    def engage(self) -> None:
        by_s = time.monotonic() + ENGAGE_S
        self._gripper.engage(by_s)
        self._commander.engage(self.read().pose, by_s)
        self._repeat_halt_until_s = 0.0
        self._is_engaged = True

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        self._commander.send(twist, self._pose)
        if gripper_open is not None:
            self._gripper.send(gripper_open)

    def halt(self) -> None:
        """Without `engage`, this follows a refusal, and then the arm is not ours to command."""
        if self._is_engaged:
            self._is_engaged = False
            self._halt()

    def rescue(self) -> None:
        self._commander.connect(time.monotonic() + ENGAGE_S)
        self._halt()

    def close(self) -> None:
        while time.monotonic() < self._repeat_halt_until_s:
            self._commander.rest()
            time.sleep(self.period_s)
        self._link.close()

    def _halt(self) -> None:
        pose = None
        with suppress(ArmFault):
            pose = self._tool_pose()
        self._commander.halt(pose)
        self._repeat_halt_until_s = time.monotonic() + REPEAT_HALT_S

    def _tool_pose(self) -> Array:
        return compose(self._poses.pose(), self._tool_offset)

    def _state(self) -> ArmState:
        return ArmState(self._tool_pose(), np.empty(0), self._gripper.fingers_rad())

    def _is_reporting(self) -> bool:
        with suppress(ArmFault):
            self._state()
            return True
        return False

    def _why_unheard(self) -> str:
        return self._commander.why_unheard() or self._gripper.why_unheard()


def _remapped(topic: str, settings: Settings) -> str:
    """Its full name, so that two graphs which reach one controller by different names share one lock."""
    full_name = posixpath.join(settings.namespace, topic)
    for rule in settings.remap_rules:
        source, _, target = rule.partition(":=")
        source = source.rpartition(":")[2]  # a rule may begin with a node's name
        if posixpath.join(settings.namespace, source) == full_name:
            return posixpath.join(settings.namespace, target)
    return full_name
