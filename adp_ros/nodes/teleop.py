"""The teleop node: an operator's device becomes commands for the driver, and its buttons calls to the collector."""

import time
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import JointState, Joy
from std_srvs.srv import Trigger
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.control.controller import STEER_LIFE_S
from adp_ros.control.poses import Array
from adp_ros.control.stamps import MessageAge
from adp_ros.errors import AdpError
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import UNRELIABLE, GraphNode
from adp_ros.teleop import devices

if TYPE_CHECKING:
    from adp_ros.sim.script import Script

DEVICE_TOPICS = {"gamepad": "/joy", "spacemouse": "/spacenav/joy"}
MIN_GAP_S = 0.005  # spacenav repeats itself a thousand times a second
SPEED_SHARE = 0.5  # of the limits, at a stick's end


class Teleop(GraphNode):
    def __init__(self) -> None:
        super().__init__("teleop")
        settings, self._device, self._heard_s = self.settings, str(self.settings.device), -np.inf
        speeds = SPEED_SHARE * settings.max_speed_m_s, SPEED_SHARE * settings.max_turn_rad_s
        self._hands: dict[str, devices.Hand] = defaultdict(partial(devices.Hand, *speeds, settings.operator_yaw_deg))
        self._ages: dict[str, MessageAge] = defaultdict(MessageAge)
        self._steered_s = -np.inf
        self._seen: dict[str, str] = {}  # of the driver and the collector
        self._commands = self.create_publisher(MultiDOFJointTrajectory, topics.TELEOP, 4)
        self._callers = {name: self.create_client(Trigger, topics.episode(name)) for name in topics.EPISODE_ORDERS}
        for topic in (topics.STATUS, topics.COLLECTION):
            self.create_subscription(DiagnosticArray, topic, lambda m: self._seen.update(decode.report(m)), 4)
        self._topic = settings.device_topic or DEVICE_TOPICS.get(self._device)
        if self._device == "script":
            from adp_ros.sim.script import Script  # an operator needs no MuJoCo
            from adp_ros.sim.tasks import performed_for

            script = Script(task := performed_for(settings.instruction, settings.task))
            self.get_logger().info(f"Whatever its wording, the script will {task.instruction}.")
            self.create_subscription(JointState, topics.SIM_STATE, partial(self._play, script), 1)
            return
        self.create_subscription(Joy, topics.CONSOLE_JOY, lambda m: self._on_joy(m.header.frame_id, m), UNRELIABLE)
        if self._device in DEVICE_TOPICS:
            self.create_subscription(Joy, self._topic, partial(self._on_joy, self._device), UNRELIABLE)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        silent = self._device in DEVICE_TOPICS and time.monotonic() - self._heard_s > 1
        return f"nothing on {self._topic}" if silent else self._device, {}, not silent

    def _on_joy(self, source: str, message: Joy) -> None:
        """Each message is passed on as it comes, so the driver's one timeout covers the device, DDS and this node."""
        age_s = self._ages[source].age_s(decode.seconds(message.header.stamp), time.time(), time.monotonic())
        if age_s > STEER_LIFE_S:  # the operator may have let go since
            advice = "Check the machine's load, and that the clock of the device's machine agrees with ours."
            self.get_logger().warning(f"Ignoring the {source}: {age_s:.2f} s late. {advice}", throttle_duration_sec=5)
            return
        hand, self._heard_s = self._hands[source], time.monotonic()
        was_held = hand.held
        try:
            reading = devices.read(source, message.axes, message.buttons)
        except AdpError as error:
            self.get_logger().error(str(error), throttle_duration_sec=5)
            return
        action, pressed = hand.update(reading, self._seen.get("gripper") != "closed")
        news = hand.held != was_held or "gripper" in reading.buttons
        if news or (hand.held and self._heard_s - self._steered_s > MIN_GAP_S):  # an idle source lets go for no other
            self._steer(action)
            self._steered_s = self._heard_s
        for button in pressed:
            is_open = self._seen.get("phase") in ("recording", "ended")
            self._order("save" if button == "record" and is_open else button)

    def _play(self, script: "Script", state: JointState) -> None:
        if "phase" in self._seen and self._seen.get("state") in ("waiting", "teleop"):
            stamp_s, qpos = decode.seconds(state.header.stamp), np.asarray(state.position)
            action, order = script.step(stamp_s, qpos, int(self._seen["seed"]), self._seen["phase"])
            self._steer(action)
            if order:
                self._order(order)

    def _steer(self, action: Array | None) -> None:
        self._commands.publish(encode.to_actions(encode.header(time.time()), [] if action is None else [action]))

    def _order(self, name: str) -> None:
        if self._callers[name].service_is_ready():
            self._callers[name].call_async(Trigger.Request())
