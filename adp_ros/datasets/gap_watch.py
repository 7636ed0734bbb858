"""Notice gaps while an episode is recorded, by the same bounds as its conversion to steps."""

from adp_ros.bags.reader import Message
from adp_ros.control.history import MAX_GAP_S
from adp_ros.control.views import MAX_PAIR_GAP_S
from adp_ros.datasets.grid import RAGGED_S, Gap
from adp_ros.datasets.recording import READERS
from adp_ros.ros import decode, topics


class GapWatch:
    def __init__(self) -> None:
        self._first_s: float | None = None
        self._last_s: dict[str, float] = {}  # each topic's newest stamp
        self._closed: list[Gap] = []

    def add(self, message: Message) -> None:
        is_frame = message.kind == topics.JPEG_KIND
        if not is_frame and message.topic not in READERS:
            return
        stamp_s = message.stamp_s()
        if self._first_s is None:
            self._first_s = stamp_s
        longest_s = 2 * MAX_PAIR_GAP_S if is_frame else MAX_GAP_S
        if message.topic not in self._last_s:
            longest_s = RAGGED_S
        last_s = max(self._last_s.get(message.topic, 0.0), self._first_s)  # A frame may be older than the episode.
        if stamp_s - last_s > longest_s + decode.SAME_STAMP_S:
            self._closed.append(Gap(message.topic, last_s - self._first_s, stamp_s - last_s))
        self._last_s[message.topic] = stamp_s

    def gaps(self) -> list[Gap]:
        """With those of topics that are silent now."""
        found = list(self._closed)
        newest_s = max(self._last_s.values(), default=0.0)
        for topic, last_s in self._last_s.items():
            if newest_s - last_s > RAGGED_S:
                found.append(Gap(topic, last_s - (self._first_s or 0.0), newest_s - last_s))
        return found
