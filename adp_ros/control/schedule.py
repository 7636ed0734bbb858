"""Pick events at a steady rate from a faster stream, by their stamps."""

import math

EARLY_SHARE = 0.12  # of a period: jitter must not make the right frame miss its turn


class Schedule:
    def __init__(self, period_s: float) -> None:
        self.period_s = period_s
        self.next_s = -math.inf
        self._taken_s = -math.inf

    def due(self, stamp_s: float, early_share: float = EARLY_SHARE) -> bool:
        clock_went_back = stamp_s < self._taken_s - self.period_s
        return clock_went_back or stamp_s >= self.next_s - early_share * self.period_s

    def take(self, stamp_s: float) -> None:
        """Stay on the grid, so that any faster stream gives the same mean rate, but never catch up on a gap."""
        is_on_grid = self._taken_s <= stamp_s < self.next_s + self.period_s
        self._taken_s = stamp_s
        if is_on_grid:
            self.next_s += self.period_s
        else:
            self.next_s = stamp_s + self.period_s
