"""The SDK process's ROS node. It has no thread of its own: messages are handled when the arm is read."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from adp_ros.arms.base import ArmFault
from adp_ros.errors import AdpError
from adp_ros.ros import discovery
from adp_ros.settings import Settings

SPIN_S = 0.005  # the longest that a flood of messages holds up a command
POLL_S = 0.005


class ControllerLink:
    def __init__(self, settings: Settings) -> None:
        rules = [word for rule in settings.remap_rules for word in ("-r", rule)]
        rclpy.init(args=["--ros-args", *rules], signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node(
            f"arm_{os.getpid()}", namespace=settings.namespace, start_parameter_services=False, enable_rosout=False
        )
        self.advice = discovery.advice_for_hidden_topics(settings)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def close(self) -> None:
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.shutdown()

    def listen(self, kind: Any, topic: str, callback: Callable[[Any], None], depth: int) -> None:
        """Best effort matches every publisher, and a lost report holds up no newer one."""
        qos = QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.node.create_subscription(kind, topic, callback, qos)

    def spin(self) -> None:
        """Handle all that has come. rclpy gives one message of each topic, and then times out."""
        end_s = time.monotonic() + SPIN_S
        found_any = True
        while found_any and time.monotonic() < end_s:
            found_any = False
            with suppress(TimeoutException):
                while True:
                    task, _, _ = self._executor.wait_for_ready_callbacks(timeout_sec=0)
                    task()
                    if task.exception():
                        raise task.exception()
                    found_any = True

    def wait_for(self, condition: Callable[[], object], by_s: float) -> bool:
        """`by_s` is on the monotonic clock."""
        while True:
            self.spin()
            if condition():
                return True
            if time.monotonic() > by_s:
                return False
            time.sleep(POLL_S)

    def call(self, kind: Any, service: str, request: Any, by_s: float) -> Any:
        client = self.node.create_client(kind, service)
        try:
            if self.wait_for(client.service_is_ready, by_s):
                future = client.call_async(request)
                if self.wait_for(future.done, by_s):
                    return future.result()
        finally:
            self.node.destroy_client(client)
        raise ArmFault("no_controller", f"{service} did not answer. Look at that node's log, and start again.")

    def full_name(self, topic: str) -> str:
        return str(self.node.resolve_topic_name(topic))

    def service_types(self) -> dict[str, str]:
        return {name: types[0] for name, types in self.node.get_service_names_and_types()}

    def published_types(self, topic: str) -> list[str]:
        """One for each publisher."""
        return [info.topic_type for info in self.node.get_publishers_info_by_topic(topic)]

    def subscribed_types(self, topic: str) -> list[str]:
        """One for each subscriber."""
        return [info.topic_type for info in self.node.get_subscriptions_info_by_topic(topic)]


def optional_interface(name: str) -> Any:
    """The class for a name like tf2_msgs/msg/TFMessage, from a package that only some profiles need."""
    package, kind, class_name = name.split("/")
    try:
        return getattr(import_module(f"{package}.{kind}"), class_name)
    except (ImportError, AttributeError):
        apt_name = f"ros-$ROS_DISTRO-{package.replace('_', '-')}"
        raise AdpError(
            f"This arm needs {name}, which cannot be imported. Run `sudo apt install {apt_name}`, and source ROS."
        ) from None
