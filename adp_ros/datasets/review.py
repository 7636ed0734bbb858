"""Look through a data set: its figures, a contact sheet, and which episodes look wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets import faults, sheet
from adp_ros.datasets.demo import Demo, contradiction, disagreement
from adp_ros.datasets.sources import SHEET, open_dataset, progress
from adp_ros.errors import AdpError

UNUSUAL_LENGTH_FACTOR = 2.5  # times the usual length, or that much less
MIN_PEERS = 3  # Fewer episodes of a task do not show what is usual.
RANGE_QUANTILES = {"min": 0, "q01": 0.01, "q99": 0.99, "max": 1}


@dataclass
class EpisodeReview:
    name: str
    demo: Demo | None = None  # None if it cannot be read
    faults: list[str] = field(default_factory=list)
    strip: bytes | None = None  # its part of the contact sheet


def review(folder: Path, space: ActionSpace | None, sheet_path: Path | None) -> dict[str, Any]:
    loaders, notes = open_dataset(folder, space)
    reviews = {name: _review_episode(name, loaders[name]) for name in progress(list(loaders), "Reading")}
    demos = [episode.demo for episode in reviews.values() if episode.demo]
    usual_space = _usual_space(demos)
    for name, fault in _odd_ones_out(demos, usual_space):
        reviews[name].faults.append(fault)

    if not reviews:
        notes.append("It holds no episode yet. Record some with `adp teleop`.")
    elif demos and usual_space is None:
        notes.append("It does not say what its numbers mean. To check idling and motion too, give --action-space.")
    elif space and usual_space and (how := contradiction(space, usual_space)):
        notes.append(f"It has its own action space, which was used, and yours differs: {how}.")

    result = _figures(demos, usual_space)
    result["list"] = [_entry(demo) for demo in demos]
    result["wrong"] = {name: episode.faults for name, episode in reviews.items() if episode.faults}
    result["contact_sheet"] = _draw(sheet_path or folder / SHEET, list(reviews.values()), notes) if demos else None
    result["notes"] = notes
    if reviews and not demos:
        result["error"] = "No episode can be read."
    return result


def _review_episode(name: str, load: Callable[[], Demo]) -> EpisodeReview:
    try:
        demo = load()
        camera_faults, strip = _review_frames(demo)
    except AdpError as error:
        return EpisodeReview(name, faults=[f"unreadable: {error}"])
    return EpisodeReview(name, demo, faults.of_numbers(demo) + camera_faults, strip)


def _review_frames(demo: Demo) -> tuple[list[str], bytes | None]:
    """One pass over its frames, for the cameras' faults and the contact sheet."""
    shown_steps = _shown_steps(demo)
    previews = []
    thumbnails = {}
    lossy = False
    for step, images in enumerate(demo.read_frames(demo.frame_indices)):
        previews.append([_grey_preview(image) for image in images])
        if step in shown_steps:
            thumbnails[step] = [faults.shrink(image, sheet.THUMBNAIL_SIZE) for image in images]
        lossy = not isinstance(images[0], bytes)
    if not previews:
        return ["it has no camera"], None

    previews_by_view: Array = np.swapaxes(previews, 0, 1)
    found = []
    for index, view_previews in enumerate(previews_by_view):
        view = demo.space.views[index] if demo.space else f"#{index + 1}"
        found += faults.of_camera(demo, view, view_previews, lossy)
    return found, sheet.strip([thumbnails[step] for step in shown_steps])


def _shown_steps(demo: Demo) -> list[int]:
    """Spread evenly over the steps that are not idle. A short episode shows some twice."""
    steps = np.flatnonzero(demo.grid.busy)
    if len(steps) == 0:
        steps = np.arange(len(demo.frame_indices))
    chosen = np.linspace(0, len(steps) - 1, sheet.PER_EPISODE).round().astype(int)
    return [int(step) for step in steps[chosen]]


def _grey_preview(image: bytes | Array) -> Array:
    return cv2.cvtColor(faults.shrink(image, faults.PREVIEW_SIZE), cv2.COLOR_RGB2GRAY)


def _usual_space(demos: list[Demo]) -> ActionSpace | None:
    """The action space that most episodes agree with."""
    counts = Counter(demo.space for demo in demos if demo.space)

    def agreeing(space: ActionSpace) -> int:
        return sum(count for other, count in counts.items() if not disagreement(space, other))

    return max(counts, key=agreeing, default=None)


def _odd_ones_out(demos: list[Demo], usual_space: ActionSpace | None) -> Iterator[tuple[str, str]]:
    """An episode's name, with what sets it apart from the others."""
    by_instruction = defaultdict(list)
    for demo in demos:
        if usual_space and demo.space and (how := disagreement(demo.space, usual_space)):
            yield demo.name, f"its action space is not the others' ({how}), which training refuses"
        if demo.outcome == "success" and not demo.correction:  # The rest show only part of the task.
            by_instruction[demo.instruction].append(demo)
    for peers in by_instruction.values():
        if len(peers) < MIN_PEERS:
            continue
        yield from _odd_lengths(peers)
        if usual_space:  # Otherwise the last value may not be a gripper.
            yield from _unused_grippers(peers)


def _odd_lengths(peers: list[Demo]) -> Iterator[tuple[str, str]]:
    steps_by_name = {demo.name: int(demo.grid.busy.sum()) for demo in peers}
    usual_steps = float(np.median(list(steps_by_name.values())))
    for name, steps in steps_by_name.items():
        if steps > usual_steps * UNUSUAL_LENGTH_FACTOR:
            yield name, f"far too long: {steps} steps, where {usual_steps:.0f} are usual"
        elif steps < usual_steps / UNUSUAL_LENGTH_FACTOR:
            yield name, f"far too short: {steps} steps, where {usual_steps:.0f} are usual"


def _unused_grippers(peers: list[Demo]) -> Iterator[tuple[str, str]]:
    never_grip = [demo for demo in peers if np.ptp(demo.grid.actions[:, -1]) == 0]
    if len(never_grip) < len(peers) / 2:
        for demo in never_grip:
            yield demo.name, "it never uses the gripper, and most others do"


def _usable_steps(demo: Demo) -> Array:
    """Those that training would get, if the episode succeeded."""
    pieces = demo.pieces()
    return np.concatenate(pieces) if pieces else np.zeros(0, int)


def _figures(demos: list[Demo], usual_space: ActionSpace | None) -> dict[str, Any]:
    actions = [demo.grid.actions[_usable_steps(demo)] for demo in demos if demo.outcome == "success"]
    actions = [rows for rows in actions if len(rows)]
    action_ranges = {}
    if actions:
        quantiles = np.quantile(np.vstack(actions), list(RANGE_QUANTILES.values()), axis=0)
        action_ranges = dict(zip(RANGE_QUANTILES, quantiles.tolist(), strict=True))
    idle_share = None
    if usual_space:
        idle_share = float(1 - np.concatenate([demo.grid.busy for demo in demos]).mean())
    minutes = sum(demo.duration_s for demo in demos) / 60
    megabytes = sum(demo.size_bytes for demo in demos) / 1e6
    return {
        "episodes": len(demos),
        "steps": sum(len(rows) for rows in actions),
        "minutes": minutes,
        "megabytes": megabytes,
        "megabytes_per_minute": megabytes / minutes if demos else None,
        "idle_share": idle_share,
        "gaps": sum(len(demo.grid.gaps) for demo in demos),
        "action_ranges": action_ranges,
        "action_space": usual_space.model_dump(mode="json") if usual_space else None,
        "instructions": dict(Counter(demo.instruction for demo in demos).most_common()),
    }


def _entry(demo: Demo) -> dict[str, Any]:
    return {
        "name": demo.name,
        "instruction": demo.instruction,
        "outcome": demo.outcome,
        "correction": demo.correction,
        "duration_s": demo.duration_s,
        "steps": len(_usable_steps(demo)),
        "idle_share": float(1 - demo.grid.busy.mean()) if demo.space else None,
        "gaps": [gap._asdict() for gap in demo.grid.gaps],
        "megabytes": demo.size_bytes / 1e6,
    }


def _draw(path: Path, reviews: list[EpisodeReview], notes: list[str]) -> str | None:
    faulty_first = sorted(reviews, key=lambda episode: not episode.faults)
    shown = {episode.name for episode in faulty_first[: sheet.MAX_EPISODES]}
    if len(shown) < len(reviews):
        notes.append(f"The contact sheet shows {len(shown)} episodes, chosen first from those that look wrong.")
    try:
        sheet.draw(
            path, [(episode.name, episode.faults, episode.strip) for episode in reviews if episode.name in shown]
        )
    except OSError as error:  # A data set may well be read-only.
        notes.append(f"Cannot write the contact sheet {path} ({error.strerror}). Choose a place with --sheet.")
        return None
    return str(path)
