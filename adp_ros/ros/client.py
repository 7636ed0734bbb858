"""Join the graph from the command line."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager

from adp_ros.errors import AdpError
from adp_ros.ros import launching, stop_socket
from adp_ros.settings import Settings

TIMEOUT_S = 5.0


@contextmanager
def connected(settings: Settings, shared_memory: bool = False) -> Iterator[None]:
    """rclpy, started with the same discovery as the nodes."""
    if importlib.util.find_spec("rclpy") is None:
        raise AdpError(
            "rclpy is missing. Source your ROS 2 install, or without one install this package's [ros] extra."
        )
    os.environ.update(launching.environment(settings, shared_memory))
    import rclpy
    from rclpy._rclpy_pybind11 import RCLError
    from rclpy.signals import SignalHandlerOptions

    try:
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        yield
    except RCLError as error:
        raise AdpError(f"ROS could not start: {error}\nCheck your ROS_ and RMW_ environment variables.") from error
    finally:
        rclpy.try_shutdown()


def call(service: str, settings: Settings) -> str:
    """Call one of the driver's services, and return its answer."""
    if service == "stop":
        drivers_here = stop_socket.drivers_in(settings.namespace)
        if drivers_here:
            return _stop_without_dds(drivers_here)
    return _call_through_dds(service, settings)


def _stop_without_dds(drivers: list[stop_socket.StopAddress]) -> str:
    answers = [stop_socket.stop(address) for address in drivers]
    if not all(answers):
        raise AdpError("The driver does not answer. It stops once it does. If the arm moves, cut its power.")
    return "stopped"


def _call_through_dds(service: str, settings: Settings) -> str:
    with connected(settings):
        import rclpy
        from std_srvs.srv import Trigger

        node = rclpy.create_node(f"call_{os.getpid()}", namespace=settings.namespace, start_parameter_services=False)
        client = node.create_client(Trigger, service)
        reply = None
        if client.wait_for_service(TIMEOUT_S):
            future = client.call_async(Trigger.Request())
            rclpy.spin_until_future_complete(node, future, timeout_sec=TIMEOUT_S)
            reply = future.result()
        node.destroy_node()
    if reply is None:
        others = "".join(f"\nOne on this machine is stopped by: {other.command}" for other in stop_socket.drivers())
        raise AdpError(f"No driver answered in {settings.namespace}. Check that it runs, and ROS_DOMAIN_ID.{others}")
    if not reply.success:
        raise AdpError(reply.message)
    return str(reply.message)
