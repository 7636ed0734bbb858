"""What a review needs of one episode, and a store that saves reading the episode again."""

import functools
import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets import faults, sheet
from adp_ros.datasets.demo import Demo
from adp_ros.datasets.grid import Gap
from adp_ros.datasets.labels import UNREADABLE, Label
from adp_ros.errors import AdpError

CACHE_FILE = ".review_cache"  # in the data set
COLUMNS = "key PRIMARY KEY, code, summary, actions, strip"


class EpisodeSummary(BaseModel):
    instruction: str = ""
    outcome: str = UNREADABLE
    correction: bool = False
    space: ActionSpace | None = None
    duration_s: float = 0.0
    size_bytes: int = 0
    all_steps: int = 0
    busy_steps: int = 0
    usable_steps: int = 0  # those that training would get, if the episode succeeded
    uses_gripper: bool = False
    gaps: list[Gap] = []
    faults: list[str] = []  # judged by itself

    @property
    def label(self) -> Label:
        return Label(self.instruction, self.outcome, self.duration_s)

    @property
    def is_readable(self) -> bool:
        return self.outcome != UNREADABLE

    @property
    def is_trained_on(self) -> bool:
        return self.outcome == "success" and bool(self.instruction.strip()) and self.usable_steps > 0


class EpisodeReview(NamedTuple):
    summary: EpisodeSummary
    actions: Array  # of its usable steps
    strip: bytes | None  # its part of the contact sheet


def review_episode(load: Callable[[], Demo]) -> EpisodeReview:
    try:
        demo = load()
        camera_faults = faults.of_cameras(demo)
        strip = _strip(demo)
    except AdpError as error:
        return EpisodeReview(EpisodeSummary(faults=[f"unreadable: {error}"]), np.zeros(0), None)
    grid = demo.grid
    usable_steps = np.concatenate([np.zeros(0, int), *demo.pieces()])
    summary = EpisodeSummary(
        instruction=demo.instruction,
        outcome=demo.outcome,
        correction=demo.correction,
        space=demo.space,
        duration_s=demo.duration_s,
        size_bytes=round(demo.size_bytes),
        all_steps=len(grid.busy),
        busy_steps=int(grid.busy.sum()),
        usable_steps=len(usable_steps),
        uses_gripper=bool(np.ptp(grid.actions[:, -1])),
        gaps=list(grid.gaps),
        faults=faults.of_numbers(demo) + camera_faults,
    )
    return EpisodeReview(summary, grid.actions[usable_steps].astype(float), strip)


def _strip(demo: Demo) -> bytes | None:
    """Of moments spread evenly over the steps that are not idle. A short episode shows some twice."""
    steps = np.flatnonzero(demo.grid.busy)
    if len(steps) == 0:
        steps = np.arange(len(demo.frame_indices))
    shown_steps = steps[np.linspace(0, len(steps) - 1, sheet.PER_EPISODE).round().astype(int)]
    read_steps, order = np.unique(shown_steps, return_inverse=True)
    thumbnails = []
    for images in demo.read_frames(demo.frame_indices[read_steps]):
        thumbnails.append([faults.shrink(image, sheet.THUMBNAIL_SIZE) for image in images])
    return sheet.strip([thumbnails[index] for index in order]) if thumbnails else None


class ReviewCache:
    """Reviews by a key that changes whenever their episode does. It only saves time, so its file may be lost."""

    def __init__(self, dataset: Path | None) -> None:
        """Without a folder that can be written, it lasts only as long as this process."""
        self._reviews: dict[str, EpisodeReview] = {}
        self._summaries: dict[str, EpisodeSummary] = {}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        try:
            if dataset:
                self._database = sqlite3.connect(dataset / CACHE_FILE, isolation_level=None, check_same_thread=False)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute(f"CREATE TABLE IF NOT EXISTS reviews ({COLUMNS})")
            rows = self._database.execute("SELECT key, summary FROM reviews WHERE code = ?", [_code_digest()])
            self._summaries = {key: EpisodeSummary.model_validate_json(summary) for key, summary in rows}
        except sqlite3.OperationalError:  # It is read-only, or in use.
            pass
        except sqlite3.DatabaseError:  # It is damaged, so the next review begins a new one.
            if dataset:
                with suppress(OSError):
                    (dataset / CACHE_FILE).unlink()

    def summary(self, key: str) -> EpisodeSummary | None:
        return self._summaries.get(key)

    def review(self, key: str) -> EpisodeReview | None:
        if key in self._summaries and key not in self._reviews:
            with suppress(sqlite3.Error):
                for actions, strip in self._database.execute("SELECT actions, strip FROM reviews WHERE key = ?", [key]):
                    summary = self._summaries[key]
                    columns = -1 if summary.usable_steps else 0
                    return EpisodeReview(summary, np.frombuffer(actions).reshape(summary.usable_steps, columns), strip)
        return self._reviews.get(key)

    def add(self, key: str, review: EpisodeReview) -> None:
        self._summaries[key] = review.summary
        self._reviews[key] = review
        if review.summary.is_readable:  # The cause may pass, as with a permission.
            with suppress(sqlite3.Error):
                row = (key, _code_digest(), review.summary.model_dump_json(), review.actions.tobytes(), review.strip)
                self._database.execute("INSERT OR REPLACE INTO reviews VALUES (?, ?, ?, ?, ?)", row)

    def keep_only(self, keys: set[str]) -> None:
        with suppress(sqlite3.Error):
            stored = {key for (key,) in self._database.execute("SELECT key FROM reviews")}
            self._database.executemany("DELETE FROM reviews WHERE key = ?", [[key] for key in stored - keys])

    def close(self) -> None:
        self._database.close()


@functools.cache
def _code_digest() -> str:
    """Another release may judge episodes differently."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted([*package.glob("datasets/*.py"), *package.glob("control/*.py"), *package.glob("cameras/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
