"""Show on a frame which patches the policy has been looking at."""

import cv2
import numpy as np

from adp_ros.control.poses import Array

DIMMED = 0.25
SPAN_S = 0.95  # the gate switches several times a second, so one call's mask would make the whole picture flash


class TokenOverlay:
    """The last second's calls. One thread may add while another dims."""

    def __init__(self) -> None:
        self._calls: list[tuple[float, list[int]]] = []  # each one's stamp, and its tokens if it dropped any
        self._grid, self._crop_side = 1, 1.0

    def add(self, stamp_s: float, kept: list[int], grid: int, crop_side: float) -> None:
        """The grid covers the central `crop_side` of the frame, as the model's does."""
        self._grid, self._crop_side = grid, crop_side
        self._calls = [*(call for call in self._calls if 0 < stamp_s - call[0] < SPAN_S), (stamp_s, kept)]

    def add_trace(self, stamp_s: float, trace: dict[str, str]) -> None:
        self.add(stamp_s, list(map(int, trace["kept"].split())), int(trace["grid"]), float(trace["crop"]))

    def dim(self, frame: Array, view: int = 0) -> Array:
        """Darken each patch by the share of the calls that dropped it."""
        calls, grid, (height, width) = self._calls, self._grid, frame.shape[:2]
        dropped = [~np.isin(view * grid**2 + np.arange(grid**2), kept) for _, kept in calls if kept]
        if not dropped:
            return frame
        step = 255 * (1 - DIMMED) / len(calls)
        levels = (255 - step * np.sum(dropped, axis=0)).round().astype(np.uint8).reshape(grid, grid)
        left, top = (round(side * (1 - self._crop_side) / 2) for side in (width, height))
        mask = cv2.resize(levels, (width - 2 * left, height - 2 * top), interpolation=cv2.INTER_NEAREST_EXACT)
        mask = np.pad(mask, ((top, top), (left, left)), constant_values=round(255 - step * len(dropped)))
        shown = cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB)
        return cv2.multiply(frame, shown, shown, scale=1 / 255)  # in place: a second new frame costs more than the rest
