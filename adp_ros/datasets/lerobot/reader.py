"""Read a LeRobot v3 data set, without the lerobot package."""

import json
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.control.limits import WRONG_UNITS
from adp_ros.control.poses import TOP_SPEEDS, Array, lengths
from adp_ros.datasets.demo import Demo, Loaders
from adp_ros.datasets.episodes import Misread
from adp_ros.datasets.grid import COMMAND_REST, Grid, gather, gripping
from adp_ros.datasets.lerobot.media import Camera, reading, side_by_side, stored_images, video_bytes, video_frames
from adp_ros.errors import AdpError

VERSION = "v3.0"
INFO, TASKS, SPACE = "meta/info.json", "meta/tasks.parquet", f"meta/{FILE}"
ACTION, STATE, IMAGES = "action", "observation.state", "observation.images."
RECORDED, SOURCE = "recorded_s", "adp_name"  # ours: a frame's real time, and an episode's name before the export
GRIPPER_SLACK = 0.05  # of its stroke


class LeRobot:
    def __init__(self, folder: Path, space: ActionSpace | None) -> None:
        """`space` serves only if the data set has none of its own."""
        if not (folder / INFO).is_file():
            raise AdpError(f"'{folder}' has no {INFO}, so its export or download did not finish. Make it again.")
        self._folder, self._ours = folder, (folder / SPACE).is_file()
        self._space = ActionSpace.read(folder / SPACE) if self._ours else space
        self._table = lru_cache(maxsize=1)(self._read_table)  # neighbouring episodes share a file
        with reading(folder / INFO):
            self._info = json.loads((folder / INFO).read_bytes())
            self._features, self._fps = dict(self._info["features"]), float(self._info["fps"])
            self._check_info()
            self._cameras = self._choose_cameras()
        with reading(folder / TASKS):
            tasks = pq.read_table(folder / TASKS)
            sentences = tasks.drop_columns("task_index").column(0)  # pandas' index, which older releases left unnamed
            self._tasks = dict(zip(tasks["task_index"].to_pylist(), sentences.to_pylist(), strict=True))

    def loaders(self) -> Loaders:
        rows, folder = [], self._folder / "meta" / "episodes"
        with reading(folder):
            for path in sorted(folder.glob("chunk-*/file-*.parquet")):
                columns = [name for name in pq.read_schema(path).names if not name.startswith("stats/")]
                rows += pq.read_table(path, columns=columns).to_pylist()
            if len(rows) != self._info.get("total_episodes", len(rows)):
                raise ValueError(f"it lists {len(rows)} of {self._info['total_episodes']} episodes")
            names = [row.get(SOURCE) for row in rows]
            if not all(names) or len(set(names)) < len(names):  # as after LeRobot merged two exports
                names = [f"episode_{row['episode_index']:06d}" for row in rows]
        return {name: partial(self._demo, name, row) for name, row in zip(names, rows, strict=True)}

    def _check_info(self) -> None:
        version, space = self._info["codebase_version"], self._space
        if version != VERSION:
            raise AdpError(
                f"This release reads LeRobot {VERSION}, and '{self._folder}' is {version}. "
                "Convert an older one with LeRobot's own script. For a newer one, update adp_ros."
            )
        if self._info.get("storage_format") == "lance":
            raise AdpError(f"'{self._folder}' is stored in Lance. Convert it to LeRobot's Parquet and MP4 layout.")
        if ACTION not in self._features or not self._fps > 0:
            raise AdpError(f"'{self._folder}' has no `{ACTION}` feature or no frame rate, so it shows no task.")
        if space is None:
            return
        if self._fps != space.rate_hz:
            raise AdpError(
                f"The data set has {self._fps:g} frames a second, and the action space {space.rate_hz:g}. "
                f"Give an action space with `rate_hz: {self._fps:g}` and the units of one such step."
            )
        sizes = {ACTION: (7, "It must be a tool twist and a gripper; joint angles cannot be used.")}
        if space.proprio != "none":
            sizes[STATE] = 8, "To train without it, give an action space with `proprio: none`."
        for key, (size, cure) in sizes.items():
            if (shape := self._features.get(key, {}).get("shape", [])) != [size]:
                raise AdpError(f"The data set's `{key}` has the shape {shape}, and we need [{size}]. {cure}")

    def _choose_cameras(self) -> list[str]:
        """One per view: that of its name, else the only one that fits. As in OFT, a wrist camera is named so."""
        keys = [key for key, feature in self._features.items() if feature["dtype"] in ("video", "image")]
        if self._space is None:
            return keys
        chosen = []
        for view in self._space.views:
            fitting = [key for key in keys if ("wrist" in key.lower()) == (view == "wrist")]
            fitting = [IMAGES + view] if IMAGES + view in keys else fitting
            if len(fitting) != 1:
                raise AdpError(
                    f"Cannot tell which camera is the {view} view, among: {', '.join(keys) or 'none'}. "
                    f"Rename its feature to {IMAGES}{view}, or give an action space with other views."
                )
            chosen += fitting
        return chosen

    def _read_table(self, path: Path) -> dict[str, Array]:
        wanted = [ACTION, "episode_index", "task_index", "timestamp", *({STATE, RECORDED} & self._features.keys())]
        table = pq.read_table(path, columns=wanted).combine_chunks()
        flat = {
            key: table[key].chunk(0).flatten()
            if key in (ACTION, STATE) and self._features[key]["shape"] != [1]
            else table[key]
            for key in wanted
        }
        return {key: column.to_numpy().reshape(len(table), -1) for key, column in flat.items()}

    def _path(self, template: str, row: dict[str, Any], prefix: str, key: str = "") -> Path:
        numbers = {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        return self._folder / str(self._info[template].format(video_key=key, **numbers))

    def _demo(self, name: str, row: dict[str, Any]) -> Demo:
        with reading(self._folder / "meta"):
            path = self._path("data_path", row, "data")
        with reading(path):
            table = self._table(path)
            rows = np.flatnonzero(table["episode_index"] == row["episode_index"])
            own = {key: column[rows].astype(float) for key, column in table.items()}
            if len(rows) != row["length"] or not all(np.isfinite(column).all() for column in own.values()):
                raise ValueError("some rows are missing, or not numbers")
            times_s, (task, *others) = own["timestamp"][:, 0], set(own["task_index"].flat)
            if others:
                raise AdpError("Its task changes on the way, and an episode has one instruction. Split it.")
            instruction, size_bytes = str(self._tasks[task]), path.stat().st_size * len(rows) / len(table[ACTION])
            cameras: list[Camera] = []
            for key in self._cameras:
                if self._features[key]["dtype"] == "image":
                    cameras.append(partial(stored_images, path, key, rows))
                else:
                    video, start_s = (
                        self._path("video_path", row, f"videos/{key}", key),
                        row[f"videos/{key}/from_timestamp"],
                    )
                    cameras.append(partial(video_frames, video, start_s + times_s, 1 / self._fps))
                    size_bytes += video_bytes(video, len(rows))
        every, state = np.ones(len(rows), bool), own.get(STATE)
        if state is None or (self._space and state.shape[1] != 8):
            state = np.zeros((len(rows), 8))
        grid = Grid(own.get(RECORDED, own["timestamp"])[:, 0], state, own[ACTION], every, every)
        if self._space and not self._ours:  # ours has no idle steps left
            grid = _explain(name, grid, self._space)
        sizes = len(rows) / self._fps, round(size_bytes)
        return Demo(name, instruction, self._space, grid, *sizes, np.arange(len(rows)), partial(side_by_side, cameras))


def _explain(name: str, grid: Grid, space: ActionSpace) -> Grid:
    """Check foreign actions against what the user says they mean, and find the idle ones."""
    per_unit = np.repeat([space.linear_m_s_per_unit, space.angular_rad_s_per_unit], 3)
    twists, gripper = grid.actions[:, :6] * per_unit, grid.actions[:, 6]
    open_share = (gripper - space.gripper_closed) / (space.gripper_open - space.gripper_closed)
    if np.abs(open_share - 0.5).max() > 0.5 + GRIPPER_SLACK:
        raise Misread(
            f"The gripper in {name} goes from {gripper.min():g} to {gripper.max():g}, beyond the action space's. "
            "Correct gripper_closed and gripper_open."
        )
    if space.made_for != "libero" and (lengths(twists) > WRONG_UNITS * np.array(TOP_SPEEDS)).any():
        raise Misread(f"By this action space, {name} is far faster than the arm can be. Correct its units.")
    if space.proprio != "jaco2":  # without the fingers' angles, waiting for them would pass for idling
        return grid
    step_s, fingers_rad = 1 / space.rate_hz, np.vstack([grid.proprio, grid.proprio[-1:]])[:, 6:]
    moves, busy = gather(twists * step_s, COMMAND_REST, gripping(open_share > 0.5, fingers_rad, step_s))
    return replace(grid, actions=np.column_stack([moves / step_s / per_unit, gripper]), busy=busy)
