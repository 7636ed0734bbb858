"""Camera stamps: making foreign ones usable, and matching the wrist view to the scene's."""

from collections import deque
from typing import Generic, TypeVar

Frame = TypeVar("Frame")

MAX_TRUSTED_AGE_S = 0.2
SKEW_MEMORY_S = 1.0
MAX_PAIR_GAP_S = 0.06


class Stamper:
    """Another driver's stamps may be zero, or from another clock. Only our own may time the arm."""

    def __init__(self) -> None:
        self._ages_s: deque[tuple[float, float]] = deque()  # with their arrival
        self._last_s = 0.0

    def stamp_s(self, theirs_s: float, arrival_s: float) -> float:
        advances, self._last_s, age_s = theirs_s > self._last_s, theirs_s, arrival_s - theirs_s
        if not advances:
            self._ages_s.clear()
            return arrival_s
        while self._ages_s and not 0 <= arrival_s - self._ages_s[0][0] < SKEW_MEMORY_S:
            self._ages_s.popleft()
        self._ages_s.append((arrival_s, age_s))
        least_s = min(age_s for _, age_s in self._ages_s)
        # On a skewed clock, the quickest recent frame counts as fresh. One that was held up still shows its age.
        return theirs_s if 0 <= least_s <= MAX_TRUSTED_AGE_S else theirs_s + least_s


class Matcher(Generic[Frame]):
    """Gives each scene frame the wrist frame that is nearest in time, without waiting for a farther one."""

    def __init__(self, views: tuple[str, ...]) -> None:
        self._recent: dict[str, deque[tuple[float, Frame]]] = {view: deque(maxlen=6) for view in views}

    def add(self, view: str, stamp_s: float, frame: Frame) -> list[Frame] | None:
        """The frames of one moment, scene first, if this one completes any."""
        self._recent[view].append((stamp_s, frame))
        if len(self._recent) == 1:
            return [frame]
        scenes, wrists = self._recent["scene"], self._recent["wrist"]
        if len(wrists) < 2:
            return None
        half_period_s = 0.55 * (wrists[-1][0] - wrists[0][0]) / (len(wrists) - 1)
        for scene_s, scene in reversed(scenes):
            wrist_s, wrist = min(wrists, key=lambda entry: abs(entry[0] - scene_s))
            if abs(wrist_s - scene_s) <= min(half_period_s, MAX_PAIR_GAP_S):
                while scenes.popleft()[1] is not scene:  # older ones are no use any more
                    pass
                return [scene, wrist]
        return None
