"""Where a LeRobot data set keeps each episode. Version 2 has files for each one, and version 3 joins them."""

import json
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from adp_ros.control.poses import Array
from adp_ros.datasets.lerobot.media import reading
from adp_ros.errors import AdpError

VERSION = "v3.0"  # which we write
OLDER_VERSIONS = ("v2.0", "v2.1")
INFO = "meta/info.json"
TASKS = "meta/tasks.parquet"

Entry = dict[str, Any]  # what the metadata says of one episode


def read_info(path: Path, name: object) -> dict[str, Any]:
    with reading(path):
        info = dict(json.loads(path.read_bytes()))
        version = info["codebase_version"]
    if version not in (*OLDER_VERSIONS, VERSION):
        raise AdpError(
            f"This release reads LeRobot {', '.join(OLDER_VERSIONS)} and {VERSION}, and '{name}' is {version}. "
            "For a newer one, update adp_ros."
        )
    if info.get("storage_format") == "lance":
        raise AdpError(f"'{name}' is stored in Lance. Convert it to LeRobot's Parquet and MP4 layout.")
    return info


def download(name: str) -> Path:
    from adp_ros import hub  # slow to import, and a folder does not need it

    def check(listing: hub.HubListing) -> None:
        if INFO not in listing.files:
            raise AdpError(f"'{name}' on the Hub has no {INFO}, so it is no LeRobot data set. Check the name.")
        read_info(listing.fetch(INFO), name)

    return hub.download(name, ["meta/*", "data/*", "videos/*"], repo_type="dataset", check=check)


def open_index(folder: Path, info: dict[str, Any]) -> "EpisodeIndex":
    kind = JoinedIndex if info["codebase_version"] == VERSION else SeparateIndex
    return kind(folder, info)


class EpisodeIndex(ABC):
    entries: list[Entry]
    tasks: dict[int, str | None]

    def __init__(self, folder: Path, info: dict[str, Any]) -> None:
        self._folder = folder
        self._info = info

    @abstractmethod
    def data_path(self, entry: Entry) -> Path: ...

    @abstractmethod
    def own_rows(self, entry: Entry, episode_indices: Array) -> Array:
        """Which rows of its data file are the episode's."""

    @abstractmethod
    def video(self, entry: Entry, key: str) -> tuple[Path, float]:
        """With the time in it at which the episode starts."""

    def _path(self, template: str, **fields: object) -> Path:
        path = Path(self._info[template].format(**fields))
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"its {template} leads out of its folder")
        return self._folder / path


class SeparateIndex(EpisodeIndex):
    def __init__(self, folder: Path, info: dict[str, Any]) -> None:
        super().__init__(folder, info)
        with reading(folder / "meta/tasks.jsonl"):
            self.tasks = {line["task_index"]: line["task"] for line in _json_lines(folder / "meta/tasks.jsonl")}
        with reading(folder / "meta/episodes.jsonl"):
            self.entries = sorted(_json_lines(folder / "meta/episodes.jsonl"), key=lambda line: line["episode_index"])

    def data_path(self, entry: Entry) -> Path:
        return self._path("data_path", **self._place(entry))

    def own_rows(self, entry: Entry, episode_indices: Array) -> Array:
        return np.arange(len(episode_indices))  # Tools that renumber the files often leave this column as it was.

    def video(self, entry: Entry, key: str) -> tuple[Path, float]:
        return self._path("video_path", video_key=key, **self._place(entry)), 0.0

    def _place(self, entry: Entry) -> dict[str, int]:
        index = entry["episode_index"]
        return {"episode_index": index, "episode_chunk": index // self._info["chunks_size"]}


class JoinedIndex(EpisodeIndex):
    def __init__(self, folder: Path, info: dict[str, Any]) -> None:
        super().__init__(folder, info)
        with reading(folder / TASKS):
            tasks = pq.read_table(folder / TASKS)
            sentences = tasks.drop_columns("task_index").column(0)  # pandas' index, which older releases left unnamed
            self.tasks = dict(zip(tasks["task_index"].to_pylist(), sentences.to_pylist(), strict=True))
        self.entries = []
        with reading(folder / "meta/episodes"):
            for path in sorted(folder.glob("meta/episodes/chunk-*/file-*.parquet")):
                columns = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
                self.entries += pq.read_table(path, columns=columns).to_pylist()
            if len(self.entries) < info.get("total_episodes", 0):
                raise ValueError(f"it lists {len(self.entries)} of {info['total_episodes']} episodes")

    def data_path(self, entry: Entry) -> Path:
        """LeRobot's converter has named the file before the right one, so the files themselves are asked."""
        stated = self._path("data_path", chunk_index=entry["data/chunk_index"], file_index=entry["data/file_index"])
        holders = self._holders.get(entry["episode_index"], [stated])
        return stated if stated in holders else holders[0]

    def own_rows(self, entry: Entry, episode_indices: Array) -> Array:
        return np.flatnonzero(episode_indices == entry["episode_index"])

    def video(self, entry: Entry, key: str) -> tuple[Path, float]:
        prefix = f"videos/{key}"
        place = {name: entry[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        return self._path("video_path", video_key=key, **place), entry[f"{prefix}/from_timestamp"]

    @cached_property
    def _holders(self) -> dict[int, list[Path]]:
        """The data files that have rows of each episode."""
        holders: dict[int, list[Path]] = {}
        for path in sorted(self._folder.glob("data/chunk-*/file-*.parquet")):
            try:
                with reading(path):
                    indices = pq.read_table(path, columns=["episode_index"]).column(0).unique().to_pylist()
            except AdpError:  # It is reported for the episodes that are said to be in it.
                continue
            for index in indices:
                holders.setdefault(index, []).append(path)
        return holders


def _json_lines(path: Path) -> list[Entry]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
