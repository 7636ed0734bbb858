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
SILENT_S = 1.0
SHOWN_LATE_S = 3.0  # long enough to be read


class Teleop(GraphNode):
    def __init__(self) -> None:
        super().__init__("teleop")
        settings = self.settings
        self._device = str(settings.device)
        self._heard_s = -np.inf
        self._steered_s = -np.inf
        self._late_s = -np.inf
        # The console's keyboard and gamepad work beside the device, so each source has its own state.
        self._mappers: dict[str, devices.ActionMapper] = defaultdict(self._make_mapper)
        self._ages: dict[str, MessageAge] = defaultdict(MessageAge)
        self._reported: dict[str, str] = {}  # the newest values from the driver and the collector
        self._commands = self.create_publisher(MultiDOFJointTrajectory, topics.TELEOP, 4)
        self._triggers = {name: self.create_client(Trigger, topics.episode(name)) for name in topics.EPISODE_ORDERS}
        for topic in (topics.STATUS, topics.COLLECTION):
            self.create_subscription(DiagnosticArray, topic, self._on_report, 4)
        self._topic = settings.device_topic or DEVICE_TOPICS.get(self._device)
        if self._device == "script":
            from adp_ros.sim.script import Script  # an operator needs no MuJoCo
            from adp_ros.sim.tasks import performed_for

            task = performed_for(settings.instruction, settings.task)
            script = Script(task)
            self.get_logger().info(f"Whatever its wording, the script will {task.instruction}.")
            self.create_subscription(JointState, topics.SIM_STATE, partial(self._play, script), 1)
            return
        self.create_subscription(Joy, topics.CONSOLE_JOY, self._on_console_joy, UNRELIABLE)
        if self._device in DEVICE_TOPICS:
            self.create_subscription(Joy, self._topic, partial(self._on_joy, self._device), UNRELIABLE)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        if time.monotonic() - self._late_s < SHOWN_LATE_S:
            return "input comes late", {"late": True}, False
        if self._device in DEVICE_TOPICS and time.monotonic() - self._heard_s > SILENT_S:
            return f"nothing on {self._topic}", {}, False
        return self._device, {}, True

    def _make_mapper(self) -> devices.ActionMapper:
        speed_m_s = SPEED_SHARE * self.settings.max_speed_m_s
        turn_rad_s = SPEED_SHARE * self.settings.max_turn_rad_s
        return devices.ActionMapper(speed_m_s, turn_rad_s, self.settings.operator_yaw_deg)

    def _on_report(self, message: DiagnosticArray) -> None:
        self._reported.update(decode.report(message))

    def _on_console_joy(self, message: Joy) -> None:
        self._on_joy(message.header.frame_id, message)

    def _on_joy(self, source: str, message: Joy) -> None:
        """Each message is passed on as it comes, so the driver's one timeout covers the device, DDS and this node."""
        age_s = self._ages[source].age_s(decode.seconds(message.header.stamp), time.time(), time.monotonic())
        mapper = self._mappers[source]
        self._heard_s = time.monotonic()
        was_held = mapper.held
        try:
            reading = devices.read(source, message.axes, message.buttons)
        except AdpError as error:
            self.get_logger().error(str(error), throttle_duration_sec=5)
            return
        if age_s > STEER_LIFE_S:
            self._report_late(source, age_s)
            action = None
            pressed = mapper.update_late(reading)
        else:
            action, pressed = mapper.update(reading, gripper_open=self._reported.get("gripper") != "closed")
        # An idle source sends nothing, or it would release the arm while another source steers it.
        has_changed = mapper.held != was_held or (mapper.held and "gripper" in reading.buttons)
        is_repeat_due = mapper.held and self._heard_s - self._steered_s > MIN_GAP_S
        if has_changed or is_repeat_due:
            self._steer(action)
            self._steered_s = self._heard_s
        for button in pressed:
            is_episode_open = self._reported.get("phase") in ("recording", "ended")
            self._order("save" if button == "record" and is_episode_open else button)

    def _report_late(self, source: str, age_s: float) -> None:
        advice = "Check the link, the machine's load, and that the clock of the device's machine agrees with ours."
        self.get_logger().warning(f"Ignoring the {source}: {age_s:.2f} s late. {advice}", throttle_duration_sec=5)
        is_new = time.monotonic() - self._late_s > SHOWN_LATE_S
        self._late_s = time.monotonic()
        if is_new:
            self.publish_health()

    def _play(self, script: "Script", state: JointState) -> None:
        if "phase" in self._reported and self._reported.get("state") in ("waiting", "teleop"):
            stamp_s = decode.seconds(state.header.stamp)
            qpos = np.asarray(state.position)
            action, order = script.step(stamp_s, qpos, int(self._reported["seed"]), self._reported["phase"])
            self._steer(action)
            if order:
                self._order(order)

    def _steer(self, action: Array | None) -> None:
        """A command without an action says that the operator has let go."""
        actions = [] if action is None else [action]
        self._commands.publish(encode.to_actions(encode.header(time.time()), actions))

    def _order(self, name: str) -> None:
        if self._triggers[name].service_is_ready():
            self._triggers[name].call_async(Trigger.Request())
