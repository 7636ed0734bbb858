"""A running graph, for a program that gives it tasks. docs/tasks.md has an example."""

import time
import uuid
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import String

from adp_ros.control.controller import HOME_TIMEOUT_S
from adp_ros.control.orders import DEFAULT_TIMEOUT_S, TaskOrder
from adp_ros.control.stops import State
from adp_ros.errors import AdpError
from adp_ros.ros import client, decode, topics
from adp_ros.ros.caller import ANSWER_S, DriverCaller
from adp_ros.ros.node import TASK_RESULTS
from adp_ros.settings import Settings, resolve

FIND_S = 10.0  # for a graph that is only just starting


class TaskResult(NamedTuple):
    outcome: str  # settled, timeout or stopped
    reason: str  # why it was stopped


class Robot:
    """Use it in a `with` block. It starts rclpy, unless your program has done so."""

    def __init__(self, namespace: str = Settings.namespace, **settings: Any) -> None:
        """If the graph was launched with `discovery` or `peer`, give the same here."""
        self._settings = resolve({"namespace": namespace, **settings})
        self._status: dict[str, str] = {}
        self._statuses = 0
        self._heard_s = 0.0
        self._results: dict[str, TaskResult] = {}

    def __enter__(self) -> "Robot":
        with ExitStack() as exits:
            if not rclpy.ok():
                exits.enter_context(client.connected(self._settings))
            self._caller = exits.enter_context(closing(DriverCaller(self._settings.namespace)))
            node = self._caller.node
            self._tasks = node.create_publisher(String, topics.TASK, 1)
            node.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 1)
            node.create_subscription(DiagnosticArray, topics.TASK_RESULT, self._on_result, TASK_RESULTS)
            self._caller.require(self._is_connected, FIND_S)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def do(self, instruction: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> TaskResult:
        """Give a task, and wait for its end. `settled` does not mean that it succeeded. Ctrl-C stops the arm."""
        order = TaskOrder.checked(instruction, timeout_s, uuid.uuid4().hex)
        self._heard_s = time.monotonic()

        def is_over() -> bool:
            return order.id in self._results or time.monotonic() - self._heard_s > ANSWER_S

        try:
            self._tasks.publish(String(data=order.to_text()))
            self._caller.spin_until(is_over, timeout_s + ANSWER_S)
        except BaseException:  # Ctrl-C comes in several forms, if the program has rclpy handle it
            self._stop()
            raise
        return self._results.pop(order.id, TaskResult("stopped", "driver_lost"))

    def home(self) -> None:
        """Move to the start pose, and wait until the arm is there."""
        self.call("home")
        first_new = self._statuses + 2  # one from before the call may still be on its way

        def is_over() -> bool:
            return self._statuses >= first_new and self._status["state"] != State.HOMING.value

        self._caller.require(is_over, HOME_TIMEOUT_S + ANSWER_S)
        if self._status["state"] != State.HOME.value:
            raise AdpError(f"The arm did not get home ({self._status['stop_reason'] or self._status['state']}).")

    def call(self, service: str) -> str:
        """One of the driver's services, such as `stop`. Returns the arm's state, or raises the refusal."""
        return self._caller.call(service)

    def _stop(self) -> None:
        if rclpy.ok():
            self.call("stop")
            return
        context = rclpy.Context()  # rclpy's signal handler has shut down all that there were
        context.init(args=[])
        with closing(DriverCaller(self._settings.namespace, context)) as caller:
            caller.call("stop")
        context.shutdown()

    def _is_connected(self) -> bool:
        return bool(self._status) and self._tasks.get_subscription_count() > 0

    def _on_status(self, message: DiagnosticArray) -> None:
        self._status = decode.report(message)
        self._statuses += 1
        self._heard_s = time.monotonic()

    def _on_result(self, message: DiagnosticArray) -> None:
        result = decode.report(message)
        self._results[result["id"]] = TaskResult(result["outcome"], result["reason"])
