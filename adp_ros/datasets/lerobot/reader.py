"""Read a LeRobot data set, without the lerobot package."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.control.data_layout import DataLayout
from adp_ros.control.poses import Array
from adp_ros.datasets import fit, meaning
from adp_ros.datasets.demo import Demo, Loaders
from adp_ros.datasets.episodes import Misread
from adp_ros.datasets.grid import Grid
from adp_ros.datasets.lerobot import features
from adp_ros.datasets.lerobot.index import INFO, Entry, open_index, read_info
from adp_ros.datasets.lerobot.media import Camera, reading, side_by_side, stored_images, video_bytes, video_frames
from adp_ros.datasets.meaning import Rows
from adp_ros.datasets.proposal import Proposal, propose
from adp_ros.errors import AdpError

# What our export adds.
SPACE = f"meta/{FILE}"
RECORDED = "recorded_s"  # a column with each frame's real time
SOURCE = "adp_name"  # an episode's name before the export
CORRECTION = "adp_correction"

SAMPLED_EPISODES = 20  # whose numbers are held against the action space


class StoredEpisode(NamedTuple):
    path: Path
    file_rows: Array  # which rows of that file are its own
    file_share: float
    columns: dict[str, Array]


class LeRobotReader:
    def __init__(self, folder: Path, space: ActionSpace | None) -> None:
        """`space` serves only if the data set has none of its own."""
        if not (folder / INFO).is_file():
            raise AdpError(f"'{folder}' has no {INFO}, so its export or download did not finish. Make it again.")
        self._folder = folder
        self._table = lru_cache(maxsize=1)(self._read_table)  # Neighbouring episodes share a file.
        has_own_space = (folder / SPACE).is_file()
        self.space = ActionSpace.read(folder / SPACE) if has_own_space else space
        layout = self.space.data if self.space else DataLayout()
        info = read_info(folder / INFO, folder)
        with reading(folder / INFO):
            self._features = dict(info["features"])
            self._fps = float(info["fps"])
            self._action_keys = features.choose_columns(self._features, layout.action_columns, features.USUAL_ACTIONS)
            self._state_keys = features.choose_columns(self._features, layout.state_columns, features.USUAL_STATES)
            self._action_values = features.count_values(self._features, self._action_keys)
            self._state_values = features.count_values(self._features, self._state_keys)
            self._cameras = features.colour_cameras(self._features)
            if self.space:
                self._cameras = features.choose_cameras(self._features, self.space)
        if not self._action_keys or not 0 < self._fps < math.inf:
            raise AdpError(
                f"'{folder}' has no frame rate, or no column `action` among: {', '.join(self._features)}. "
                "If its actions have another name, give it as action_columns under `data:` in the action space."
            )
        self._index = open_index(folder, info)
        self._is_our_export = has_own_space and RECORDED in self._features
        if self.space and not self._is_our_export:
            self._check_against(self.space)

    def loaders(self) -> Loaders:
        entries = self._index.entries
        names = [str(entry.get(SOURCE) or "") for entry in entries]
        if not all(names) or len(set(names)) < len(names):  # as after LeRobot merged two exports
            with reading(self._folder / "meta"):
                names = [f"episode_{entry['episode_index']:06d}" for entry in entries]
        return {name: partial(self._demo, name, entry) for name, entry in zip(names, entries, strict=True)}

    def proposal(self) -> Proposal | None:
        has_joints = any(features.are_joints(self._features, keys) for keys in (self._action_keys, self._state_keys))
        if has_joints or not self._sample:
            return None
        scenes = features.fitting_cameras(self._features, "scene")
        wrists = features.fitting_cameras(self._features, "wrist")
        cameras = [*scenes[:1], *wrists[:1]]
        found = propose(self._sample, features.value_names(self._features, self._state_keys), cameras)
        others = [key for key in features.colour_cameras(self._features) if key not in cameras]
        if found and others:
            found = replace(found, doubts=[f"these cameras are left out: {', '.join(others)}.", *found.doubts])
        return found

    def advice(self) -> str:
        """For a user whose action space is missing or wrong."""
        found = self.proposal()
        if found is None:
            return "We found no action space that its numbers fit. docs/importing.md says how to write one."
        return f"{found.summary} `adp dataset describe` writes that action space, for you to check."

    def _check_against(self, space: ActionSpace) -> None:
        if space.data.actions != "measured" and features.are_joints(self._features, self._action_keys):
            raise AdpError(
                "The data set's actions are joint angles, which cannot be used. If its state has the tool's pose, "
                "write `actions: measured` under `data:` in the action space."
            )
        try:
            meaning.check_sizes(self._action_values, self._state_values, space)
            if self._sample and (why := fit.objection(self._sample, self._with_found_pose(space))):
                raise AdpError(f"The action space does not fit '{self._folder}'. {why}")
        except AdpError as error:
            raise Misread(f"{error} {self.advice()}") from error

    def _with_found_pose(self, space: ActionSpace) -> ActionSpace:
        """A state that the policy does not read still shows what the actions mean, if it is plainly a pose."""
        if meaning.state_rotation(space) or not (proposal := self.proposal()):
            return space
        found = {"state_rotation": meaning.state_rotation(proposal.space)}
        units = proposal.space.data.model_dump(include={"metres_per_unit", "radians_per_unit"})
        # Steps and targets share the state's units, so for them the user's own must stay.
        layout = space.data.model_copy(update=found | units if space.data.actions == "twist" else found)
        return space.model_copy(update={"data": layout})

    @cached_property
    def _sample(self) -> list[Rows]:
        """Episodes from all over the data set."""
        entries = self._index.entries
        stride = max(math.ceil(len(entries) / SAMPLED_EPISODES), 1)
        found = []
        for entry in entries[::stride]:
            with suppress(AdpError):  # Damage is reported when the episode's own turn comes.
                found.append(self._rows(self._stored(entry).columns))
        return found

    def _read_table(self, path: Path) -> dict[str, Array]:
        """Each column as an array with one row for each step."""
        optional_keys = [RECORDED] if RECORDED in self._features else []
        keys = {*self._action_keys, *self._state_keys, "episode_index", "task_index", "timestamp", *optional_keys}
        table = pq.read_table(path, columns=list(keys))
        arrays = {}
        for key in keys:
            column = table[key].combine_chunks()
            if pa.types.is_nested(column.type):
                column = column.flatten()
            arrays[key] = column.to_numpy(zero_copy_only=False).reshape(len(table), -1)
        return arrays

    def _stored(self, entry: Entry) -> StoredEpisode:
        with reading(self._folder / "meta"):
            path = self._index.data_path(entry)
        with reading(path):
            table = self._table(path)
            rows = self._index.own_rows(entry, table["episode_index"])
            columns = {key: column[rows].astype(float) for key, column in table.items()}
            are_numbers = all(np.isfinite(column).all() for column in columns.values())
            if len(rows) == 0 or len(rows) != entry["length"] or not are_numbers:
                raise ValueError("some rows are missing, or not numbers")
            for key in self._action_keys + self._state_keys:
                if columns[key].shape[1] != features.count_values(self._features, [key]):
                    raise ValueError(f"{key} has not the shape that {INFO} gives it")
        return StoredEpisode(path, rows, len(rows) / len(table["timestamp"]), columns)

    def _rows(self, columns: dict[str, Array]) -> Rows:
        times_s = columns.get(RECORDED, columns["timestamp"])[:, 0]
        actions = np.hstack([columns[key] for key in self._action_keys])
        state = np.hstack([np.zeros((len(actions), 0)), *(columns[key] for key in self._state_keys)])
        if self.space is None or self.space.made_for != "libero":
            return Rows(actions, state, times_s, self._fps)
        # A row of LIBERO is one step of its simulator, although LeRobot's copies say 10 a second.
        return Rows(actions, state, np.arange(len(actions)) / self.space.rate_hz, self.space.rate_hz)

    def _demo(self, name: str, entry: Entry) -> Demo:
        stored = self._stored(entry)
        rows = self._rows(stored.columns)
        cameras: list[Camera] = []
        with reading(self._folder / "meta"):
            instruction = self._instruction(entry, stored.columns["task_index"])
            size_bytes = stored.path.stat().st_size * stored.file_share
            for key in self._cameras:
                if self._features[key]["dtype"] == "image":
                    cameras.append(partial(stored_images, stored.path, key, stored.file_rows))
                    continue
                video, start_s = self._index.video(entry, key)
                video_times_s = start_s + stored.columns["timestamp"][:, 0]
                cameras.append(partial(video_frames, video, video_times_s, 1 / self._fps))
                size_bytes += video_bytes(video, len(rows.actions))
        grid, seen_rows = self._grid(name, rows)
        return Demo(
            name=name,
            instruction=instruction,
            space=self.space.without_layout() if self.space else None,
            grid=grid,
            duration_s=len(rows.actions) / rows.rate_hz,
            size_bytes=round(size_bytes),
            frame_indices=seen_rows,
            read_frames=partial(side_by_side, cameras),
            correction=bool(entry.get(CORRECTION)),
        )

    def _instruction(self, entry: Entry, task_indices: Array) -> str:
        indices = np.unique(task_indices)
        if len(indices) > 1:
            raise AdpError("Its task changes on the way, and an episode has one instruction. Split it.")
        listed = entry.get("tasks") or [""]
        return str(self._index.tasks.get(indices[0], listed[0]) or "")

    def _grid(self, name: str, rows: Rows) -> tuple[Grid, Array]:
        if self.space is None or self._is_our_export:  # Our export has no idle steps left.
            every_row = np.ones(len(rows.actions), bool)
            return Grid(rows.times_s, rows.state, rows.actions, every_row, every_row), np.arange(len(rows.actions))
        if self._has_simulator_gripper:
            open_shares = (1 - rows.actions[:, 6]) / 2
            gripper = self.space.gripper_closed + open_shares * (self.space.gripper_open - self.space.gripper_closed)
            rows = replace(rows, actions=np.column_stack([rows.actions[:, :6], gripper]))
        return meaning.interpret(name, rows, self.space)

    @cached_property
    def _has_simulator_gripper(self) -> bool:
        """LIBERO's own is -1 to open and 1 to close. Some copies keep that, and some have OFT's 1 and 0."""
        if self.space is None or self.space.made_for != "libero":
            return False
        return any(rows.actions[:, 6].min() < -0.5 for rows in self._sample)
