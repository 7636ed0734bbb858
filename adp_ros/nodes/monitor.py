"""Watch a running graph for `adp run`: a status line, the figures at the end, and the video."""

import statistics
import time
from collections import deque
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from sensor_msgs.msg import Image

from adp_ros.data import decode, topics
from adp_ros.measure.video import Video, dim_dropped
from adp_ros.nodes import images

TIMED_CALLS = 36_000  # the medians cover the last hour at most, which bounds the memory


class Monitor(Node):
    def __init__(self, namespace: str, arm: str, video: Video | None) -> None:
        super().__init__("monitor", namespace=namespace, start_parameter_services=False)
        self._video, self._arm = video, "Simulator" if arm == "sim" else arm
        self._status: dict[str, str] = {}
        self._trace: dict[str, str] = {}
        self._calls = self._task_calls = self._pruned_calls = self._switches = 0
        self._first_s = self._last_s = 0.0
        self._times_ms: dict[str, deque[float]] = {
            name: deque(maxlen=TIMED_CALLS) for name in ("model_full", "model_pruned", "frame_to_chunk")
        }
        self._images: deque[Image] = deque(maxlen=60)  # two seconds, for a trace to catch up with its frame
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 10)
        self.create_subscription(DiagnosticArray, topics.TRACE, self._on_trace, 20)
        if video:
            self.create_subscription(Image, topics.image("scene"), lambda image: self._images.append(image), 4)

    def line(self) -> str:
        if not self._trace or not self._status:
            return "starting"
        status = self._status
        score = f"{status['successes']}/{status['episodes']} done | " if "episodes" in status else ""
        state = status["stop_reason"] or status["state"]
        return f"{self._last_s - self._first_s:5.1f} s | {state:<9} | {score}{self._caption()}"

    def summary(self) -> dict[str, Any]:
        successes = int(self._status.get("successes", 0))
        return {
            "episodes": int(self._status.get("episodes", 0)),
            "successes": successes,
            "task_time_s": float(self._status["success_time_s"]) / successes if successes else None,
            "calls": self._calls,
            "rate_hz": (self._calls - 1) / (self._last_s - self._first_s) if self._calls > 1 else None,
            "pruned_share": self._pruned_calls / max(self._task_calls, 1),
            "gate_switches": self._switches,
            "median_ms": {name: statistics.median(times) for name, times in self._times_ms.items() if times},
        }

    def _caption(self) -> str:
        trace = self._trace
        mode = "pruned" if trace["pruned"] == "true" else "full"
        return f"{mode} ({trace['reason']}), {trace['tokens']} tokens, {float(trace['model_ms']):.1f} ms"

    def _on_status(self, message: DiagnosticArray) -> None:
        self._status = decode.report(message)

    def _on_trace(self, message: DiagnosticArray) -> None:
        trace, stamp_s = decode.report(message), decode.seconds(message.header.stamp)
        pruned = trace["pruned"] == "true"
        self._switches += trace["pruned"] != self._trace.get("pruned", "false")
        self._trace, self._first_s, self._last_s = trace, self._first_s or stamp_s, stamp_s
        self._calls += 1
        if self._status.get("state") in ("waiting", "running"):
            self._task_calls += 1
            self._pruned_calls += pruned
        self._times_ms["model_pruned" if pruned else "model_full"].append(float(trace["model_ms"]))
        self._times_ms["frame_to_chunk"].append((time.time() - stamp_s) * 1e3)

        if self._video and self._images:
            image = min(self._images, key=lambda image: abs(decode.seconds(image.header.stamp) - stamp_s))
            frame = images.from_image(image)
            if pruned:
                frame = dim_dropped(
                    frame, list(map(int, trace["kept"].split())), int(trace["grid"]), float(trace["crop"])
                )
            self._video.add(stamp_s, frame, f"{self._arm} | {self._caption()}")
