"""Time the stages of a pass. On CUDA the marks are events, which never make the host wait, even inside a graph."""

import time
from itertools import pairwise
from typing import Any

import torch


class StageTimer:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._marks: list[tuple[str, Any]] = []  # the stage that ended, with a clock reading or an event

    def start(self) -> None:
        self._marks = [("", self._now())]

    def end_stage(self, name: str) -> None:
        self._marks.append((name, self._now()))

    def stages_s(self, call_started_s: float, host_preprocessing_s: float = 0.0) -> dict[str, float]:
        """Of the last pass, once its result is on the host. With `other`, they add up to the whole call.

        `host_preprocessing_s` is work that came before `start`, since a CUDA graph cannot contain it.
        """
        stages_s = {}
        for (_, start), (name, end) in pairwise(self._marks):
            stages_s[name] = self._seconds_between(start, end)
        stages_s["preprocessing"] += host_preprocessing_s
        stages_s["other"] = time.perf_counter() - call_started_s - sum(stages_s.values())
        return stages_s

    def _now(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True, external=True)  # external: each replay records it anew
        event.record(torch.cuda.current_stream(self._device))
        return event

    def _seconds_between(self, start: Any, end: Any) -> float:
        if self._device.type == "cuda":
            return float(start.elapsed_time(end)) / 1e3
        return float(end - start)
