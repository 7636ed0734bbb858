"""Start the graph's processes without a ROS install, and end them together."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable

from adp_ros.processes import ENDING_SIGNALS
from adp_ros.ros import launching, roles
from adp_ros.settings import Settings

POLL_S = 0.02
SUMMARY_S = 5  # for `adp run` to print its summary after a signal
GRACE_S = 2.0  # for a node to exit before it is killed


def supervise(settings: Settings, log: int, has_failed: Callable[[], bool]) -> str | None:
    """Run until a node exits, a signal comes or the caller fails. Returns what went wrong with a node, if anything.

    Nodes write to `log`. Nothing in here prints or waits for anything but the nodes.
    """
    signals: list[int] = []
    old_handlers = {}
    for number in ENDING_SIGNALS:
        old_handlers[number] = signal.signal(number, lambda received, _: signals.append(received))
    processes = {}
    try:
        for name in roles.nodes(settings):
            processes[name] = start(name, settings, log)
        while not has_failed():
            time.sleep(POLL_S)
            codes = {name: process.poll() for name, process in processes.items()}
            if signals:
                return None
            for name, code in codes.items():
                if code is not None:
                    return _fault(name, code, settings)
        return None
    finally:
        end(processes.values())
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
        if signals:  # whoever sent it wants us gone, even if the summary can never be printed
            signal.alarm(SUMMARY_S)


def _fault(name: str, code: int, settings: Settings) -> str | None:
    if code == 0 and name in roles.finishing_nodes(settings):
        return None
    if code < 0:
        return f"The {name} node was killed by {signal.Signals(-code).name}."
    return f"The {name} node exited with code {code}. The log above says why."


def start(name: str, settings: Settings, log: int) -> subprocess.Popen[bytes]:
    ros_arguments = ["--ros-args", "-r", f"__node:={name}", "-r", f"__ns:={settings.namespace}"]
    return subprocess.Popen(
        [sys.executable, *launching.node_arguments(name), *ros_arguments, *launching.parameter_arguments(settings)],
        env=os.environ | launching.environment(settings),
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    )


def end(processes: Iterable[subprocess.Popen[bytes]]) -> None:
    """One after another, so that the arm has stopped before the other nodes go."""
    for process in processes:
        process.terminate()
        try:
            process.wait(GRACE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
