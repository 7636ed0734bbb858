"""Write steps as a LeRobot v3 data set: one Parquet file of numbers, and one video per episode and view."""

import json
import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from adp_ros import jpeg
from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets.lerobot.media import CODEC, PIXELS, VideoWriter
from adp_ros.datasets.lerobot.reader import ACTION, IMAGES, INFO, RECORDED, SOURCE, SPACE, STATE, TASKS, VERSION
from adp_ros.datasets.lerobot.statistics import LEVELS, count_levels, of_numbers, of_pictures
from adp_ros.datasets.sources import progress
from adp_ros.datasets.steps import Steps, read_with_notes
from adp_ros.errors import AdpError, cure
from adp_ros.files import sync

FILES_PER_CHUNK = 1000
NUMBERED = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA, EPISODES = f"data/{NUMBERED}.parquet", f"meta/episodes/{NUMBERED}.parquet"
VIDEO = f"videos/{{video_key}}/{NUMBERED}.mp4"
FIRST = {"chunk_index": 0, "file_index": 0}
NAMES = {
    ACTION: ["vx", "vy", "vz", "wx", "wy", "wz", "gripper"],
    STATE: ["x", "y", "z", "rx", "ry", "rz", "finger_1", "finger_2"],
}
# LeRobot reads the sentences as pandas' index. This is how pandas marks one.
PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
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
        (out / "meta").mkdir(parents=True)  # of two exports at once, only one gets past this
        try:
            _write(found, out)
        except BaseException:
            for made in [out / name for name in ("meta", "data", "videos")] if existed else [out]:
                shutil.rmtree(made, ignore_errors=True)
            raise
    except OSError as error:
        raise AdpError(f"Cannot write '{out}' ({error.strerror}). {cure(error)}, or choose another --out.") from error
    size_bytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    counts = {"episodes": len(found), "steps": sum(len(steps.actions) for steps in found)}
    return {"out": str(out), **counts, "megabytes": size_bytes / 1e6, "notes": notes}


def _write(found: list[Steps], out: Path) -> None:
    space, fps = found[0].space, int(found[0].space.rate_hz)
    tasks = {sentence: index for index, sentence in enumerate(dict.fromkeys(steps.instruction for steps in found))}
    first = zip(space.views, next(found[0].frames()), strict=True)
    shapes = {IMAGES + view: _pixels(image).shape for view, image in first}
    rows, tables, total = [], [], 0
    histograms = {key: np.zeros((3, len(LEVELS))) for key in shapes}
    for index, steps in enumerate(progress(found, "Writing")):
        count, place = len(steps.actions), dict(zip(FIRST, divmod(index, FILES_PER_CHUNK), strict=True))
        tables.append(_columns(steps, index, total, tasks[steps.instruction]))
        row = {"episode_index": index, "tasks": [steps.instruction], "length": count, SOURCE: steps.name}
        row |= {"dataset_from_index": total, "dataset_to_index": total + count}
        row |= {f"{kind}/{name}": 0 for kind in ("data", "meta/episodes") for name in FIRST}
        stats = {key: of_numbers(column) for key, column in tables[-1].items()}
        videos = {key: out / VIDEO.format(video_key=key, **place) for key in shapes}
        for key, histogram in _write_videos(steps, videos, shapes).items():
            span = {"from_timestamp": 0.0, "to_timestamp": count / fps}
            row |= {f"videos/{key}/{name}": value for name, value in (place | span).items()}
            stats[key] = of_pictures(histogram, count)
            histograms[key] += histogram
        rows.append(row | {f"stats/{key}/{name}": value for key in stats for name, value in stats[key].items()})
        total += count

    columns = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
    _write_table(out / DATA.format(**FIRST), pa.table({key: _to_arrow(column) for key, column in columns.items()}))
    _write_table(out / EPISODES.format(**FIRST), pa.Table.from_pylist(rows))
    sentences = {"task_index": list(tasks.values()), "task": list(tasks)}
    _write_table(out / TASKS, pa.table(sentences, metadata={"pandas": json.dumps(PANDAS)}))
    stats = {key: of_numbers(column) for key, column in columns.items()}
    stats |= {key: of_pictures(histogram, total) for key, histogram in histograms.items()}
    (out / "meta" / "stats.json").write_text(json.dumps(stats, indent=2))
    (out / SPACE).write_text(yaml.safe_dump(space.model_dump(mode="json", exclude=RECIPE), sort_keys=False))

    info = {"codebase_version": VERSION, "robot_type": space.arm, "fps": fps, "splits": {"train": f"0:{len(found)}"}}
    info |= {"total_episodes": len(found), "total_frames": total, "total_tasks": len(tasks)}
    info |= {"chunks_size": FILES_PER_CHUNK, "data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
    info |= {"data_path": DATA, "video_path": VIDEO, "features": _features(columns, shapes, fps)}
    (unfinished := out / f"{INFO}.part").write_text(json.dumps(info, indent=2))
    sync(*out.rglob("*"))
    unfinished.rename(out / INFO)


def _columns(steps: Steps, episode: int, first: int, task: int) -> dict[str, Array]:
    frames = np.arange(len(steps.actions), dtype=np.int64)
    times_s = frames / steps.space.rate_hz
    reals = {ACTION: steps.actions, STATE: steps.proprio, "timestamp": times_s}
    reals[RECORDED] = times_s if steps.times_s is None else steps.times_s
    whole = {"frame_index": frames, "episode_index": np.full_like(frames, episode), "index": first + frames}
    return {key: x.astype(np.float32) for key, x in reals.items()} | whole | {"task_index": np.full_like(frames, task)}


def _write_videos(steps: Steps, paths: dict[str, Path], shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Returns how often each level of each colour came."""
    histograms: dict[str, Array] = {key: np.zeros((3, len(LEVELS))) for key in paths}
    fps = int(steps.space.rate_hz)
    with ExitStack() as stack:
        videos = {key: stack.enter_context(closing(VideoWriter(paths[key], fps, *shapes[key][:2]))) for key in paths}
        try:
            for images in steps.frames():
                for key, frame in zip(paths, map(_pixels, images), strict=True):
                    if frame.shape != shapes[key] or frame.shape[0] % 2 or frame.shape[1] % 2:
                        raise AdpError(f"A frame is {frame.shape}, and a video needs one even size, {shapes[key]}.")
                    videos[key].add(frame)
                    histograms[key] += count_levels(frame)
        except AdpError as error:
            raise AdpError(f"Cannot export {steps.name}. {error} Remove that episode.") from error
    return histograms


def _pixels(image: bytes | Array) -> Array:
    return jpeg.decode(image) if isinstance(image, bytes) else image


def _features(columns: dict[str, Array], shapes: dict[str, tuple[int, ...]], fps: int) -> dict[str, Any]:
    features: dict[str, Any] = {
        key: {"dtype": x.dtype.name, "shape": x.shape[1:] or [1], "names": NAMES.get(key)} for key, x in columns.items()
    }
    for key, shape in shapes.items():
        video = dict(zip(("height", "width", "channels"), shape, strict=True))
        names, video_info = list(video), video | {"codec": CODEC, "pix_fmt": PIXELS, "fps": fps, "is_depth_map": False}
        about = {f"video.{name}": value for name, value in video_info.items()} | {"has_audio": False}
        features[key] = {"dtype": "video", "shape": shape, "names": names, "info": about}
    return features


def _to_arrow(column: Array) -> Any:
    return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1]) if column.ndim > 1 else column


def _write_table(path: Path, table: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
