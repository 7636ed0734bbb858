"""Show on a frame which patches the policy has been looking at."""

from typing import NamedTuple

import cv2
import numpy as np

from adp_ros.control.poses import Array

DIMMED = 0.25  # the brightness of a patch that every call dropped
SPAN_S = 0.95  # the gate switches several times a second, so one call's mask would make the whole picture flash


class KeptTokens(NamedTuple):
    stamp_s: float
    indices: list[int]  # empty for a call that dropped nothing


class TokenOverlay:
    """The last second's calls. One thread may add while another dims."""

    def __init__(self) -> None:
        self._calls: list[KeptTokens] = []
        self._grid = 1
        self._crop_side = 1.0

    def add(self, stamp_s: float, kept: list[int], grid: int, crop_side: float) -> None:
        """The grid covers the central `crop_side` of the frame, as the model's does."""
        self._grid = grid
        self._crop_side = crop_side
        recent = [call for call in self._calls if 0 < stamp_s - call.stamp_s < SPAN_S]
        self._calls = [*recent, KeptTokens(stamp_s, kept)]  # a new list, since `dim` may be reading the old one

    def add_trace(self, stamp_s: float, trace: dict[str, str]) -> None:
        kept = [int(index) for index in trace["kept"].split()]
        self.add(stamp_s, kept, int(trace["grid"]), float(trace["crop"]))

    def dim(self, frame: Array, view: int = 0) -> Array:
        """Darken each patch by the share of the calls that dropped it."""
        calls = self._calls
        grid = self._grid
        view_tokens = view * grid**2 + np.arange(grid**2)
        dropped = [~np.isin(view_tokens, call.indices) for call in calls if call.indices]
        if not dropped:
            return frame
        levels_per_drop = 255 * (1 - DIMMED) / len(calls)
        patch_levels = 255 - levels_per_drop * np.sum(dropped, axis=0)
        patches = patch_levels.round().astype(np.uint8).reshape(grid, grid)
        border_level = round(255 - levels_per_drop * len(dropped))

        height, width = frame.shape[:2]
        left = round(width * (1 - self._crop_side) / 2)
        top = round(height * (1 - self._crop_side) / 2)
        mask = cv2.resize(patches, (width - 2 * left, height - 2 * top), interpolation=cv2.INTER_NEAREST_EXACT)
        mask = np.pad(mask, ((top, top), (left, left)), constant_values=border_level)
        shown = cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB)
        return cv2.multiply(frame, shown, shown, scale=1 / 255)  # in place: a second new frame costs more than the rest
