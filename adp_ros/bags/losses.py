"""Count what a recorder could not store, so that a gap in a bag is never taken for a gap in the run."""

import math
from collections import Counter

MAX_UNSTORED_S = 1.0  # what a kill may cost


class Losses:
    def __init__(self) -> None:
        self.used_frames = 0
        self.lost_frames = 0
        self._lost_messages: Counter[str] = Counter()  # this and the next are by topic
        self._last_numbers: dict[str, int] = {}
        self._flushed_s = math.inf
        self._longest_stall_s = 0.0

    def received(self, topic: str, number: int) -> None:
        """`number` counts the messages of the topic's only publisher."""
        skipped = number - self._last_numbers.get(topic, number) - 1
        if skipped > 0:
            self._lost_messages[topic] += skipped
        self._last_numbers[topic] = number

    def flushed(self, now_s: float) -> None:
        self._longest_stall_s = max(self._longest_stall_s, now_s - self._flushed_s)
        self._flushed_s = now_s

    def text(self) -> str:
        """Empty if all is well."""
        parts = []
        if self.lost_frames:
            parts.append(f"lost {self.lost_frames} of the {self.used_frames} frames that the model used")
        if self._lost_messages:
            counts = ", ".join(f"{count} on {topic}" for topic, count in sorted(self._lost_messages.items()))
            parts.append(f"lost messages ({counts})")
        if self._longest_stall_s > MAX_UNSTORED_S:
            parts.append(f"stored nothing for up to {self._longest_stall_s:.1f} s at a time")
        if not parts:
            return ""
        return f"The recorder {', and '.join(parts)}. Take load off this machine, or record to a faster disk."
