"""A data set's episodes, the withdrawn ones too, and the edits that the review page and `adp dataset` make."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from adp_ros.control.action_space import ActionSpace
from adp_ros.datasets import edits, episodes
from adp_ros.datasets.demo import Demo, read_demo
from adp_ros.datasets.edits import Edits
from adp_ros.datasets.sources import open_originals
from adp_ros.errors import AdpError, cure, unknown
from adp_ros.instruction import clean_instruction

KEY_DIGITS = 20


@dataclass(frozen=True)
class ListedEpisode:
    name: str  # for one of ours that is withdrawn, its path from the data set
    load_original: Callable[[], Demo]
    edits_path: Path
    is_withdrawn: bool
    is_edited: bool
    identity: str  # which outlasts edits and withdrawal, where a name may come to mean another episode
    key: str  # which changes with its recording or its edits

    @property
    def load(self) -> Callable[[], Demo]:
        return partial(edits.load_edited, self.load_original, self.edits_path)


class Catalogue:
    def __init__(self, folder: Path, space: ActionSpace | None = None) -> None:
        self.folder = folder
        self._originals, self.notes = open_originals(folder, space)
        self.is_ours = not self._originals or bool(episodes.saved(folder))

    def episodes(self) -> dict[str, ListedEpisode]:
        """As they are now, by name."""
        if self.is_ours:
            listed = [self._ours(path) for path in episodes.saved(self.folder) + episodes.withdrawn(self.folder)]
        else:
            listed = [self._foreign(name) for name in self._originals]
        return {episode.name: episode for episode in listed}

    def find(self, typed: list[str], among_withdrawn: bool = False) -> list[ListedEpisode]:
        """Each by its number, its name or its path."""
        candidates = [episode for episode in self.episodes().values() if episode.is_withdrawn == among_withdrawn]
        found = {}
        for text in typed:
            matches = [episode for episode in candidates if _is_called(episode, text)]
            if not matches:
                kind = "withdrawn episode" if among_withdrawn else "episode"
                raise AdpError(f"'{self.folder}' has no {kind} '{text}'. `adp dataset info` lists them.")
            if len(matches) > 1:
                raise AdpError(f"'{text}' is any of {', '.join(match.name for match in matches)}. Name one.")
            found[matches[0].name] = matches[0]
        return list(found.values())

    def relabel(self, episode: ListedEpisode, instruction: str | None, outcome: str | None) -> str:
        changes = {}
        if instruction is not None:
            changes["instruction"] = clean_instruction(instruction)
        if outcome is not None:
            if outcome not in edits.OUTCOMES:
                raise unknown("outcome", outcome, edits.OUTCOMES)
            changes["outcome"] = outcome
        if not changes:
            raise AdpError("Give a new instruction, a new outcome, or both.")
        self._change(episode, **changes)
        return f"Relabelled {episode.name}: {', '.join(changes.values())}."

    def trim(self, episode: ListedEpisode, original: Demo, start_s: float | None, end_s: float | None) -> str:
        """The times are those of the whole recording, so that no start and no end undo a trim."""
        trimmed = Edits(start_s=start_s, end_s=end_s).apply(original)
        self._change(episode, start_s=start_s, end_s=end_s)
        return f"{episode.name} now has {trimmed.duration_s:.1f} of its {original.duration_s:.1f} s."

    def withdraw(self, episode: ListedEpisode) -> str:
        if episode.is_withdrawn:
            return f"{episode.name} is withdrawn already."
        if self.is_ours:
            with self._writing():
                episodes.withdraw(self.folder / episode.name)
        else:
            self._change(episode, withdrawn=True)
        return f"Withdrew {episode.name}. It can be restored."

    def restore(self, episode: ListedEpisode) -> str:
        if not episode.is_withdrawn:
            return f"{episode.name} is not withdrawn."
        if not self.is_ours:
            self._change(episode, withdrawn=False)
            return f"Restored {episode.name}."
        with self._writing():
            return f"Restored it as {episodes.restore(self.folder / episode.name).name}."

    def _change(self, episode: ListedEpisode, **changes: Any) -> None:
        with self._writing():
            Edits.read(episode.edits_path).changed(**changes).write(episode.edits_path)

    def _ours(self, path: Path) -> ListedEpisode:
        files = {}
        inode = 0
        with suppress(OSError):  # Reading it will say what is wrong.
            inode = path.stat().st_ino
            files = {file.name: (file.stat().st_size, file.stat().st_mtime_ns) for file in os.scandir(path)}
        bags = sorted(version for name, version in files.items() if name.endswith(".mcap"))
        is_withdrawn = path.parent != self.folder
        return ListedEpisode(
            name=f"{episodes.WITHDRAWN}/{path.name}" if is_withdrawn else path.name,
            load_original=partial(read_demo, path),
            edits_path=path / edits.FILE,
            is_withdrawn=is_withdrawn,
            is_edited=edits.FILE in files,
            identity=_key(inode, bags),
            key=_key(path.name, bags, files.get(edits.FILE)),
        )

    def _foreign(self, name: str) -> ListedEpisode:
        path = edits.path_of(self.folder, name)
        changes = Edits.read(path)
        return ListedEpisode(
            name=name,
            load_original=self._originals[name],
            edits_path=path,
            is_withdrawn=changes.withdrawn,
            is_edited=changes.changed(withdrawn=False) != Edits(),
            identity=_key(name),
            key=_key(name, changes),
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AdpError(
                f"Cannot change '{self.folder}' ({error.strerror}). {cure(error)}, and try again."
            ) from error


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:KEY_DIGITS]


def _is_called(episode: ListedEpisode, typed: str) -> bool:
    own_name = Path(episode.name).name
    typed_name = Path(typed.strip()).name.lower()
    number = re.fullmatch(r"(?:episode_)?([0-9]+)", typed_name)
    if number:
        return int(number[1]) == episodes.number(own_name)
    return typed_name == own_name
