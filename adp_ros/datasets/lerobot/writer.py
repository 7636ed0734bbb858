"""Write steps as a LeRobot v3 data set: one Parquet file of numbers, and one video per episode and view."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets.lerobot.features import ACTION, IMAGES, STATE
from adp_ros.datasets.lerobot.index import INFO, TASKS, VERSION
from adp_ros.datasets.lerobot.media import CODEC, PIXELS
from adp_ros.datasets.lerobot.reader import CORRECTION, RECORDED, SOURCE, SPACE
from adp_ros.datasets.lerobot.statistics import of_numbers, of_pictures
from adp_ros.datasets.lerobot.videos import (
    FILES_PER_CHUNK,
    NUMBERED,
    VIDEO,
    Shapes,
    empty_histograms,
    pixels,
    video_file,
    write_all_videos,
)
from adp_ros.datasets.steps import Steps, read_with_notes
from adp_ros.errors import AdpError, cure
from adp_ros.files import sync

DATA = f"data/{NUMBERED}.parquet"
EPISODES = f"meta/episodes/{NUMBERED}.parquet"
FIRST_FILE = {"chunk_index": 0, "file_index": 0}
# LeRobot starts a new file at these sizes, if it adds episodes.
DATA_FILE_MB = 100
VIDEO_FILE_MB = 200
NAMES = {
    ACTION: ["vx", "vy", "vz", "wx", "wy", "wz", "gripper"],
    STATE: ["x", "y", "z", "rx", "ry", "rz", "finger_1", "finger_2"],
}
# LeRobot reads the sentences as pandas' index. This is how pandas marks one.
PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": "task_index",
            "field_name": "task_index",
            "pandas_type": "int64",
            "numpy_type": "int64",
            "metadata": None,
        },
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
    ],
}


def export(folder: Path, out: Path, space: ActionSpace | None = None) -> dict[str, Any]:
    """Nothing is overwritten. `meta/info.json` comes last, and no reader accepts a folder without it."""
    try:
        existed = out.exists()
        if existed and (not out.is_dir() or any(out.iterdir())):
            raise AdpError(f"'{out}' is not an empty folder, and nothing is overwritten. Choose another --out.")
        found, notes = read_with_notes(folder, space)
        if not found[0].space.rate_hz.is_integer():
            raise AdpError(f"LeRobot needs a whole frame rate, and these episodes have {found[0].space.rate_hz:g} Hz.")
        (out / "meta").mkdir(parents=True)  # Of two exports at once, only one gets past this.
        try:
            _write(found, out)
        except BaseException:
            made = [out / "meta", out / "data", out / "videos"] if existed else [out]
            for path in made:
                shutil.rmtree(path, ignore_errors=True)
            raise
    except OSError as error:
        raise AdpError(f"Cannot write '{out}' ({error.strerror}). {cure(error)}, or choose another --out.") from error
    size_bytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return {
        "out": str(out),
        "episodes": len(found),
        "steps": sum(len(steps.actions) for steps in found),
        "megabytes": size_bytes / 1e6,
        "notes": notes,
    }


def _write(found: list[Steps], out: Path) -> None:
    space = found[0].space
    instructions = list(dict.fromkeys(steps.instruction for steps in found))
    first_images = next(found[0].frames())
    shapes = {IMAGES + view: pixels(image).shape for view, image in zip(space.views, first_images, strict=True)}

    entries = []
    tables = []
    total_steps = 0
    total_histograms = empty_histograms(shapes)
    all_histograms = write_all_videos(found, out, shapes)
    for episode, (steps, histograms) in enumerate(zip(found, all_histograms, strict=True)):
        table = _columns(steps, episode, total_steps, instructions.index(steps.instruction))
        entries.append(_episode_entry(steps, episode, total_steps, shapes, _statistics(table, histograms)))
        tables.append(table)
        total_steps += len(steps.actions)
        for key in shapes:
            total_histograms[key] += histograms[key]

    columns = {}
    for key in tables[0]:
        columns[key] = np.concatenate([table[key] for table in tables])
    arrow_columns = {key: _to_arrow(column) for key, column in columns.items()}
    tasks = {"task_index": list(range(len(instructions))), "task": instructions}
    _write_table(out / DATA.format(**FIRST_FILE), pa.table(arrow_columns))
    _write_table(out / EPISODES.format(**FIRST_FILE), pa.Table.from_pylist(entries))
    _write_table(out / TASKS, pa.table(tasks, metadata={"pandas": json.dumps(PANDAS)}))
    (out / "meta" / "stats.json").write_text(json.dumps(_statistics(columns, total_histograms), indent=2))
    (out / SPACE).write_text(yaml.safe_dump(space.model_dump(mode="json", exclude=RECIPE), sort_keys=False))

    fps = int(space.rate_hz)
    info = {
        "codebase_version": VERSION,
        "robot_type": space.arm,
        "fps": fps,
        "splits": {"train": f"0:{len(found)}"},
        "total_episodes": len(found),
        "total_frames": total_steps,
        "total_tasks": len(instructions),
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": DATA_FILE_MB,
        "video_files_size_in_mb": VIDEO_FILE_MB,
        "data_path": DATA,
        "video_path": VIDEO,
        "features": _features(columns, shapes, fps),
    }
    unfinished = out / f"{INFO}.part"
    unfinished.write_text(json.dumps(info, indent=2))
    sync(*out.rglob("*"))
    unfinished.rename(out / INFO)


def _columns(steps: Steps, episode: int, first_index: int, task: int) -> dict[str, Array]:
    frames = np.arange(len(steps.actions), dtype=np.int64)
    times_s = frames / steps.space.rate_hz
    recorded_s = times_s if steps.times_s is None else steps.times_s
    return {
        ACTION: steps.actions.astype(np.float32),
        STATE: steps.proprio.astype(np.float32),
        "timestamp": times_s.astype(np.float32),
        RECORDED: recorded_s.astype(np.float32),
        "frame_index": frames,
        "episode_index": np.full_like(frames, episode),
        "index": first_index + frames,
        "task_index": np.full_like(frames, task),
    }


def _episode_entry(
    steps: Steps, episode: int, first_index: int, shapes: Shapes, statistics: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    """Its row in `meta/episodes`."""
    length = len(steps.actions)
    entry: dict[str, Any] = {
        "episode_index": episode,
        "tasks": [steps.instruction],
        "length": length,
        SOURCE: steps.name,
        CORRECTION: steps.correction,
        "dataset_from_index": first_index,
        "dataset_to_index": first_index + length,
    }
    entry |= _prefixed("data/", FIRST_FILE)
    entry |= _prefixed("meta/episodes/", FIRST_FILE)
    video = {**video_file(episode), "from_timestamp": 0.0, "to_timestamp": length / steps.space.rate_hz}
    for key in shapes:
        entry |= _prefixed(f"videos/{key}/", video)
    for key, values in statistics.items():
        entry |= _prefixed(f"stats/{key}/", values)
    return entry


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}


def _statistics(columns: dict[str, Array], histograms: dict[str, Array]) -> dict[str, dict[str, Any]]:
    statistics = {key: of_numbers(column) for key, column in columns.items()}
    for key, histogram in histograms.items():
        statistics[key] = of_pictures(histogram, frames=len(columns[ACTION]))
    return statistics


def _features(columns: dict[str, Array], shapes: Shapes, fps: int) -> dict[str, Any]:
    features: dict[str, Any] = {}
    for key, column in columns.items():
        features[key] = {"dtype": column.dtype.name, "shape": column.shape[1:] or [1], "names": NAMES.get(key)}
    for key, shape in shapes.items():
        height, width, channels = shape
        video_info = {
            "video.height": height,
            "video.width": width,
            "video.channels": channels,
            "video.codec": CODEC,
            "video.pix_fmt": PIXELS,
            "video.fps": fps,
            "video.is_depth_map": False,
            "has_audio": False,
        }
        features[key] = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"], "info": video_info}
    return features


def _to_arrow(column: Array) -> Any:
    return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1]) if column.ndim > 1 else column


def _write_table(path: Path, table: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
