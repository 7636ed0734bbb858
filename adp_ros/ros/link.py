"""A driver announces its settings, and a policy on another machine checks itself against them."""

import json
import math
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rclpy.qos import QoSProfile
from std_msgs.msg import Header, String

from adp_ros.errors import AdpError
from adp_ros.ros import decode, roles, topics
from adp_ros.ros.node import LATCHED, UNRELIABLE, GraphNode
from adp_ros.settings import Settings

CLOCK_SAMPLES = 50  # two seconds of heartbeats


class RobotSide(NamedTuple):
    """One launch of the camera and the driver, as the inference node knows it."""

    launch_id: str  # a driver on another machine counts only the heartbeats that repeat it
    settings: Settings  # of both sides together
    task_instruction: str | None

    @classmethod
    def on_this_machine(cls, settings: Settings) -> "RobotSide":
        return cls("", settings, task_instruction(settings))


def task_instruction(settings: Settings) -> str | None:
    """The wording of the `task` setting's task, unless an instruction is set.

    This loads the task's code, so the settings must be this machine's own.
    """
    if settings.instruction or not settings.task:
        return None
    from adp_ros.sim.tasks import make_task  # only a task needs MuJoCo

    return make_task(settings.task).instruction


def announce(driver: GraphNode, on_intruder: Callable[[], None]) -> str:
    """Returns the launch's id. Of two drivers in a namespace, whose frames and chunks would mix, the later one ends."""
    launch_id = f"{time.time_ns()}-{uuid.uuid4().hex}"

    def on_announcement(message: String) -> None:
        other_id = json.loads(message.data)["session"]
        if other_id < launch_id:
            raise AdpError(f"Another graph already runs in {driver.get_namespace()}. End it, or set another namespace.")
        if other_id != launch_id:
            on_intruder()

    announcement = {
        "session": launch_id,
        "settings": roles.announcement(driver.settings),
        "task_instruction": task_instruction(driver.settings),  # as text, so that the policy side loads no task
    }
    driver.create_publisher(String, topics.ROBOT, LATCHED).publish(String(data=json.dumps(announcement)))
    driver.create_subscription(
        String, topics.ROBOT, on_announcement, QoSProfile(depth=4, durability=LATCHED.durability)
    )
    return launch_id


class RobotLink:
    """The policy side's link to a robot side on another machine."""

    def __init__(self, node: GraphNode, on_robot: Callable[[RobotSide | None], None]) -> None:
        """`on_robot` is told of each launch, with None for one that wants no policy from us."""
        self._node = node
        self._on_robot = on_robot
        self._launch_id = ""
        self._heartbeat_ages_s: deque[float] = deque(maxlen=CLOCK_SAMPLES)
        self._heard_s = math.inf
        self._timeout_s = node.settings.heartbeat_timeout_s
        node.create_subscription(String, topics.ROBOT, self._on_announcement, LATCHED)
        node.create_subscription(Header, topics.HEARTBEAT, self._on_heartbeat, UNRELIABLE)

    @property
    def clock_ahead_s(self) -> float:
        """Our clock less the robot's, plus the quickest recent trip from there. Only reports use it."""
        ages_s = list(self._heartbeat_ages_s)  # a copy, since another thread appends to it
        return min(ages_s, default=0.0)

    @property
    def is_silent(self) -> bool:
        """Whether the camera node's heartbeat is overdue, or has never come."""
        return not 0 <= time.monotonic() - self._heard_s < self._timeout_s

    def _on_heartbeat(self, message: Header) -> None:
        if message.frame_id.startswith("camera"):
            self._heartbeat_ages_s.append(time.time() - decode.seconds(message.stamp))
            self._heard_s = time.monotonic()

    def _on_announcement(self, message: String) -> None:
        announcement = json.loads(message.data)
        if announcement["session"] == self._launch_id:  # it is sent again after a long loss of the link
            return
        self._launch_id = announcement["session"]
        if announcement["settings"]["role"] != "robot":
            self._on_robot(None)
            return
        settings = roles.join(self._node.settings, announcement["settings"])
        self._timeout_s = settings.heartbeat_timeout_s
        self._on_robot(RobotSide(self._launch_id, settings, announcement.get("task_instruction")))
