"""Match the wrist view to the scene's, by their stamps."""

from collections import deque
from typing import Generic, TypeVar

Frame = TypeVar("Frame")

MAX_PAIR_GAP_S = 0.06
NEAREST_SHARE = 0.55  # of the wrist camera's period: half, and some for jitter
FRAMES_KEPT = 6


class Matcher(Generic[Frame]):
    """Gives each scene frame the wrist frame that is nearest in time, without waiting for a farther one."""

    def __init__(self, views: tuple[str, ...]) -> None:
        self._recent: dict[str, deque[tuple[float, Frame]]] = {view: deque(maxlen=FRAMES_KEPT) for view in views}

    def add(self, view: str, stamp_s: float, frame: Frame) -> list[Frame] | None:
        """The frames of one moment, scene first, if this one completes any."""
        self._recent[view].append((stamp_s, frame))
        if len(self._recent) == 1:
            return [frame]
        scenes = self._recent["scene"]
        wrists = self._recent["wrist"]
        if len(wrists) < 2:
            return None
        wrists_span_s = wrists[-1][0] - wrists[0][0]
        half_period_s = NEAREST_SHARE * wrists_span_s / (len(wrists) - 1)
        for scene_s, scene in reversed(scenes):
            wrist_s, wrist = min(wrists, key=lambda entry: abs(entry[0] - scene_s))
            if abs(wrist_s - scene_s) <= min(half_period_s, MAX_PAIR_GAP_S):
                while scenes[0][1] is not scene:  # Older ones are no use any more.
                    scenes.popleft()
                scenes.popleft()
                return [scene, wrist]
        return None
