"""A node that calls the driver's services. `adp start` imports this in the system's Python, so it needs only rclpy."""

import time
import uuid
from collections.abc import Callable

import rclpy
from rclpy.executors import SingleThreadedExecutor
from std_srvs.srv import Trigger

from adp_ros.errors import AdpError
from adp_ros.ros import stop_socket

ANSWER_S = 5.0  # after which the driver counts as absent
POLL_S = 0.02


class DriverCaller:
    def __init__(self, namespace: str, context: rclpy.Context | None = None) -> None:
        name = f"call_{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node(
            name, context=context, namespace=namespace, start_parameter_services=False, use_global_arguments=False
        )
        self._executor = SingleThreadedExecutor(context=context)
        self._executor.add_node(self.node)

    def close(self) -> None:
        self._executor.shutdown()
        self.node.destroy_node()

    def call(self, service: str) -> str:
        """Returns the driver's answer, and raises its refusal."""
        client = self.node.create_client(Trigger, service)
        try:
            self.require(client.service_is_ready)
            future = client.call_async(Trigger.Request())
            self.require(future.done)
        finally:
            self.node.destroy_client(client)
        reply = future.result()
        if not reply.success:
            raise AdpError(reply.message)
        return str(reply.message)

    def spin_until(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        """False if the time ran out."""
        end_s = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > end_s:
                return False
            self._executor.spin_once(timeout_sec=POLL_S)
        return True

    def require(self, condition: Callable[[], bool], timeout_s: float = ANSWER_S) -> None:
        if not self.spin_until(condition, timeout_s):
            namespace = self.node.get_namespace()
            others = "".join(f"\nOne on this machine is stopped by: {other.command}" for other in stop_socket.drivers())
            raise AdpError(f"No driver answered in {namespace}. Check that it runs, and ROS_DOMAIN_ID.{others}")
