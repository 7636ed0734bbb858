"""One trial on the live graph: home, start, and stop at the operator's word or the time limit."""

import select
import sys
import termios
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_srvs.srv import Trigger

from adp_ros.errors import AdpError
from adp_ros.evaluation.outcomes import Outcome
from adp_ros.ros import decode, roles, supervisor, topics
from adp_ros.settings import Settings

VERDICTS = {"s": "success", "success": "success", "f": "failure", "failure": "failure", "r": "", "repeat": ""}
FOLLOWING = ("waiting", "running")


class Trial(Node):
    """A graph of its own, so that settings may differ in anything, the checkpoint too."""

    def __init__(self, settings: Settings, log: IO[bytes]) -> None:
        super().__init__("trial", namespace=settings.namespace, start_parameter_services=False)
        self._simulated, self._log, self._answered_s = settings.is_simulated, log, 0.0
        self._status: dict[str, str] = {}
        self._traces: list[dict[str, str]] = []
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 10)
        self.create_subscription(DiagnosticArray, topics.TRACE, lambda m: self._traces.append(decode.report(m)), 20)
        self._callers = {name: self.create_client(Trigger, name) for name in ("start", "stop", "recover", "reset")}
        self._spinner = SingleThreadedExecutor()
        self._spinner.add_node(self)
        self._processes = [supervisor.start(name, settings, log.fileno()) for name in roles.nodes(settings)]

    def close(self) -> None:
        supervisor.end(self._processes)
        self._spinner.shutdown()
        self.destroy_node()

    def play(self, setting: str, task: str, scene: int, limit_s: float) -> Outcome | None:
        """None if the operator wants it repeated."""
        began_s = time.monotonic()
        self._call("stop")  # the simulated arm would start by itself
        self._until(lambda: bool(self._traces))
        self._ask("Enter opens the gripper and moves the arm to its start pose.")
        if not self._simulated:  # which is put there even while stopped
            self._call("recover")
        self._call("reset")
        self._until(lambda: self._status["state"] in ("home", "stopped"))
        if not self._simulated and self._status["state"] == "stopped":
            raise AdpError(f"The arm stopped on its way home ({self._status['stop_reason']}).")
        self._ask(f"Set up scene {scene + 1}. Enter starts the policy, and Enter again stops it.")
        if not self._simulated and self._status["state"] != "home":
            print(f"The arm has left its start ({self._status['stop_reason']}), so we begin again.", file=sys.stderr)
            return None

        self._call("start")
        self._traces.clear()
        started_s = time.monotonic()
        self._until(
            lambda: _typed() or self._status["state"] not in FOLLOWING or time.monotonic() - started_s > limit_s
        )
        time_s, traces, fault = time.monotonic() - started_s, self._traces.copy(), self._status["stop_reason"]
        self._call("stop")
        if _typed():
            _read_line()
        ending = f"The arm stopped ({fault})." if fault else "Time is up." if time_s > limit_s else "Stopped."
        while (answer := self._ask(f"{ending} Type s for success, f for failure or r to repeat.")) not in VERDICTS:
            pass
        if not VERDICTS[answer]:
            return None
        pruned = sum(trace["pruned"] == "true" for trace in traces)
        dropped = sum(1 - int(trace["tokens"]) / int(trace["full_tokens"]) for trace in traces)
        costs = len(traces), pruned, dropped, sum(float(trace["llm_gflops"]) for trace in traces)
        reasons = dict(Counter(trace["reason"] for trace in traces))
        return Outcome(setting, task, scene, VERDICTS[answer], time_s, *costs, time.monotonic() - began_s, reasons)

    def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if any(process.poll() is not None for process in self._processes):
                raise AdpError(f"A node ended. {self._log.name} says why.")
            self._spinner.spin_once(timeout_sec=0.01)

    def _call(self, service: str) -> None:
        self._until(self._callers[service].service_is_ready)
        future = self._callers[service].call_async(Trigger.Request())
        self._until(future.done)
        if not future.result().success:
            raise AdpError(future.result().message)
        self._answered_s = time.time()  # a status from before this would undo what we now know
        self._status |= {"state": future.result().message, "stop_reason": ""}

    def _on_status(self, message: DiagnosticArray) -> None:
        if decode.seconds(message.header.stamp) > self._answered_s:
            self._status = decode.report(message)

    def _ask(self, question: str) -> str:
        with suppress(termios.error):  # a key that was pressed twice must not start the arm
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(question, file=sys.stderr, flush=True)
        self._until(_typed)
        return _read_line()


def _typed() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def _read_line() -> str:
    if not (line := sys.stdin.readline()):
        raise KeyboardInterrupt
    return line.strip().lower()
