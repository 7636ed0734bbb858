"""The video of a live run: the simulated arm, beside what the policy sees and what each call cost."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adp_ros import jpeg
from adp_ros.control.poses import Array
from adp_ros.display.token_overlay import TokenOverlay, describe_tokens
from adp_ros.display.video import Video

if TYPE_CHECKING:
    from adp_ros.sim.spectator import SpectatorCamera

MAX_WAITING_CALLS = 20  # Beyond these, a slow machine's video skips calls.
NICENESS = 10
BAR_PX = 80
MARGIN_PX = 14
LINE_PX = 32
LARGE_PX = 26
SMALL_PX = 21
BAR_RGB = (18, 21, 27)
TEXT_RGB = (232, 236, 242)
DIM_RGB = (154, 165, 181)
PRUNED_RGB = (80, 235, 120)
FULL_RGB = (98, 168, 255)


class FilmedCall(NamedTuple):
    stamp_s: float
    trace: dict[str, str]
    scene_jpeg: bytes
    qpos: Array | None  # None for a real arm


class Film:
    """Draws on a thread of its own, at a low priority, so that neither the graph nor its monitor waits."""

    def __init__(self, video: Video, arm_label: str) -> None:
        self._video = video
        self._arm_label = arm_label
        self._overlay = TokenOverlay()
        self._spectator: SpectatorCamera | None = None
        self._large = ImageFont.load_default(LARGE_PX)
        self._small = ImageFont.load_default(SMALL_PX)
        self._thread = ThreadPoolExecutor(1, initializer=os.nice, initargs=(NICENESS,))  # On Linux, it is per thread.
        self._waiting: deque[Future[None]] = deque()

    def add(self, call: FilmedCall) -> None:
        """Raises what drawing an earlier call raised."""
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft().result()
        if len(self._waiting) < MAX_WAITING_CALLS:
            self._waiting.append(self._thread.submit(self._draw, call))

    def finish(self) -> None:
        self._waiting.append(self._thread.submit(self._close_spectator))  # OpenGL stays on one thread
        self._thread.shutdown()
        for job in self._waiting:
            job.result()

    def _draw(self, call: FilmedCall) -> None:
        self._overlay.add_trace(call.stamp_s, call.trace)
        seen = self._overlay.dim(jpeg.decode(call.scene_jpeg))
        self._overlay.outline(seen)
        panels = {f"What the policy sees ({self._arm_label})": seen}
        if call.qpos is not None:
            panels = {self._arm_label: self._spectate(call.qpos), "What the policy sees": seen}
        self._video.add(call.stamp_s, self._compose(panels, call.trace))

    def _compose(self, panels: dict[str, Array], trace: dict[str, str]) -> Array:
        width, height = jpeg.FRAME_SIZE
        picture = Image.new("RGB", (width * len(panels), height + BAR_PX), BAR_RGB)
        pen = ImageDraw.Draw(picture)
        for index, (title, frame) in enumerate(panels.items()):
            picture.paste(Image.fromarray(frame), (index * width, 0))
            place = (index * width + MARGIN_PX, MARGIN_PX)
            pen.text(place, title, TEXT_RGB, self._small, stroke_width=2, stroke_fill=BAR_RGB)

        top = height + MARGIN_PX // 2
        left = picture.width - width  # of the policy's panel
        if left:
            pen.text((MARGIN_PX, top + LINE_PX // 2), " ".join(trace["instruction"].split()), TEXT_RGB, self._large)
            pen.rectangle((left, height, picture.width, picture.height), BAR_RGB)  # over a long one's end
        is_pruned = trace["pruned"] == "true"
        gate = f"Gate: {'pruned' if is_pruned else 'full vision'} ({trace['reason']})"
        pen.text((left + MARGIN_PX, top), gate, PRUNED_RGB if is_pruned else FULL_RGB, self._large)
        pen.text((left + MARGIN_PX, top + LINE_PX), describe_tokens(trace), DIM_RGB, self._small)
        right = picture.width - MARGIN_PX
        pen.text((right, top), f"{float(trace['model_ms']):.1f} ms", TEXT_RGB, self._large, anchor="ra")
        pen.text((right, top + LINE_PX), "for this call", DIM_RGB, self._small, anchor="ra")
        return np.asarray(picture)

    def _spectate(self, qpos: Array) -> Array:
        if self._spectator is None:
            from adp_ros.sim.spectator import SpectatorCamera  # a real arm's machine needs no OpenGL

            self._spectator = SpectatorCamera()
        return self._spectator.render(qpos)

    def _close_spectator(self) -> None:
        if self._spectator:
            self._spectator.close()
