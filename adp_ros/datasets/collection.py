"""Collecting demonstrations: which episode is open, and what the operator's buttons do to it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from adp_ros.bags.reader import Message
from adp_ros.datasets import episodes
from adp_ros.datasets.faults import describe_gaps
from adp_ros.datasets.gap_watch import GapWatch
from adp_ros.datasets.labels import LabelReader, count_by_task
from adp_ros.errors import AdpError, cure
from adp_ros.ros import topics

MAX_EPISODE_S = 600.0  # a recording that was forgotten must not fill the disk
UNFINISHED = "unfinished"  # the outcome of an episode that was open when its run ended
OTHER_CONTENT = ("meta/info.json", "config.json", "metadata.yaml")


class DiskError(AdpError):
    """Unlike a refusal, this ends the run."""


class Census(NamedTuple):
    """What the data set's folder holds, whoever has changed it."""

    total: int
    tasks: dict[str, dict[str, int]]  # each instruction's successes and failures
    last_instruction: str
    saved: int  # this and the next two are of this run
    successes: int
    failures: int


class Collection:
    """`idle`, then `armed` until a control is held, `recording` while the operator has the arm, and then `ended`."""

    def __init__(self, dataset: Path, namespace: str) -> None:
        self.phase = "idle"
        self.length_s = 0.0
        self.instruction = ""  # of the next episode
        self.open_instruction = ""  # of the open one, as it was when the recording began
        self._dataset = dataset
        self._namespace = namespace
        self._writer: episodes.EpisodeWriter | None = None
        self._began_s = 0.0
        self._frames = 0
        self._gaps = GapWatch()
        self._labels = LabelReader()
        self._own_inodes: set[int] = set()  # of this run's episodes, since a name may come to mean another
        self._just_saved: Path | None = None  # until another episode is begun or discarded
        if dataset.is_file() or any((dataset / name).exists() for name in OTHER_CONTENT):
            raise AdpError(f"{dataset} is a file, a bag, a checkpoint or a LeRobot data set. Choose another dataset:=.")
        with self._writing():  # A folder that cannot be written fails now, and not after a demonstration.
            episodes.EpisodeWriter(dataset, namespace).discard()

    def census(self) -> Census:
        labels = {path: self._labels.read(path) for path in episodes.saved(self._dataset)}
        own_outcomes = [label.outcome for path, label in labels.items() if self._is_own(path)]
        instructions = [label.instruction for label in labels.values() if label.instruction]
        return Census(
            total=len(labels),
            tasks=count_by_task(labels.values()),
            last_instruction=instructions[-1] if instructions else "",
            saved=len(own_outcomes),
            successes=own_outcomes.count("success"),
            failures=own_outcomes.count("failure"),
        )

    def gaps(self) -> str:
        """Those of the open episode, or of the one just saved, in words."""
        gaps = self._gaps.gaps()
        return describe_gaps(gaps) if gaps else ""

    def set_instruction(self, instruction: str) -> None:
        """What follows a change belongs to the new task, so an episode ends there, and keeps its own words."""
        if self.phase == "recording" and instruction != self.open_instruction:
            self.phase = "ended"
        self.instruction = instruction

    def record(self) -> str:
        if self._writer:
            raise AdpError("An episode is open. Save or discard it first.")
        self.phase = "armed"
        self.length_s = 0.0
        self._gaps = GapWatch()
        return "Recording begins when you move the arm."

    def follow(self, operated: bool, held: bool, now_s: float) -> None:
        """Motion that is not the operator's, such as the way home, must not become a label."""
        if self.phase == "armed" and operated and held:
            with self._writing():
                self._writer = episodes.EpisodeWriter(self._dataset, self._namespace)
            self.phase = "recording"
            self.open_instruction = self.instruction
            self._began_s = now_s
            self._frames = 0
            self._just_saved = None
        elif self.phase == "recording":
            self.length_s = now_s - self._began_s
            if not operated or self.length_s >= MAX_EPISODE_S:
                self.phase = "ended"

    def store(self, topic: str, kind: str, time_ns: int, cdr: bytes) -> None:
        if self._writer and self.phase == "recording":
            if kind == topics.JPEG_KIND:
                self._frames += 1
            self._gaps.add(Message(topic, kind, time_ns, cdr))
            with self._writing():
                self._writer.write(topic, kind, time_ns, cdr)

    @property
    def has_recording(self) -> bool:
        return self._writer is not None and self._frames > 0

    def save(self, about: dict[str, Any]) -> str:
        if self.phase == "idle" and self._just_saved and self._is_own(self._just_saved):  # as after a double click
            return self._describe_saved(self._just_saved)
        if self._writer is None or self._frames == 0:
            raise AdpError("Nothing has been recorded. Press record, then move the arm.")
        with self._writing():
            episode = self._writer.save({"instruction": self.open_instruction} | about)
            self._own_inodes.add(episode.stat().st_ino)
        self._just_saved = episode
        self.close()
        return self._describe_saved(episode)

    def discard(self) -> str:
        if self.phase == "idle" and self._just_saved:
            raise AdpError("No episode is open. Redo takes back the one just saved.")
        self._just_saved = None
        self._gaps = GapWatch()
        self.close()
        return "Discarded."

    def redo(self) -> str:
        """It takes back only the last attempt. If that is gone already, no earlier episode goes in its place."""
        episode = self._just_saved
        self._just_saved = None
        if self.phase != "idle":
            return f"{self.discard()} {self.record()}"
        if episode is None or not self._is_own(episode):
            return f"No episode was withdrawn. {self.record()}"
        with self._writing():
            withdrawn = episodes.withdraw(episode)
        return f"Moved {episode.name} to {withdrawn.parent}. {self.record()}"

    def _is_own(self, episode: Path) -> bool:
        with suppress(OSError):  # It may have been moved away.
            return episode.stat().st_ino in self._own_inodes
        return False

    def _describe_saved(self, episode: Path) -> str:
        outcome = self._labels.read(episode).outcome
        kind = outcome if outcome == UNFINISHED else f"a {outcome}"
        saved = f"Saved {episode.name} as {kind}."
        if gaps := self.gaps():
            return f"{saved} It has {gaps}, and training skips that part. Redo records it again."
        return saved

    def close(self) -> None:
        if self._writer:
            self._writer.discard()
        self._writer = None
        self.phase = "idle"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.close()
            raise DiskError(
                f"Cannot write to {self._dataset} ({error.strerror}). Its saved episodes are whole. "
                f"{cure(error)} or choose another dataset:=, and run the same command again."
            ) from error
