"""A process that does the camera node's risky work with other ROS programs, behind a pipe."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from adp_ros.processes import block_sigint, die_with_parent, module_arguments

EXIT_S = 0.5  # for it to leave DDS, which frees its shared memory


class CameraSubprocess:
    """The camera node's end. The thread that makes it must live as long as the child should."""

    def __init__(self, module: str, name: str, namespace: str, environment: dict[str, str]) -> None:
        self.pipe, child_end = Pipe()
        command = [sys.executable, *module_arguments(module), str(child_end.fileno()), name, namespace]
        with child_end, block_sigint():
            self._process = subprocess.Popen(command, env=os.environ | environment, pass_fds=[child_end.fileno()])

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_S)
        self._process.kill()
        self._process.wait()


def run_child(work: Callable[[Node, Connection], None]) -> None:
    """The child's end."""
    descriptor, name, namespace = sys.argv[1:]
    die_with_parent(signal.SIGKILL)
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node(name, namespace=namespace, start_parameter_services=False, enable_rosout=False)
    signal.signal(signal.SIGTERM, _leave)
    try:
        with suppress(EOFError, ConnectionError):
            work(node, Connection(int(descriptor)))
    finally:
        node.destroy_node()
        rclpy.shutdown()


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)
