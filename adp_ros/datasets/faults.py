"""What may be wrong with a demonstration, judged by itself."""

from itertools import pairwise

import cv2
import numpy as np
import simplejpeg

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array, lengths
from adp_ros.control.tracking import LOST_FLOOR, LOST_SHARE
from adp_ros.control.watchdog import FROZEN_TRAVEL
from adp_ros.datasets.demo import Demo
from adp_ros.datasets.grid import differences, runs
from adp_ros.errors import AdpError

GLANCE = (80, 60)  # an eighth of a frame, which a JPEG gives without being decoded in full
MOSTLY_IDLE = 0.5
DARK_LEVEL, VIDEO_FLICKER = 20, 3  # of 255
LONG_ENOUGH_S = 0.5  # for a fault of a camera
LAGGING_S = 0.8  # above a real arm's delay, and below the driver's own stop


def of_numbers(demo: Demo) -> list[str]:
    grid, found = demo.grid, []
    if demo.outcome != "success":
        found.append(f"its outcome is {demo.outcome}, so training leaves it out")
    if not demo.instruction.strip():
        found.append("it has no instruction")
    if grid.gaps:
        worst = max(grid.gaps, key=lambda gap: gap.length_s)
        count = "a gap" if len(grid.gaps) == 1 else f"{len(grid.gaps)} gaps, the longest"
        found.append(f"{count} of {worst.length_s:.2f} s in {worst.topic} at {worst.at_s:.1f} s")
    if 1 - grid.busy.mean() > MOSTLY_IDLE:
        found.append(f"mostly idle ({1 - grid.busy.mean():.0%})")
    if sum(map(len, demo.pieces())) < CHUNK_STEPS:
        found.append(f"too short for one chunk of {CHUNK_STEPS} steps")
    if demo.space and (measured := _measured_moves(demo)) is not None:
        steps = zip(grid.actions[:-1, None], grid.proprio[:, :6], strict=False)
        wanted = np.vstack([demo.space.to_base_twists(action, pose) for action, pose in steps])[:, :6]
        short = lengths(wanted - measured * demo.space.rate_hz) > LOST_SHARE * lengths(wanted)
        lagging = (short & (lengths(wanted) > LOST_FLOOR)).any(axis=1) & grid.whole[:-1]
        found += _longest(demo, runs(lagging), LAGGING_S, "the arm does not follow its commands")
    return found


def of_camera(demo: Demo, view: str, glances: Array, lossy: bool) -> list[str]:
    """`glances` has each step's frame, small and grey. A `lossy` video does not repeat a frame exactly."""
    dark = glances.mean(axis=(1, 2)) < DARK_LEVEL
    change = np.array([cv2.norm(a, b, cv2.NORM_INF) for a, b in pairwise(glances)])
    whole = demo.grid.whole  # in a gap the nearest frame repeats, which is reported as the gap
    still = runs((change <= lossy * VIDEO_FLICKER) & ~dark[:-1] & whole[:-1] & whole[1:])
    if (measured := _measured_moves(demo)) is None:  # nothing says whether the arm moved
        frozen = [run for run in still if len(run) == len(change)]
    else:
        frozen = [run for run in still if (lengths(measured[run].cumsum(axis=0)) > 2 * FROZEN_TRAVEL).any()]
    return [
        *_longest(demo, runs(dark), LONG_ENOUGH_S, f"the {view} camera is dark"),
        *_longest(demo, frozen, LONG_ENOUGH_S, f"the {view} camera is frozen"),
    ]


def shrink(image: bytes | Array, size: tuple[int, int]) -> Array:
    """An RGB picture of this width and height."""
    try:
        frame = (
            simplejpeg.decode_jpeg(image, min_width=size[0], min_height=size[1]) if isinstance(image, bytes) else image
        )
    except ValueError as error:
        raise AdpError(f"A frame is no whole JPEG ({error}). Remove the episode.") from error
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def _measured_moves(demo: Demo) -> Array | None:
    """From each step to the next, if the proprio is known to hold the pose."""
    known = demo.space and demo.space.proprio == "jaco2" and len(demo.places) > 1
    return differences(demo.grid.proprio) if known else None


def _longest(demo: Demo, spans: list[Array], least_s: float, what: str) -> list[str]:
    step_s, span = demo.duration_s / len(demo.places), max(spans, key=len, default=np.zeros(0))
    if len(span) < round(least_s / step_s):
        return []
    return [f"{what} for {len(span) * step_s:.1f} s from {span[0] * step_s:.1f} s"]
