"""Watch a running graph for `adp run`: a status line, the figures at the end, and the video."""

import statistics
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, JointState

from adp_ros.display.film import Film, FilmedCall
from adp_ros.display.video import Video
from adp_ros.ros import decode, topics

TIMED_CALLS = 36_000  # the medians cover the last hour at most, which bounds the memory
HELD_FRAMES = 60  # two seconds, for a trace to catch up with its frame
LAST_MESSAGES = 30


class Monitor(Node):
    def __init__(self, namespace: str, arm: str, video: Video | None) -> None:
        super().__init__("monitor", namespace=namespace, start_parameter_services=False)
        self._is_simulated = arm == "sim"
        self._film = Film(video, "Simulator" if self._is_simulated else arm) if video else None
        self._status: dict[str, str] = {}
        self._trace: dict[str, str] = {}
        self._collection: dict[str, str] = {}
        self._calls = 0
        self._task_calls = 0  # those that the arm followed
        self._pruned_calls = 0  # of the task's calls
        self._gate_switches = 0
        self._first_s = 0.0
        self._last_s = 0.0
        self._times_ms: dict[str, deque[float]] = {
            name: deque(maxlen=TIMED_CALLS) for name in ("model_full", "model_pruned", "frame_to_chunk")
        }
        self._images: deque[CompressedImage] = deque(maxlen=HELD_FRAMES)
        self._scenes: deque[JointState] = deque(maxlen=HELD_FRAMES)
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 10)
        self.create_subscription(DiagnosticArray, topics.TRACE, self._on_trace, 20)
        self.create_subscription(DiagnosticArray, topics.COLLECTION, self._on_collection, 10)
        if video:
            self.create_subscription(CompressedImage, topics.jpeg("scene"), self._on_image, 4)
            self.create_subscription(JointState, topics.SIM_STATE, self._on_scene, 4)

    @contextmanager
    def spinning(self) -> Iterator[Future[None]]:
        """On a thread of its own, so that nothing here can keep the launcher from the nodes."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        ending = threading.Event()

        def spin() -> None:
            while not ending.is_set():
                executor.spin_once(timeout_sec=0.02)
            for _ in range(LAST_MESSAGES):  # the driver's last status may still be queued
                executor.spin_once(timeout_sec=0)
            if self._film:
                self._film.finish()

        with ThreadPoolExecutor(1) as thread:
            try:
                yield thread.submit(spin)
            finally:
                ending.set()

    def status_line(self) -> str:
        status = self._status
        collection = self._collection
        if not status:
            return "starting"
        state = f"{status['stop_reason'] or status['state']:<9}"
        parts = [state]
        if self._trace:
            parts = [f"{self._last_s - self._first_s:5.1f} s", state]
            if "episodes" in status:
                parts.append(f"{status['successes']}/{status['episodes']} done")
            parts.append(self._caption())
        if collection:
            successes = collection["successes"]
            if collection["wanted"]:
                successes += f" of {collection['wanted']}"
            parts.append(collection["phase"])
            parts.append(f"{successes} succeeded, {collection['failures']} failed, {collection['total']} in all")
        return " | ".join(parts)

    def summary(self) -> dict[str, Any]:
        successes = int(self._status.get("successes", 0))
        return {
            "episodes": int(self._status.get("episodes", 0)),
            "successes": successes,
            "task_time_s": float(self._status["success_time_s"]) / successes if successes else None,
            "calls": self._calls,
            "rate_hz": (self._calls - 1) / (self._last_s - self._first_s) if self._calls > 1 else None,
            "pruned_share": self._pruned_calls / max(self._task_calls, 1),
            "gate_switches": self._gate_switches,
            "saved": int(self._collection.get("saved", 0)),
            "total": int(self._collection["total"]) if self._collection else None,
            "median_ms": {name: statistics.median(times) for name, times in self._times_ms.items() if times},
        }

    def _caption(self) -> str:
        trace = self._trace
        mode = "pruned" if trace["pruned"] == "true" else "full"
        return f"{mode} ({trace['reason']}), {trace['tokens']} tokens, {float(trace['model_ms']):.1f} ms"

    def _on_status(self, message: DiagnosticArray) -> None:
        self._status = decode.report(message)

    def _on_collection(self, message: DiagnosticArray) -> None:
        self._collection = decode.report(message)

    def _on_image(self, message: CompressedImage) -> None:
        self._images.append(message)

    def _on_scene(self, message: JointState) -> None:
        self._scenes.append(message)

    def _on_trace(self, message: DiagnosticArray) -> None:
        trace = decode.report(message)
        stamp_s = decode.seconds(message.header.stamp)
        is_pruned = trace["pruned"] == "true"
        if trace["pruned"] != self._trace.get("pruned", "false"):
            self._gate_switches += 1
        self._trace = trace
        if not self._first_s:
            self._first_s = stamp_s
        self._last_s = stamp_s
        self._calls += 1
        if self._status.get("state") in ("waiting", "running"):
            self._task_calls += 1
            if is_pruned:
                self._pruned_calls += 1
        self._times_ms["model_pruned" if is_pruned else "model_full"].append(float(trace["model_ms"]))
        self._times_ms["frame_to_chunk"].append(float(trace["sent_ms"]))

        if self._film and self._images and (self._scenes or not self._is_simulated):
            qpos = np.array(_nearest(self._scenes, stamp_s).position) if self._is_simulated else None
            self._film.add(FilmedCall(stamp_s, trace, bytes(_nearest(self._images, stamp_s).data), qpos))


def _nearest(messages: deque[Any], stamp_s: float) -> Any:
    return min(messages, key=lambda message: abs(decode.seconds(message.header.stamp) - stamp_s))
