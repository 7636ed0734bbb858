"""Show on a frame which patches the policy has been computing."""

from typing import NamedTuple

import cv2
import numpy as np

from adp_ros.control.poses import Array

DIMMED = 0.25  # the brightness of a patch that every call dropped
OUTLINE_RGB = (255, 255, 255)
SPAN_S = 0.95  # the gate switches several times a second, so one call's mask would make the whole picture flash


def describe_tokens(trace: dict[str, str]) -> str:
    """Of one call. Reuse remembers the tokens that it does not compute, where other methods drop them."""
    if trace["pruned"] != "true":
        return f"{trace['tokens']} tokens computed"
    others = int(trace["full_tokens"]) - int(trace["tokens"])
    if trace.get("pruning") == "reuse":
        return f"{trace['tokens']} tokens fresh, {others} reused"
    return f"{trace['tokens']} tokens kept, {others} dropped"


def legend(pruning: str) -> str:
    if pruning == "reuse":
        return "Outlined patches are fresh. The darker a patch, the more often it was reused."
    return "Outlined patches are kept. The darker a patch, the more often it was dropped."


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

        mask = self._over_frame(patches, frame, border_level)
        shown = cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB)
        return cv2.multiply(frame, shown, shown, scale=1 / 255)  # in place: a second new frame costs more than the rest

    def outline(self, frame: Array, view: int = 0) -> None:
        """Draw round the patches that the newest call computed, if it was pruned."""
        calls = self._calls
        grid = self._grid
        if not calls or not calls[-1].indices:
            return
        are_kept = np.isin(view * grid**2 + np.arange(grid**2), calls[-1].indices)
        mask = self._over_frame(are_kept.astype(np.uint8).reshape(grid, grid), frame, 0)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(frame, contours, -1, OUTLINE_RGB, 2)

    def _over_frame(self, patches: Array, frame: Array, border: int) -> Array:
        """Each pixel's patch's value, or `border` outside the model's crop."""
        height, width = frame.shape[:2]
        left = round(width * (1 - self._crop_side) / 2)
        top = round(height * (1 - self._crop_side) / 2)
        mask = cv2.resize(patches, (width - 2 * left, height - 2 * top), interpolation=cv2.INTER_NEAREST_EXACT)
        return np.pad(mask, ((top, top), (left, left)), constant_values=border)
