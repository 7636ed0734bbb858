"""One graph's run, gathered from a stream of messages into a few flat arrays, so that hours fit in memory.

Every time is one that a node put into a message. No recorder's clock or delay enters, so any recorder gives the same.
"""

from array import array
from typing import Any, NamedTuple

import numpy as np

from adp_ros.bags.calls import FOLLOWING_STATES
from adp_ros.bags.reader import Message
from adp_ros.control.poses import Array
from adp_ros.ros import decode, topics

# What ends each stage, as `node.key`, in milliseconds since the frame's capture.
STAGE_ENDS = {
    "camera": "camera.sent_ms",
    "frame transport": "inference.received_ms",
    "planning": "inference.started_ms",
    "preprocessing": "inference.preprocessing_end_ms",
    "vision": "inference.vision_end_ms",
    "scoring": "inference.scoring_end_ms",
    "llm": "inference.llm_end_ms",
    "packing": "inference.sent_ms",
    "chunk transport": "driver.received_ms",
    "tick": "driver.commanded_ms",
}
VALUES = ("model_ms", "tokens", "llm_gflops", "full_llm_gflops", "delta_m")
COLUMNS = ("stamp_s", "pruned", "reason", *VALUES, *STAGE_ENDS)
MAX_WAITING_FRAMES = 1000  # that wait for their other messages
POSES_PER_PATH_POINT = 20


class StateChange(NamedTuple):
    time_s: float
    state: str
    stop_reason: str  # empty unless the arm stopped


class Timeline:
    def __init__(self) -> None:
        self.run: dict[str, Any] = {}
        self.status: dict[str, str] = {}
        self.reasons: list[str] = []  # a call's `reason` indexes this
        self.states: list[StateChange] = []
        self.success_times_s: list[float] = []  # of the episodes that the simulator judged
        self.ticks_s = array("d")
        self.frames_s = array("d")
        self.paths_m = {topics.COMMANDED_POSE: array("f"), topics.MEASURED_POSE: array("f")}
        self._pose_counts = dict.fromkeys(self.paths_m, 0)
        self._calls = array("d")
        self._waiting: dict[float, dict[str, str]] = {}

    def add(self, topic: str, message: Message) -> None:
        if topic == topics.COMMANDED_TWIST:
            self.ticks_s.append(message.stamp_s())
        elif topic in self.paths_m:
            self._add_pose(topic, message)
        elif topic in (topics.TRACE, topics.TIMING):
            self._add_times(message.stamp_s(), message.decode())
        elif topic == topics.STATUS:
            self._add_status(message)
        elif topic == topics.RUN:
            self.run = decode.run(message.decode()) or self.run

    def calls(self) -> dict[str, Array]:
        """A column for each of COLUMNS, by stamp. A stage's end is NaN if the bag lacks it or the arm was stopped."""
        while self._waiting:
            self._settle_oldest()
        rows = np.frombuffer(self._calls).reshape(-1, len(COLUMNS))
        order = rows[:, 0].argsort(kind="stable")
        return {name: rows[order, column] for column, name in enumerate(COLUMNS)}

    def followed(self, calls: dict[str, Array]) -> Array:
        """Which calls the arm was following. The model also runs while it is stopped or on its way home."""
        sent_s = calls["stamp_s"] + np.nan_to_num(calls["packing"]) / 1e3
        follows = np.array([True, *(change.state in FOLLOWING_STATES for change in self.states)])
        changes_before = np.searchsorted([change.time_s for change in self.states], sent_s, side="right")
        followed: Array = follows[changes_before]
        return followed if followed.any() else ~followed  # a run that never moved still has a share

    def _add_pose(self, topic: str, message: Message) -> None:
        if self._pose_counts[topic] % POSES_PER_PATH_POINT == 0:
            position = message.decode().pose.position
            self.paths_m[topic].extend([position.x, position.y, position.z])
        self._pose_counts[topic] += 1

    def _add_status(self, message: Message) -> None:
        status = decode.report(message.decode())
        if "stop_reason" not in status:  # it is another program's
            return
        new_successes = int(status.get("successes", 0)) - int(self.status.get("successes", 0))
        if new_successes > 0:
            added_s = float(status["success_time_s"]) - float(self.status.get("success_time_s", 0))
            self.success_times_s += [added_s / new_successes] * new_successes
        self.status = status
        change = StateChange(message.stamp_s(), status["state"], status["stop_reason"])
        last = self.states[-1] if self.states else None
        if last is None or last.state != change.state or last.stop_reason != change.stop_reason:
            self.states.append(change)

    def _add_times(self, stamp_s: float, report: Any) -> None:
        node = report.status[0].name if report.status else ""
        if node == "camera":
            self.frames_s.append(stamp_s)
        values = self._waiting.setdefault(stamp_s, {})
        for key, value in decode.report(report).items():
            values[f"{node}.{key}"] = value
        if len(self._waiting) > MAX_WAITING_FRAMES:
            self._settle_oldest()

    def _settle_oldest(self) -> None:
        """Stop waiting for a frame's messages, and make it a row of calls if the model saw it."""
        stamp_s = next(iter(self._waiting))
        values = self._waiting.pop(stamp_s)
        if "inference.model_ms" not in values:
            return
        reason = values["inference.reason"]
        if reason not in self.reasons:
            self.reasons.append(reason)
        is_pruned = values["inference.pruned"] == "true"
        keys = [f"inference.{name}" for name in VALUES] + list(STAGE_ENDS.values())
        numbers = [float(values.get(key, "nan")) for key in keys]
        self._calls.extend([stamp_s, is_pruned, self.reasons.index(reason), *numbers])
