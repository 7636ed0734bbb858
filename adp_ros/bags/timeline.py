"""One graph's run, gathered from a stream of messages into a few flat arrays, so that hours fit in memory.

Every time is one that a node put into a message. No recorder's clock or delay enters, so any recorder gives the same.
"""

from array import array
from typing import Any

import numpy as np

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
UNMATCHED = 1000  # frames that wait for their other messages
PATH_EVERY = 20  # poses


class Timeline:
    def __init__(self) -> None:
        self.run: dict[str, Any] = {}
        self.status: dict[str, str] = {}
        self.reasons: list[str] = []  # a call's `reason` indexes this
        self.states: list[tuple[float, str, str]] = []  # each change: its time, the state and any stop reason
        self.ticks_s, self.frames_s = array("d"), array("d")
        self.paths_m = {topics.COMMANDED_POSE: array("f"), topics.MEASURED_POSE: array("f")}
        self._poses = dict.fromkeys(self.paths_m, 0)
        self._calls = array("d")
        self._waiting: dict[float, dict[str, str]] = {}

    def add(self, topic: str, message: Message) -> None:
        if topic == topics.COMMANDED_TWIST:
            self.ticks_s.append(message.stamp_s())
        elif topic in self.paths_m:
            if self._poses[topic] % PATH_EVERY == 0:
                position = message.decode().pose.position
                self.paths_m[topic].extend([position.x, position.y, position.z])
            self._poses[topic] += 1
        elif topic in (topics.TRACE, topics.TIMING):
            self._add_times(message.stamp_s(), message.decode())
        elif topic == topics.STATUS:
            status = decode.report(message.decode())
            if "stop_reason" in status:  # another program's `status` has none
                self.status, now = status, (status["state"], status["stop_reason"])
                if not self.states or self.states[-1][1:] != now:
                    self.states.append((message.stamp_s(), *now))
        elif topic == topics.RUN:
            self.run = decode.run(message.decode()) or self.run

    def calls(self) -> dict[str, Array]:
        """A column for each of COLUMNS, by stamp. A stage's end is NaN if the bag lacks it or the arm was stopped."""
        while self._waiting:
            self._settle()
        rows = np.frombuffer(self._calls).reshape(-1, len(COLUMNS))
        order = rows[:, 0].argsort(kind="stable")
        return {name: rows[order, i] for i, name in enumerate(COLUMNS)}

    def _add_times(self, stamp_s: float, report: Any) -> None:
        node = report.status[0].name if report.status else ""
        if node == "camera":
            self.frames_s.append(stamp_s)
        self._waiting.setdefault(stamp_s, {}).update((f"{node}.{k}", v) for k, v in decode.report(report).items())
        if len(self._waiting) > UNMATCHED:
            self._settle()

    def _settle(self) -> None:
        stamp_s = next(iter(self._waiting))
        values = self._waiting.pop(stamp_s)
        if "inference.model_ms" in values:
            if (reason := values["inference.reason"]) not in self.reasons:
                self.reasons.append(reason)
            keys = [*(f"inference.{name}" for name in VALUES), *STAGE_ENDS.values()]
            self._calls.extend([stamp_s, values["inference.pruned"] == "true", self.reasons.index(reason)])
            self._calls.extend(float(values.get(key, "nan")) for key in keys)
