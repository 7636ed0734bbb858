"""Our services are all Triggers, which answer with a few words."""

from collections.abc import Callable

from rclpy.node import Node
from rclpy.qos import QoSProfile
from std_srvs.srv import Trigger

from adp_ros.errors import AdpError


def offer(node: Node, name: str, action: Callable[[], str], depth: int = 10) -> None:
    """An AdpError is a refusal, and its text the answer. `depth` calls may wait."""

    def serve(_: Trigger.Request, reply: Trigger.Response) -> Trigger.Response:
        try:
            reply.message = action()
            reply.success = True
        except AdpError as error:
            reply.message = str(error)
        return reply

    node.create_service(Trigger, name, serve, qos_profile=QoSProfile(depth=depth))
