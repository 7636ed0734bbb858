"""A driver states its settings, and a policy on another machine checks itself against them."""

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


class Robot(NamedTuple):
    session: str  # new at each launch. Its driver counts only heartbeats that repeat it.
    settings: Settings  # of both sides together


def announce(driver: GraphNode, on_intruder: Callable[[], None]) -> str:
    """Returns the session. Of two drivers in a namespace, whose frames and chunks would mix, the later one ends."""
    session = f"{time.time_ns()}-{uuid.uuid4().hex}"

    def compare(message: String) -> None:
        if (other := json.loads(message.data)["session"]) < session:
            raise AdpError(f"Another graph already runs in {driver.get_namespace()}. End it, or set another namespace.")
        if other != session:
            on_intruder()

    message = String(data=json.dumps({"session": session, "settings": roles.announcement(driver.settings)}))
    driver.create_publisher(String, topics.ROBOT, LATCHED).publish(message)
    driver.create_subscription(String, topics.ROBOT, compare, QoSProfile(depth=4, durability=LATCHED.durability))
    return session


class RobotLink:
    """The policy side's end."""

    def __init__(self, node: GraphNode, on_robot: Callable[[Robot | None], None]) -> None:
        self._node, self._on_robot, self._session = node, on_robot, ""
        self._ages_s: deque[float] = deque(maxlen=CLOCK_SAMPLES)
        self._heard_s = math.inf
        self._timeout_s = node.settings.heartbeat_timeout_s
        node.create_subscription(String, topics.ROBOT, self._on_announcement, LATCHED)
        node.create_subscription(Header, topics.HEARTBEAT, self._on_heartbeat, UNRELIABLE)

    @property
    def ahead_s(self) -> float:
        """Our clock less the robot's, plus the quickest recent trip from there. Only reports use it."""
        return min(list(self._ages_s), default=0.0)

    @property
    def silent(self) -> bool:
        return not 0 <= time.monotonic() - self._heard_s < self._timeout_s

    def _on_heartbeat(self, message: Header) -> None:
        if message.frame_id.startswith("camera"):
            self._ages_s.append(time.time() - decode.seconds(message.stamp))
            self._heard_s = time.monotonic()

    def _on_announcement(self, message: String) -> None:
        theirs = json.loads(message.data)
        if theirs["session"] == self._session:  # it is sent again after a long loss of the link
            return
        self._session = theirs["session"]
        if theirs["settings"]["role"] != "robot":  # which wants no policy from us
            return self._on_robot(None)
        settings = roles.join(self._node.settings, theirs["settings"])
        self._timeout_s = settings.heartbeat_timeout_s
        self._on_robot(Robot(self._session, settings))
