"""Read a LeRobot v3 data set, without the lerobot package."""

import json
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.control.chunks import ACTION_VALUES
from adp_ros.control.limits import too_fast_to_believe
from adp_ros.control.poses import PROPRIO_VALUES, Array
from adp_ros.datasets.demo import Demo, Loaders
from adp_ros.datasets.episodes import Misread
from adp_ros.datasets.grid import COMMAND_REST, Grid, gripping, merge_idle_steps
from adp_ros.datasets.lerobot.media import Camera, reading, side_by_side, stored_images, video_bytes, video_frames
from adp_ros.errors import AdpError

VERSION = "v3.0"

# Files in a data set.
INFO = "meta/info.json"
TASKS = "meta/tasks.parquet"
SPACE = f"meta/{FILE}"

# Its columns. The last two are ours.
ACTION = "action"
STATE = "observation.state"
IMAGES = "observation.images."
RECORDED = "recorded_s"  # a frame's real time
SOURCE = "adp_name"  # an episode's name before the export

GRIPPER_SLACK = 0.05  # of its stroke


class LeRobotReader:
    def __init__(self, folder: Path, space: ActionSpace | None) -> None:
        """`space` serves only if the data set has none of its own."""
        if not (folder / INFO).is_file():
            raise AdpError(f"'{folder}' has no {INFO}, so its export or download did not finish. Make it again.")
        self._folder = folder
        self._is_our_export = (folder / SPACE).is_file()
        self._space = ActionSpace.read(folder / SPACE) if self._is_our_export else space
        self._table = lru_cache(maxsize=1)(self._read_table)  # Neighbouring episodes share a file.
        with reading(folder / INFO):
            self._info = json.loads((folder / INFO).read_bytes())
            self._features = dict(self._info["features"])
            self._fps = float(self._info["fps"])
            self._check_info()
            self._cameras = self._choose_cameras()
        with reading(folder / TASKS):
            tasks = pq.read_table(folder / TASKS)
            sentences = tasks.drop_columns("task_index").column(0)  # pandas' index, which older releases left unnamed
            self._tasks = dict(zip(tasks["task_index"].to_pylist(), sentences.to_pylist(), strict=True))

    def loaders(self) -> Loaders:
        folder = self._folder / "meta" / "episodes"
        rows = []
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
        version = self._info["codebase_version"]
        if version != VERSION:
            raise AdpError(
                f"This release reads LeRobot {VERSION}, and '{self._folder}' is {version}. "
                "Convert an older one with LeRobot's own script. For a newer one, update adp_ros."
            )
        if self._info.get("storage_format") == "lance":
            raise AdpError(f"'{self._folder}' is stored in Lance. Convert it to LeRobot's Parquet and MP4 layout.")
        if ACTION not in self._features or not self._fps > 0:
            raise AdpError(f"'{self._folder}' has no `{ACTION}` feature or no frame rate, so it shows no task.")
        if self._space:
            self._check_against(self._space)

    def _check_against(self, space: ActionSpace) -> None:
        if self._fps != space.rate_hz:
            raise AdpError(
                f"The data set has {self._fps:g} frames a second, and the action space {space.rate_hz:g}. "
                f"Give an action space with `rate_hz: {self._fps:g}` and the units of one such step."
            )
        self._check_size(ACTION, ACTION_VALUES, "It must be a tool twist and a gripper; joint angles cannot be used.")
        if space.proprio != "none":
            self._check_size(STATE, PROPRIO_VALUES, "To train without it, give an action space with `proprio: none`.")

    def _check_size(self, key: str, size: int, cure: str) -> None:
        shape = self._features.get(key, {}).get("shape", [])
        if shape != [size]:
            raise AdpError(f"The data set's `{key}` has the shape {shape}, and we need [{size}]. {cure}")

    def _choose_cameras(self) -> list[str]:
        """One per view: that of its name, else the only one that fits. As in OFT, a wrist camera is named so."""
        keys = [key for key, feature in self._features.items() if feature["dtype"] in ("video", "image")]
        if self._space is None:
            return keys
        chosen = []
        for view in self._space.views:
            if IMAGES + view in keys:
                fitting = [IMAGES + view]
            elif view == "wrist":
                fitting = [key for key in keys if "wrist" in key.lower()]
            else:
                fitting = [key for key in keys if "wrist" not in key.lower()]
            if len(fitting) != 1:
                raise AdpError(
                    f"Cannot tell which camera is the {view} view, among: {', '.join(keys) or 'none'}. "
                    f"Rename its feature to {IMAGES}{view}, or give an action space with other views."
                )
            chosen += fitting
        return chosen

    def _read_table(self, path: Path) -> dict[str, Array]:
        """Each column as an array with one row for each step."""
        optional_keys = [key for key in (STATE, RECORDED) if key in self._features]
        keys = [ACTION, "episode_index", "task_index", "timestamp", *optional_keys]
        table = pq.read_table(path, columns=keys).combine_chunks()
        arrays = {}
        for key in keys:
            column = table[key]
            if key in (ACTION, STATE) and self._features[key]["shape"] != [1]:  # Its cells are lists.
                column = column.chunk(0).flatten()
            arrays[key] = column.to_numpy().reshape(len(table), -1)
        return arrays

    def _path(self, template: str, entry: dict[str, Any], prefix: str, video_key: str = "") -> Path:
        name = self._info[template].format(
            video_key=video_key,
            chunk_index=entry[f"{prefix}/chunk_index"],
            file_index=entry[f"{prefix}/file_index"],
        )
        return self._folder / str(name)

    def _demo(self, name: str, entry: dict[str, Any]) -> Demo:
        """`entry` is the episode's row in `meta/episodes`."""
        with reading(self._folder / "meta"):
            path = self._path("data_path", entry, "data")
        with reading(path):
            table = self._table(path)
            rows = np.flatnonzero(table["episode_index"] == entry["episode_index"])
            columns = {key: column[rows].astype(float) for key, column in table.items()}
            if len(rows) != entry["length"] or not all(np.isfinite(column).all() for column in columns.values()):
                raise ValueError("some rows are missing, or not numbers")
            instruction = self._instruction(columns["task_index"])
            size_bytes = path.stat().st_size * len(rows) / len(table[ACTION])
            cameras: list[Camera] = []
            for key in self._cameras:
                if self._features[key]["dtype"] == "image":
                    cameras.append(partial(stored_images, path, key, rows))
                    continue
                video = self._path("video_path", entry, f"videos/{key}", key)
                video_times_s = entry[f"videos/{key}/from_timestamp"] + columns["timestamp"][:, 0]
                cameras.append(partial(video_frames, video, video_times_s, 1 / self._fps))
                size_bytes += video_bytes(video, len(rows))
        return Demo(
            name=name,
            instruction=instruction,
            space=self._space,
            grid=self._grid(name, columns),
            duration_s=len(rows) / self._fps,
            size_bytes=round(size_bytes),
            frame_indices=np.arange(len(rows)),
            read_frames=partial(side_by_side, cameras),
        )

    def _instruction(self, task_indices: Array) -> str:
        tasks = np.unique(task_indices)
        if len(tasks) > 1:
            raise AdpError("Its task changes on the way, and an episode has one instruction. Split it.")
        return str(self._tasks[tasks[0]])

    def _grid(self, name: str, columns: dict[str, Array]) -> Grid:
        steps = len(columns[ACTION])
        state = columns.get(STATE)
        if state is None or (self._space and state.shape[1] != PROPRIO_VALUES):
            state = np.zeros((steps, PROPRIO_VALUES))
        grid = Grid(
            times_s=columns.get(RECORDED, columns["timestamp"])[:, 0],
            proprio=state,
            actions=columns[ACTION],
            busy=np.ones(steps, bool),
            whole=np.ones(steps, bool),
        )
        if self._space is None or self._is_our_export:  # Our export has no idle steps left.
            return grid
        return _interpret(name, grid, self._space)


def _interpret(name: str, grid: Grid, space: ActionSpace) -> Grid:
    """Check foreign actions against what the user says they mean, and find the idle ones."""
    per_unit = np.repeat([space.linear_m_s_per_unit, space.angular_rad_s_per_unit], 3)
    twists = grid.actions[:, :6] * per_unit
    gripper = grid.actions[:, 6]
    open_share = (gripper - space.gripper_closed) / (space.gripper_open - space.gripper_closed)
    if np.abs(open_share - 0.5).max() > 0.5 + GRIPPER_SLACK:
        raise Misread(
            f"The gripper in {name} goes from {gripper.min():g} to {gripper.max():g}, beyond the action space's. "
            "Correct gripper_closed and gripper_open."
        )
    if space.made_for != "libero" and too_fast_to_believe(twists):
        raise Misread(f"By this action space, {name} is far faster than the arm can be. Correct its units.")
    if space.proprio != "jaco2":  # Without the fingers' angles, waiting for them would pass for idling.
        return grid
    step_s = 1 / space.rate_hz
    fingers_rad = grid.proprio[:, 6:]
    fingers_at_bounds_rad = np.vstack([fingers_rad, fingers_rad[-1:]])
    is_gripping = gripping(open_share > 0.5, fingers_at_bounds_rad, step_s)
    moves, busy = merge_idle_steps(twists * step_s, COMMAND_REST, is_gripping)
    return replace(grid, actions=np.column_stack([moves / step_s / per_unit, gripper]), busy=busy)
