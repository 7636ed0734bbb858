"""Look through a data set: its figures, a contact sheet, and which episodes look wrong."""

from collections import Counter, defaultdict
from dataclasses import dataclass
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

FAR = 2.5  # times the usual length, or that much less
MIN_PEERS = 3
RANGE = {"min": 0, "q01": 0.01, "q99": 0.99, "max": 1}


@dataclass(frozen=True)
class Seen:
    demo: Demo
    actions: Array  # those that training would get, had it succeeded
    strip: bytes | None


def review(folder: Path, space: ActionSpace | None, sheet_path: Path | None) -> dict[str, Any]:
    loaders, notes = open_dataset(folder, space)
    seen: dict[str, Seen] = {}
    wrong: dict[str, list[str]] = {}
    for name in progress(list(loaders), "Reading"):
        try:
            demo = loaders[name]()
            of_cameras, strip = _watch(demo)
        except AdpError as error:
            wrong[name] = [f"unreadable: {error}"]
        else:
            kept = np.concatenate([np.zeros(0, int), *demo.pieces()])
            seen[name], wrong[name] = Seen(demo, demo.grid.actions[kept], strip), faults.of_numbers(demo) + of_cameras
    usual = _compare(list(seen.values()), wrong)
    if not loaders:
        notes.append("It holds no episode yet. Record some with `adp teleop`.")
    elif seen and usual is None:
        notes.append("It does not say what its numbers mean. To check idling and motion too, give --action-space.")
    elif space and usual and (how := contradiction(space, usual)):
        notes.append(f"It has its own action space, which was used, and yours differs: {how}.")

    demos = [one.demo for one in seen.values()]
    actions = [one.actions for one in seen.values() if one.demo.outcome == "success" and len(one.actions)]
    minutes, megabytes = sum(demo.duration_s for demo in demos) / 60, sum(demo.size_bytes for demo in demos) / 1e6
    ranges = np.quantile(np.vstack(actions), list(RANGE.values()), axis=0).tolist() if actions else []
    return {
        "episodes": len(seen),
        "steps": sum(map(len, actions)),
        "minutes": minutes,
        "megabytes": megabytes,
        "megabytes_per_minute": megabytes / minutes if seen else None,
        "idle_share": float(1 - np.concatenate([demo.grid.busy for demo in demos]).mean()) if usual else None,
        "gaps": sum(len(demo.grid.gaps) for demo in demos),
        "action_ranges": dict(zip(RANGE, ranges, strict=False)),
        "action_space": usual.model_dump(mode="json") if usual else None,
        "instructions": dict(Counter(demo.instruction for demo in demos).most_common()),
        "list": [_entry(one) for one in seen.values()],
        "wrong": {name: reasons for name, reasons in wrong.items() if reasons},
        "contact_sheet": _draw(sheet_path or folder / SHEET, seen, wrong, notes) if seen else None,
        "notes": notes,
    } | ({"error": "No episode can be read."} if loaders and not seen else {})


def _watch(demo: Demo) -> tuple[list[str], bytes | None]:
    """One pass over its frames, for the cameras' faults and the contact sheet."""
    busy = np.flatnonzero(demo.grid.busy) if demo.grid.busy.any() else np.arange(len(demo.places))
    shown = busy[np.linspace(0, len(busy) - 1, sheet.PER_EPISODE).round().astype(int)].tolist()
    glances, moments, lossy = [], [], False
    for step, images in enumerate(demo.read(demo.places)):
        glances.append([cv2.cvtColor(faults.shrink(image, faults.GLANCE), cv2.COLOR_RGB2GRAY) for image in images])
        moments += [[faults.shrink(image, sheet.THUMBNAIL) for image in images] for _ in range(shown.count(step))]
        lossy = not isinstance(images[0], bytes)
    if not glances:
        return ["it has no camera"], None
    views = demo.space.views if demo.space else [f"#{number + 1}" for number in range(len(glances[0]))]
    by_view = zip(views, np.swapaxes(glances, 0, 1), strict=True)
    found = [fault for view, seen in by_view for fault in faults.of_camera(demo, view, seen, lossy)]
    return found, sheet.strip(moments)


def _compare(seen: list[Seen], wrong: dict[str, list[str]]) -> ActionSpace | None:
    """Add what sets an episode apart from the others. Returns the action space that most of them have."""
    spaces = Counter(one.demo.space for one in seen if one.demo.space)
    usual = max(spaces, key=lambda a: sum(n for b, n in spaces.items() if not disagreement(a, b)), default=None)
    by_task = defaultdict(list)
    for one in seen:
        if usual and one.demo.space and (how := disagreement(one.demo.space, usual)):
            wrong[one.demo.name].append(f"its action space is not the others' ({how}), which training refuses")
        if not one.demo.correction and one.demo.outcome == "success":  # the rest are only part of the task
            by_task[one.demo.instruction].append(one.demo)
    for peers in (peers for peers in by_task.values() if len(peers) >= MIN_PEERS):
        counts = [int(demo.grid.busy.sum()) for demo in peers]
        grips, median = [np.ptp(demo.grid.actions[:, -1]) > 0 for demo in peers], float(np.median(counts))
        for demo, count, gripped in zip(peers, counts, grips, strict=True):
            if not median / FAR <= count <= median * FAR:
                how = "long" if count > median else "short"
                wrong[demo.name].append(f"far too {how}: {count} steps, where {median:.0f} are usual")
            if usual and not gripped and np.mean(grips) > 0.5:
                wrong[demo.name].append("it never uses the gripper, and most others do")
    return usual


def _entry(one: Seen) -> dict[str, Any]:
    demo = one.demo
    return {
        "name": demo.name,
        "instruction": demo.instruction,
        "outcome": demo.outcome,
        "correction": demo.correction,
        "duration_s": demo.duration_s,
        "steps": len(one.actions),
        "idle_share": float(1 - demo.grid.busy.mean()) if demo.space else None,
        "gaps": [gap._asdict() for gap in demo.grid.gaps],
        "megabytes": demo.size_bytes / 1e6,
    }


def _draw(path: Path, seen: dict[str, Seen], wrong: dict[str, list[str]], notes: list[str]) -> str | None:
    shown = set(sorted(wrong, key=lambda name: not wrong[name])[: sheet.MAX_EPISODES])
    if len(shown) < len(wrong):
        notes.append(f"The contact sheet shows {len(shown)} episodes, chosen first from those that look wrong.")
    try:
        sheet.draw(path, [(n, wrong[n], seen[n].strip if n in seen else None) for n in wrong if n in shown])
    except OSError as error:  # a data set may well be read-only
        notes.append(f"Cannot write the contact sheet {path} ({error.strerror}). Choose a place with --sheet.")
        return None
    return str(path)
