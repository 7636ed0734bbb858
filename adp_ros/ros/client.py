"""Join the graph from the command line."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from adp_ros.errors import AdpError
from adp_ros.ros import launching, stop_socket
from adp_ros.settings import Settings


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
        from adp_ros.ros.caller import DriverCaller

        with closing(DriverCaller(settings.namespace)) as caller:
            return caller.call(service)
