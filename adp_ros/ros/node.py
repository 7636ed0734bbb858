"""What the nodes share: settings, health reports, heartbeats and a way to end."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node, PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.timer import Timer
from std_msgs.msg import Header

from adp_ros.ros import decode, encode, topics
from adp_ros.settings import SPECS, resolve
from adp_ros.settings.params_file import check_wall_clock

HEARTBEAT_S = 0.04
HEALTH_S = 1.0
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TASK_RESULTS = QoSProfile(depth=8, durability=DurabilityPolicy.TRANSIENT_LOCAL)  # a caller may be found late
UNRELIABLE = QoSProfile(depth=64, reliability=ReliabilityPolicy.BEST_EFFORT)  # a lost one holds up none after it


class GraphNode(Node):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.done = False
        self.failure: Exception | None = None
        check_wall_clock("use_sim_time", self.get_parameter("use_sim_time").value)
        given = {key: parameter.value for key, parameter in self._parameter_overrides.items() if key in SPECS}
        self.settings = resolve(given)
        for key, value in self.settings.values().items():  # so that `ros2 param` shows them
            descriptor = ParameterDescriptor(description=SPECS[key].description, read_only=True, dynamic_typing=True)
            self.declare_parameter(key, "" if value is None else value, descriptor)
        self._diagnostics = self.create_publisher(DiagnosticArray, topics.DIAGNOSTICS, 10)
        self._timings = self.create_publisher(DiagnosticArray, topics.TIMING, 50)
        self.every(HEALTH_S, self.publish_health)

    # By default, rclpy gives every topic two handlers that warn of a mismatched peer, and looks at them all each time
    # that the node wakes. The peer gives the same warning, so we save that time.

    def create_publisher(self, *arguments: Any, **options: Any) -> Any:
        no_handlers = PublisherEventCallbacks(use_default_callbacks=False)
        return super().create_publisher(*arguments, **options, event_callbacks=no_handlers)

    def create_subscription(self, *arguments: Any, **options: Any) -> Any:
        no_handlers = SubscriptionEventCallbacks(use_default_callbacks=False)
        return super().create_subscription(*arguments, **options, event_callbacks=no_handlers)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        """A few words, named values, and whether all is well."""
        raise NotImplementedError

    def publish_health(self) -> None:
        self._diagnostics.publish(self.health_report())

    def health_report(self) -> DiagnosticArray:
        header = encode.header(time.time())
        text, values, is_healthy = self.health()
        return encode.to_report(header, self.get_fully_qualified_name(), text, values, is_healthy)

    def publish_timing(self, node: str, stamp: Header, **times_s: float) -> None:
        """When a frame, or its chunk, passed through this node."""
        if self._timings.get_subscription_count():
            values = {key: encode.since_ms(decode.seconds(stamp.stamp), time_s) for key, time_s in times_s.items()}
            self._timings.publish(encode.to_report(stamp, node, "", values))

    def every(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """A timer that no change of the clock can stall. It skips missed periods."""
        return self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def send_heartbeats(self, get_text: Callable[[], str | None]) -> None:
        """`get_text` gives the node's name, perhaps with `/` and details. While it gives None, nothing is sent."""
        publisher = self.create_publisher(Header, topics.HEARTBEAT, 4)

        def send() -> None:
            text = get_text()
            if text:
                publisher.publish(encode.header(time.time(), text))

        self.every(HEARTBEAT_S, send)

    def in_background(self, work: Callable[[], None]) -> None:
        """Run `work` on a thread whose failure ends the node, and with it the graph."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                self.failure = error
            finally:
                self.done = True

        threading.Thread(target=run, daemon=True).start()

    def close(self) -> None:
        """Called once, whatever ends the node."""
