"""The arm's recent reports, looked up by a frame's stamp."""

from bisect import bisect_left
from collections import deque

import numpy as np

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.control.tracking import REANCHOR_S

SAMPLES = 1000  # at 100 Hz, enough for one window at the slowest action rate
MAX_GAP_S = 0.1


class Series:
    """One thread may add while another reads."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Array]] = deque(maxlen=SAMPLES)
        self.seen_s = 0.0  # the newest stamp that the last look-up had, which a replay needs to repeat it

    def add(self, stamp_s: float, values: Array) -> None:
        if self._samples and stamp_s < self._samples[-1][0]:  # The clock was set back.
            self._samples.clear()
        self._samples.append((stamp_s, values))

    def at(self, stamps_s: Array) -> Array | None:
        """The sample nearest to each stamp, or None if there is none near the last one."""
        samples = list(self._samples)
        if not samples:
            return None
        self.seen_s = samples[-1][0]
        first_inside = bisect_left(samples, stamps_s[0], key=lambda sample: sample[0])
        samples = samples[max(first_inside - 1, 0) :]
        times_s = np.array([stamp_s for stamp_s, _ in samples])
        nearest = np.abs(times_s - stamps_s[:, None]).argmin(axis=1)
        if abs(times_s[nearest[-1]] - stamps_s[-1]) > MAX_GAP_S:
            return None
        return np.array([samples[index][1] for index in nearest])


class History:
    def __init__(self) -> None:
        self.commanded = Series()
        self.measured = Series()
        self.fingers_rad = Series()
        self.series = (self.commanded, self.measured, self.fingers_rad)

    def window(self, end_s: float, step_s: float) -> tuple[Array, Array, Array] | None:
        """Commanded poses, measured poses and fingers at the 9 bounds of the 8 steps before `end_s`."""
        stamps_s = end_s + step_s * np.arange(-CHUNK_STEPS, 1)
        commanded = self.commanded.at(stamps_s)
        measured = self.measured.at(stamps_s)
        fingers_rad = self.fingers_rad.at(stamps_s)
        if commanded is None or measured is None or fingers_rad is None:
            return None
        # The driver keeps drawing the commanded pose towards the measured one, which would make a blocked arm
        # look as if it had been told to stand still. Undo that inside the window.
        lag_m = commanded[:, :3] - measured[:, :3]
        drawn_back_m = np.cumsum(lag_m[1:] + lag_m[:-1], axis=0) * step_s / (2 * REANCHOR_S)  # the trapezoid rule
        commanded[1:, :3] += drawn_back_m
        return commanded, measured, fingers_rad
