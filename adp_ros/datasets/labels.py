"""What each of a data set's episodes is stored under. This reads no frame and no motion, so it is quick."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from adp_ros.datasets import edits, episodes
from adp_ros.datasets.indexed_bag import IndexedBag
from adp_ros.errors import AdpError

UNREADABLE = "unreadable"  # as an outcome


class Label(NamedTuple):
    instruction: str
    outcome: str
    duration_s: float  # before any trim


class LabelReader:
    """Reads an episode again only if its folder has changed."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[tuple[int, int], Label]] = {}

    def has_read(self, episode: Path) -> bool:
        return episode in self._known

    def read(self, episode: Path) -> Label:
        try:
            status = episode.stat()
        except OSError:  # It was moved away just now.
            return Label("", UNREADABLE, 0.0)
        version = (status.st_ino, status.st_mtime_ns)
        if episode not in self._known or self._known[episode][0] != version:
            self._known[episode] = (version, _read_label(episode))
        return self._known[episode][1]


def count_by_task(labels: Iterable[Label]) -> dict[str, dict[str, int]]:
    """Each instruction's successes and failures. An unfinished episode is neither."""
    counts: dict[str, dict[str, int]] = {}
    for label in labels:
        if label.outcome == UNREADABLE:
            continue
        task = counts.setdefault(label.instruction, {"successes": 0, "failures": 0})
        task["successes"] += label.outcome == "success"
        task["failures"] += label.outcome == "failure"
    return counts


def _read_label(episode: Path) -> Label:
    try:
        bag = IndexedBag(episode)
        about = episodes.about(episode, bag)
        changes = edits.Edits.read(episode / edits.FILE)
    except AdpError:  # `adp dataset info` says why
        return Label("", UNREADABLE, 0.0)
    instruction = changes.instruction or about.get("instruction") or ""
    return Label(str(instruction), str(changes.outcome or about.get("outcome")), bag.duration_s)
