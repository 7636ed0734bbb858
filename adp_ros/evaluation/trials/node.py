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

from adp_ros.bags.calls import FOLLOWING_STATES
from adp_ros.control.stops import State
from adp_ros.errors import AdpError
from adp_ros.evaluation.outcomes import Outcome
from adp_ros.ros import decode, roles, supervisor, topics
from adp_ros.settings import Settings

VERDICTS = {
    "s": "success",
    "success": "success",
    "f": "failure",
    "failure": "failure",
    "r": "repeat",
    "repeat": "repeat",
}
SERVICES = ("start", "stop", "recover", "reset")
POLL_S = 0.01


class TrialNode(Node):
    """Starts a graph of its own, so that settings may differ in anything, the checkpoint too."""

    def __init__(self, settings: Settings, graph_log: IO[bytes]) -> None:
        super().__init__("trial", namespace=settings.namespace, start_parameter_services=False)
        self._is_simulated = settings.is_simulated
        self._graph_log = graph_log
        self._answered_s = 0.0  # when the driver last answered a service
        self._status: dict[str, str] = {}
        self._traces: list[dict[str, str]] = []
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 10)
        self.create_subscription(DiagnosticArray, topics.TRACE, self._on_trace, 20)
        self._service_clients = {name: self.create_client(Trigger, name) for name in SERVICES}
        self._own_executor = SingleThreadedExecutor()
        self._own_executor.add_node(self)
        self._processes = [supervisor.start(name, settings, graph_log.fileno()) for name in roles.nodes(settings)]

    def close(self) -> None:
        supervisor.end(self._processes)
        self._own_executor.shutdown()
        self.destroy_node()

    def play(self, label: str, instruction: str, scene: int, limit_s: float) -> Outcome | None:
        """None if it must be repeated."""
        began_s = time.monotonic()
        self._go_home()
        self._ask(f"Set up scene {scene + 1}. Enter starts the policy, and Enter again stops it.")
        if not self._is_simulated and self._status["state"] != "home":
            print(f"The arm has left its start ({self._status['stop_reason']}), so we begin again.", file=sys.stderr)
            return None

        time_s = self._follow_policy(limit_s)
        traces = self._traces.copy()
        stop_reason = self._status["stop_reason"]
        has_settled = self._status["state"] == State.SETTLED.value
        self._call("stop")
        if _has_typed():
            _read_line()
        verdict = self._ask_verdict(stop_reason, has_settled, is_time_up=time_s > limit_s)
        if verdict == "repeat":
            return None
        return Outcome(
            setting=label,
            task=instruction,
            seed=scene,
            outcome=verdict,
            time_s=time_s,
            calls=len(traces),
            pruned_calls=sum(trace["pruned"] == "true" for trace in traces),
            dropped_calls=sum(1 - int(trace["tokens"]) / int(trace["full_tokens"]) for trace in traces),
            llm_gflops=sum(float(trace["llm_gflops"]) for trace in traces),
            wall_s=time.monotonic() - began_s,
            reasons=dict(Counter(trace["reason"] for trace in traces)),
        )

    def _go_home(self) -> None:
        self._call("stop")  # the simulated arm would start by itself
        self._spin_until(lambda: bool(self._traces))
        self._ask("Enter opens the gripper and moves the arm to its start pose.")
        if not self._is_simulated:  # a reset puts the simulated arm there even while it is stopped
            self._call("recover")
        self._call("reset")
        self._spin_until(lambda: self._status["state"] in ("home", "stopped"))
        if not self._is_simulated and self._status["state"] == "stopped":
            raise AdpError(f"The arm stopped on its way home ({self._status['stop_reason']}).")

    def _follow_policy(self, limit_s: float) -> float:
        """Until the operator, a stop or the time limit ends it. Returns the seconds that it took."""
        self._call("start")
        self._traces.clear()
        started_s = time.monotonic()

        def has_ended() -> bool:
            is_time_up = time.monotonic() - started_s > limit_s
            return _has_typed() or self._status["state"] not in FOLLOWING_STATES or is_time_up

        self._spin_until(has_ended)
        return time.monotonic() - started_s

    def _ask_verdict(self, stop_reason: str, has_settled: bool, is_time_up: bool) -> str:
        if stop_reason:
            ending = f"The arm stopped ({stop_reason})."
        elif has_settled:
            ending = "The arm has settled."
        elif is_time_up:
            ending = "Time is up."
        else:
            ending = "Stopped."
        while True:
            answer = self._ask(f"{ending} Type s for success, f for failure or r to repeat.")
            if answer in VERDICTS:
                return VERDICTS[answer]

    def _ask(self, question: str) -> str:
        with suppress(termios.error):  # a key that was pressed twice must not start the arm
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(question, file=sys.stderr, flush=True)
        self._spin_until(_has_typed)
        return _read_line()

    def _call(self, service: str) -> None:
        client = self._service_clients[service]
        self._spin_until(client.service_is_ready)
        future = client.call_async(Trigger.Request())
        self._spin_until(future.done)
        reply = future.result()
        if not reply.success:
            raise AdpError(reply.message)
        self._answered_s = time.time()
        self._status |= {"state": reply.message, "stop_reason": ""}

    def _spin_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if any(process.poll() is not None for process in self._processes):
                raise AdpError(f"A node ended. {self._graph_log.name} says why.")
            self._own_executor.spin_once(timeout_sec=POLL_S)

    def _on_status(self, message: DiagnosticArray) -> None:
        if decode.seconds(message.header.stamp) > self._answered_s:  # an older one would undo what the answer said
            self._status = decode.report(message)

    def _on_trace(self, message: DiagnosticArray) -> None:
        self._traces.append(decode.report(message))


def _has_typed() -> bool:
    readable, _, _ = select.select([sys.stdin], [], [], 0)
    return bool(readable)


def _read_line() -> str:
    line = sys.stdin.readline()
    if not line:  # Ctrl-D
        raise KeyboardInterrupt
    return line.strip().lower()
