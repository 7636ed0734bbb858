"""Time the stages of a pass. On CUDA the marks are events, which never make the host wait, even inside a graph."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._marks: list[tuple[str, Any]] = []  # with a clock reading or an event

    def start(self) -> Callable[[str], None]:
        """Begin a pass. Returns the function to call at the end of each stage, with its name."""
        self._marks = []
        self._mark("")
        return self._mark

    def stages_s(self, started_s: float) -> dict[str, float]:
        """Of the last pass, once its result is on the host. `other` is the rest of the time since `started_s`."""
        stages_s = {
            name: start.elapsed_time(end) / 1e3 if self._device.type == "cuda" else end - start
            for (_, start), (name, end) in pairwise(self._marks)
        }
        return stages_s | {"other": time.perf_counter() - started_s - sum(stages_s.values())}

    def _mark(self, name: str) -> None:
        if self._device.type == "cuda":
            event = torch.cuda.Event(enable_timing=True, external=True)  # external: each replay records it anew
            event.record(torch.cuda.current_stream(self._device))
            self._marks.append((name, event))
        else:
            self._marks.append((name, time.perf_counter()))
