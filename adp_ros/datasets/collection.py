"""Collecting demonstrations: which episode is open, and what the operator's buttons do to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adp_ros.datasets import episodes
from adp_ros.errors import AdpError, cure
from adp_ros.ros import topics

MAX_EPISODE_S = 600.0  # a recording that was forgotten must not fill the disk
OTHER_CONTENT = ("meta/info.json", "config.json", "metadata.yaml")


class DiskError(AdpError):
    """Unlike a refusal, this ends the run."""


class Collection:
    """`idle`, then `armed` until a control is held, `recording` while the operator has the arm, and then `ended`."""

    def __init__(self, dataset: Path, namespace: str) -> None:
        self.phase = "idle"
        self.length_s = 0.0
        self.saved: list[Path] = []  # in this run
        self._dataset = dataset
        self._namespace = namespace
        self._writer: episodes.EpisodeWriter | None = None
        self._began_s = 0.0
        self._frames = 0
        if dataset.is_file() or any((dataset / name).exists() for name in OTHER_CONTENT):
            raise AdpError(f"{dataset} is a file, a bag, a checkpoint or a LeRobot data set. Choose another dataset:=.")
        with self._writing():  # A folder that cannot be written fails now, and not after a demonstration.
            episodes.EpisodeWriter(dataset, namespace).discard()
        self.earlier = len(episodes.saved(dataset))

    def record(self) -> str:
        if self._writer:
            raise AdpError("An episode is open. Save or discard it first.")
        self.phase = "armed"
        self.length_s = 0.0
        return "Recording begins when you move the arm."

    def follow(self, operated: bool, held: bool, now_s: float) -> None:
        """Motion that is not the operator's, such as the way home, must not become a label."""
        if self.phase == "armed" and operated and held:
            with self._writing():
                self._writer = episodes.EpisodeWriter(self._dataset, self._namespace)
            self.phase = "recording"
            self._began_s = now_s
            self._frames = 0
        elif self.phase == "recording":
            self.length_s = now_s - self._began_s
            if not operated or self.length_s >= MAX_EPISODE_S:
                self.phase = "ended"

    def store(self, topic: str, kind: str, time_ns: int, cdr: bytes) -> None:
        if self._writer and self.phase == "recording":
            if kind == topics.JPEG_KIND:
                self._frames += 1
            with self._writing():
                self._writer.write(topic, kind, time_ns, cdr)

    def save(self, about: dict[str, Any]) -> str:
        if self._writer is None or self._frames == 0:
            raise AdpError("Nothing has been recorded. Press record, then move the arm.")
        with self._writing():
            self.saved.append(self._writer.save(about))
        self.close()
        return f"Saved {self.saved[-1].name} as a {about['outcome']}."

    def discard(self) -> str:
        if self.phase == "idle":
            raise AdpError("No episode is open. Redo takes back the last saved one.")
        self.close()
        return "Discarded."

    def redo(self) -> str:
        if self._writer or self.phase == "armed":  # Pressing it twice must not take back a second episode.
            done = self.discard()
        elif self.saved:
            episode = self.saved.pop()
            with self._writing():
                withdrawn = episodes.withdraw(episode)
            done = f"Moved {episode.name} to {withdrawn.parent}."
        else:
            raise AdpError("This run has no episode to redo.")
        return f"{done} {self.record()}"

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
