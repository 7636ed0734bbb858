"""What may be wrong with a demonstration, judged by itself."""

from collections.abc import Sequence

import cv2
import numpy as np
import simplejpeg

from adp_ros.cameras.feed import DARK_LEVEL
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array, lengths
from adp_ros.control.tracking import LOST_FLOOR, LOST_SHARE
from adp_ros.control.watchdog import FROZEN_TRAVEL
from adp_ros.datasets.demo import Demo
from adp_ros.datasets.grid import Gap, differences, runs
from adp_ros.datasets.recording import Images
from adp_ros.errors import AdpError

PREVIEW_SIZE = (80, 60)  # an eighth of a frame, which a JPEG gives without being decoded in full
MOSTLY_IDLE_SHARE = 0.5
BRIGHTNESS_STEPS = 3  # Decoding takes most of the time, so brightness is measured only this often.
VIDEO_FLICKER_LEVELS = 3  # A lossy video repeats a frame only to within this.
CAMERA_FAULT_S = 0.5  # A shorter one is not reported.
LAGGING_S = 0.8  # above a real arm's delay, and below the driver's own stop


def of_numbers(demo: Demo) -> list[str]:
    grid = demo.grid
    found = []
    if demo.outcome != "success":
        found.append(f"its outcome is {demo.outcome}, so training leaves it out")
    if not demo.instruction.strip():
        found.append("it has no instruction, so training leaves it out")
    if grid.gaps:
        found.append(describe_gaps(grid.gaps))
    idle_share = 1 - grid.busy.mean()
    if idle_share > MOSTLY_IDLE_SHARE:
        found.append(f"mostly idle ({idle_share:.0%})")
    if sum(len(piece) for piece in demo.pieces()) < CHUNK_STEPS:
        found.append(f"too short for one chunk of {CHUNK_STEPS} steps")
    return found + _report_longest(demo, _lagging_runs(demo), LAGGING_S, "the arm does not follow its commands")


def describe_gaps(gaps: Sequence[Gap]) -> str:
    worst = max(gaps, key=lambda gap: gap.length_s)
    count = "a gap" if len(gaps) == 1 else f"{len(gaps)} gaps, the longest"
    return f"{count} of {worst.length_s:.2f} s in {worst.topic} at {worst.at_s:.1f} s"


def of_cameras(demo: Demo) -> list[str]:
    dark_rows: list[list[bool]] = []
    repeat_rows = []
    previous: Images = []
    for step, images in enumerate(demo.read_frames(demo.frame_indices)):
        images = [image if isinstance(image, bytes) else _preview(image) for image in images]
        if step % BRIGHTNESS_STEPS == 0:
            dark_rows.append([_preview(image).mean() < DARK_LEVEL for image in images])
        else:
            dark_rows.append(dark_rows[-1])
        if previous:
            repeat_rows.append([_is_repeat(image, last) for image, last in zip(images, previous, strict=True)])
        previous = images
    if not previous:
        return ["it has no camera"]

    are_dark = np.array(dark_rows)
    are_repeats = np.array(repeat_rows, bool).reshape(-1, len(previous))
    found = []
    for index in range(len(previous)):
        view = demo.space.views[index] if demo.space else f"#{index + 1}"
        found += _of_camera(demo, view, are_dark[:, index], are_repeats[:, index])
    return found


def _preview(image: bytes | Array) -> Array:
    """Small and grey."""
    small = shrink(image, PREVIEW_SIZE)
    return cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small


def _is_repeat(image: bytes | Array, last: bytes | Array) -> bool:
    """Equal frames give equal JPEGs."""
    if isinstance(image, bytes) or isinstance(last, bytes):
        return bool(image == last)
    return cv2.norm(image, last, cv2.NORM_INF) <= VIDEO_FLICKER_LEVELS


def _of_camera(demo: Demo, view: str, is_dark: Array, repeats: Array) -> list[str]:
    whole = demo.grid.whole  # In a gap the nearest frame repeats, which is reported as the gap.
    still_runs = runs(repeats & ~is_dark[:-1] & whole[:-1] & whole[1:])
    moves = _measured_moves(demo)
    if moves is None:  # Nothing says whether the arm moved, so only a picture that never changes counts.
        frozen_runs = [run for run in still_runs if len(run) == len(repeats)]
    else:
        frozen_runs = [run for run in still_runs if _goes_far(moves[run])]
    dark = _report_longest(demo, runs(is_dark), CAMERA_FAULT_S, f"the {view} camera is dark")
    frozen = _report_longest(demo, frozen_runs, CAMERA_FAULT_S, f"the {view} camera is frozen")
    return dark + frozen


def shrink(image: bytes | Array, size: tuple[int, int]) -> Array:
    """An RGB picture of this width and height."""
    if isinstance(image, bytes):
        width, height = size
        try:
            image = simplejpeg.decode_jpeg(image, min_width=width, min_height=height)
        except ValueError as error:
            raise AdpError(f"A frame is no whole JPEG ({error}). Remove the episode.") from error
    return cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)


def _lagging_runs(demo: Demo) -> list[Array]:
    """The stretches in which the arm falls as far short of its commands as the driver would stop for."""
    moves = _measured_moves(demo)
    if demo.space is None or moves is None:
        return []
    grid = demo.grid
    if demo.space.frame == "tool":  # Each step then has a frame of its own.
        steps = range(len(moves))
        rows = [demo.space.to_base_twists(grid.actions[step : step + 1], grid.proprio[step, :6]) for step in steps]
    else:
        rows = [demo.space.to_base_twists(grid.actions[:-1], grid.proprio[0, :6])]
    wanted_twists = np.vstack(rows)[:, :6]
    wanted_speeds = lengths(wanted_twists)
    falls_short = lengths(wanted_twists - moves * demo.space.rate_hz) > LOST_SHARE * wanted_speeds
    is_lagging = (falls_short & (wanted_speeds > LOST_FLOOR)).any(axis=1)
    return runs(is_lagging & grid.whole[:-1])


def _measured_moves(demo: Demo) -> Array | None:
    """From each step to the next, if the proprio is known to hold the pose."""
    if demo.space is None or demo.space.proprio != "jaco2" or len(demo.frame_indices) < 2:
        return None
    return differences(demo.grid.proprio)


def _goes_far(moves: Array) -> bool:
    """Whether any camera must see these moves, by twice the driver's own measure."""
    return bool((lengths(moves.cumsum(axis=0)) > 2 * FROZEN_TRAVEL).any())


def _report_longest(demo: Demo, fault_runs: list[Array], least_s: float, what: str) -> list[str]:
    if not fault_runs:
        return []
    step_s = demo.step_s
    longest = max(fault_runs, key=len)
    if len(longest) < round(least_s / step_s):
        return []
    return [f"{what} for {len(longest) * step_s:.1f} s from {longest[0] * step_s:.1f} s"]
