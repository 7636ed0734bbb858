"""How old a message from another program is, such as a camera's frame or a gamepad's reading."""

import math

OTHER_CLOCK_S = 3540.0  # no queue holds a message for about an hour, so a stamp that old is from another clock
RESTART_S = 0.1  # a stamp this far before the last one means that the sender's clock was set back
CLOCK_DRIFT = 1e-3  # a slow clock must not look like a growing backlog


class MessageAge:
    """A stamp is believed, unless it cannot be lag: it is zero, ahead of our clock, or about an hour or more behind.

    For those, and with `own_clock`, the quickest message so far counts as fresh. A backlog shows on any clock.
    """

    def __init__(self, own_clock: bool = False) -> None:
        self._own_clock = own_clock
        self._last_stamp_s = math.nan
        self._last_monotonic_s = 0.0
        self._clock_runs = False
        self._least_offset_s = math.inf

    def age_s(self, stamp_s: float, now_s: float, monotonic_s: float) -> float:
        """Of a message that arrives now, by our wall clock and by our monotonic one."""
        backlog_s = self._backlog_s(stamp_s, monotonic_s)
        stated_age_s = now_s - stamp_s
        if self._own_clock or stated_age_s > OTHER_CLOCK_S:
            return backlog_s
        return max(stated_age_s, backlog_s)

    def _backlog_s(self, stamp_s: float, monotonic_s: float) -> float:
        """How much longer this message took than the quickest."""
        if stamp_s > self._last_stamp_s:
            self._clock_runs = True
        if stamp_s < self._last_stamp_s - RESTART_S:
            self._clock_runs = False
        offset_s = monotonic_s - stamp_s
        if self._clock_runs:
            drift_s = CLOCK_DRIFT * (monotonic_s - self._last_monotonic_s)
            self._least_offset_s = min(self._least_offset_s + drift_s, offset_s)
        else:
            self._least_offset_s = offset_s
        self._last_stamp_s = stamp_s
        self._last_monotonic_s = monotonic_s
        return offset_s - self._least_offset_s
