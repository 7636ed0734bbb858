"""Training samples. The labels are in memory; the frames wait on disk, resized to the model's size."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.files import sync
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.training.folder import publish

PROPRIO_VALUES = 8
LABEL = np.dtype(
    [
        ("proprio", np.float64, PROPRIO_VALUES),
        ("actions", np.float32, (CHUNK_STEPS, ACTION_VALUES)),  # NaN past the episode's end
        ("goals_m", np.float32, (2, 3)),  # where to grip and to let go, or NaN: a training target, never an input
        ("task", np.int32),
        ("held_out", np.bool_),
    ]
)


@dataclass(frozen=True)
class Source:
    """Samples that are yet to be made."""

    name: str  # their key in dataset_statistics.json
    identity: str  # changes if any sample does
    count: int
    space: ActionSpace
    tasks: list[list[str]]  # the wordings of each
    make: Callable[[int], Iterator[tuple[Array, Any]]]  # from an image size to (views, size, size, 3) and a LABEL

    def frame_bytes(self, size: int) -> int:
        return len(self.space.views) * size * size * 3


class Samples:
    FRAMES, LABELS = "frames.bin", "labels.npy"

    def __init__(self, folder: Path, source: Source, size: int) -> None:
        self.labels: Array = np.load(folder / self.LABELS)
        self._path, self._shape = folder / self.FRAMES, (len(source.space.views), size, size, 3)

    @classmethod
    def are_in(cls, folder: Path, source: Source, size: int) -> bool:
        """Whole. Damaged ones are prepared again from the data, which gives the same samples."""
        try:
            count = len(np.load(folder / cls.LABELS))
            frames_bytes = (folder / cls.FRAMES).stat().st_size
        except Exception:  # the library raises several kinds
            return False
        return count == source.count and frames_bytes == count * source.frame_bytes(size)

    @classmethod
    def write(cls, folder: Path, source: Source, size: int) -> None:
        labels = np.empty(source.count, LABEL)
        (folder / cls.LABELS).unlink(missing_ok=True)
        with (folder / cls.FRAMES).open("wb") as file:
            made = track(source.make(size), "Preparing", source.count, console=Console(stderr=True))
            for row, (pixels, label) in zip(range(source.count), made, strict=True):
                file.write(pixels.tobytes())
                labels[row] = label
        np.save(unfinished := folder / "unfinished.npy", labels)
        sync(folder / cls.FRAMES)
        publish(unfinished, folder / cls.LABELS)

    def pixels(self, rows: Array) -> Array:
        """(rows, views, size, size, 3), not yet cropped. Read, since mapped pages would count against our memory."""
        size = math.prod(self._shape)
        with self._path.open("rb") as file:
            data = bytearray().join(os.pread(file.fileno(), size, row * size) for row in rows.tolist())
        return np.frombuffer(data, np.uint8).reshape(len(rows), *self._shape)


def statistics(labels: Array, space: ActionSpace, least_span: float) -> dict[str, Any]:
    """One entry of dataset_statistics.json. `least_span` is in metres, radians and seconds.

    OFT trains a constant value as 0 but runs it as -1. With a span around it, it is 0 in both.
    """

    def describe(values: Array, least: Array | float) -> dict[str, list[Any]]:
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        margin = np.maximum(least - (high - low), 0) / 2
        summary = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0), "max": values.max(0)}
        return {name: row.tolist() for name, row in (summary | {"q01": low - margin, "q99": high + margin}).items()}

    units = np.array([space.linear_m_s_per_unit] * 3 + [space.angular_rad_s_per_unit] * 3 + [1])
    return {
        "action": describe(labels["actions"][:, 0].astype(float), least_span / units) | {"mask": [True] * 6 + [False]},
        "proprio": describe(labels["proprio"], least_span),
        "num_transitions": len(labels),
    }
