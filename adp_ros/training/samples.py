"""Training samples. The labels are in memory; the frames wait on disk, resized to the model's size."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from adp_ros.cameras.reference import ReferenceView
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.datasets.steps import Steps
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.files import sync
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.training.folder import publish

FRAMES_FILE = "frames.bin"
LABELS_FILE = "labels.npy"
PROPRIO_VALUES = 8
LABEL = np.dtype(
    [
        ("proprio", np.float64, PROPRIO_VALUES),
        ("actions", np.float32, (CHUNK_STEPS, ACTION_VALUES)),  # NaN past the episode's end
        ("task", np.int32),
        ("held_out", np.bool_),
    ]
)


@dataclass(frozen=True)
class SampleSource:
    """Samples that are yet to be made."""

    stats_key: str  # their name in dataset_statistics.json
    identity: str  # changes if any sample does
    count: int
    space: ActionSpace
    tasks: list[list[str]]  # the wordings of each
    make: Callable[[int], Iterator[tuple[Array, Any]]]  # from an image size to (views, size, size, 3) and a label
    reference_view: Callable[[], ReferenceView | None]
    label_type: np.dtype[Any] = LABEL  # a recipe may add fields for its own losses
    episodes: Sequence[Steps] = ()  # whose steps the samples are, in order
    inherited: TrainedOn | None = None  # what the starting weights have seen

    def frame_bytes(self, size: int) -> int:
        return len(self.space.views) * size * size * 3

    def correction_rows(self) -> Array:
        """For each sample, whether a person had taken over from a policy."""
        if not self.episodes:
            return np.zeros(self.count, bool)
        lengths = [len(episode.actions) for episode in self.episodes]
        return np.repeat([episode.correction for episode in self.episodes], lengths)

    def trained_on(self, held_out_rows: Array) -> TrainedOn:
        """The stored labels say what is held out, since a resumed run keeps the split that it began with."""
        trained: dict[str, str] = {}
        held_out: dict[str, str] = {}
        first_row = 0
        for episode in self.episodes:
            side = held_out if held_out_rows[first_row] else trained
            side[episode.identity] = episode.name
            first_row += len(episode.actions)
        tasks = [wordings[0] for wordings in self.tasks]
        paraphrases = sorted(set(chain.from_iterable(self.tasks)) - set(tasks))
        if self.episodes:  # A task's only episode may be held out.
            taught = {episode.instruction for episode in self.episodes if episode.identity in trained}
            tasks = [task for task in tasks if task in taught]
        record = TrainedOn(tasks=tasks, paraphrases=paraphrases, trained=trained, held_out=held_out)
        return record.after(self.inherited) if self.inherited else record


class Samples:
    """The samples in a run's folder. Labels are read by field name, so a stored file may hold further fields."""

    def __init__(self, folder: Path, source: SampleSource, size: int) -> None:
        self.labels: Array = np.load(folder / LABELS_FILE)
        self._path = folder / FRAMES_FILE
        self._shape = (len(source.space.views), size, size, 3)

    @staticmethod
    def are_whole(folder: Path, source: SampleSource, size: int) -> bool:
        """Damaged ones are prepared again from the data, which gives the same samples."""
        try:
            count = len(np.load(folder / LABELS_FILE))
            frames_bytes = (folder / FRAMES_FILE).stat().st_size
        except Exception:  # the library raises several kinds
            return False
        return count == source.count and frames_bytes == count * source.frame_bytes(size)

    @staticmethod
    def write(folder: Path, source: SampleSource, size: int) -> None:
        labels = np.empty(source.count, source.label_type)
        (folder / LABELS_FILE).unlink(missing_ok=True)
        with (folder / FRAMES_FILE).open("wb") as file:
            made = track(source.make(size), "Preparing", source.count, console=Console(stderr=True))
            for row, (pixels, label) in zip(range(source.count), made, strict=True):
                file.write(pixels.tobytes())
                labels[row] = label
        unfinished = folder / "unfinished.npy"
        np.save(unfinished, labels)
        sync(folder / FRAMES_FILE)
        publish(unfinished, folder / LABELS_FILE)

    def pixels(self, rows: Array) -> Array:
        """(rows, views, size, size, 3), not yet cropped. Read, since mapped pages would count against our memory."""
        row_bytes = math.prod(self._shape)
        with self._path.open("rb") as file:
            data = bytearray().join(os.pread(file.fileno(), row_bytes, row * row_bytes) for row in rows.tolist())
        return np.frombuffer(data, np.uint8).reshape(len(rows), *self._shape)


def statistics(labels: Array, space: ActionSpace, min_span: float) -> dict[str, Any]:
    """One entry of dataset_statistics.json. `min_span` is in metres, radians and seconds.

    OFT trains a constant value as 0 but runs it as -1. With a span around it, it is 0 in both.
    """
    units = np.array([space.linear_m_s_per_unit] * 3 + [space.angular_rad_s_per_unit] * 3 + [1])
    first_actions = labels["actions"][:, 0].astype(float)
    is_normalised = [True] * 6 + [False]  # the gripper passes unchanged
    return {
        "action": _summarise(first_actions, min_span / units) | {"mask": is_normalised},
        "proprio": _summarise(labels["proprio"], min_span),
        "num_transitions": len(labels),
    }


def _summarise(values: Array, min_span: Array | float) -> dict[str, list[Any]]:
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    margin = np.maximum(min_span - (high - low), 0) / 2
    return {
        "mean": values.mean(axis=0).tolist(),
        "std": values.std(axis=0).tolist(),
        "min": values.min(axis=0).tolist(),
        "max": values.max(axis=0).tolist(),
        "q01": (low - margin).tolist(),
        "q99": (high + margin).tolist(),
    }
