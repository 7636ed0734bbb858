"""Data sets as other labs write them, all of one known motion."""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.spatial.transform import Rotation

from adp_ros.control.poses import difference, integrate
from adp_ros.datasets.lerobot.media import VideoWriter

SECONDS = 2
CLOSES_AT_S = 1.0
TASK = "move the block"


def twist(episode):
    """In the base frame."""
    return np.array([0.05, -0.03, 0.01 * episode, 0.2, -0.1, 0.3])


def poses(episode, fps):
    """One more than its rows. The tool is tilted and turned, so that frames and kinds of rotation differ."""
    start = np.array([0.3, -0.4, 0.2, *Rotation.from_euler("xyz", [3.0, 0.4, 1.2]).as_rotvec()])
    return np.array([integrate(start, twist(episode), row / fps) for row in range(SECONDS * fps + 1)])


def written_as(kind, rotation_vectors):
    rotation = Rotation.from_rotvec(rotation_vectors)
    if kind == "euler":
        return rotation.as_euler("xyz")
    return rotation_vectors if kind == "rotvec" else rotation.as_quat(scalar_first=kind == "wxyz")


def numbers(episode, fps, actions="twist", action_rotation="rotvec", state_rotation="rotvec", frame="base"):
    """Its actions, with a gripper that is 1 when open, and its state, with one that is 1 when closed."""
    path = poses(episode, fps)
    is_open = np.arange(len(path) - 1) < CLOSES_AT_S * fps
    values = path[1:] if actions == "target" else difference(path[1:], path[:-1])
    if frame == "tool":
        to_tool = Rotation.from_rotvec(path[:-1, 3:]).inv()
        values = np.hstack([to_tool.apply(values[:, :3]), to_tool.apply(values[:, 3:])])
    if action_rotation == "euler_change":
        turns = np.diff(np.unwrap(written_as("euler", path[:, 3:]), axis=0), axis=0)
    else:
        turns = written_as(action_rotation, values[:, 3:])
    motion = np.hstack([values[:, :3], turns]) * (fps if actions == "twist" else 1)
    state = np.column_stack([path[:-1, :3], written_as(state_rotation, path[:-1, 3:]), ~is_open])
    return np.column_stack([motion, is_open]), state


def picture(row, camera):
    return np.full((16, 16, 3), (4 * row, 40 + 80 * camera, 100), np.uint8)


def write(
    folder,
    make=numbers,
    *,
    version="v2.1",
    fps=10,
    cameras=("observation.images.top",),
    dtype="video",
    columns=("action", "observation.state"),
    names=None,
    episodes=2,
):
    """Version 3 gets a data file for each episode, and says of each that it is in the first, as a converter did."""
    folder, entries = Path(folder), []
    is_v3 = version == "v3.0"
    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    if is_v3:
        data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

    def save(name, table):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / name)

    for episode in range(episodes):
        arrays = make(episode, fps)
        rows = np.arange(len(arrays[0]))
        place = {"episode_chunk": episode, "episode_index": episode, "chunk_index": 0, "file_index": episode}
        table = {key: values.tolist() for key, values in zip(columns, arrays, strict=True)}
        table |= {"timestamp": rows / fps, "episode_index": 0 * rows + episode, "task_index": 0 * rows}
        entry = {"episode_index": episode, "tasks": [TASK], "length": len(rows)}
        entry |= {"data/chunk_index": 0, "data/file_index": 0}
        for number, key in enumerate(cameras):
            frames = [picture(row, number) for row in rows]
            if dtype == "image":
                table[key] = [{"bytes": as_png(frame), "path": None} for frame in frames]
                continue
            video = VideoWriter(folder / video_path.format(video_key=key, **place), fps, 16, 16)
            for frame in frames:
                video.add(frame)
            video.close()
            entry |= {f"videos/{key}/{name}": place[name] for name in ("chunk_index", "file_index")}
            entry[f"videos/{key}/from_timestamp"] = 0.0
        save(data_path.format(**place), pa.table(table))
        entries.append(entry)

    (folder / "meta").mkdir()
    if is_v3:
        save("meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
        save("meta/tasks.parquet", pa.table({"task_index": [0], "task": [TASK]}))
    else:
        (folder / "meta/episodes.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        (folder / "meta/tasks.jsonl").write_text(json.dumps({"task_index": 0, "task": TASK}))
    features = {key: {"dtype": dtype, "shape": [16, 16, 3]} for key in cameras}
    for key, values in zip(columns, arrays, strict=True):
        features[key] = {"dtype": "float32", "shape": [values.shape[1]], "names": names}
    info = {"codebase_version": version, "fps": fps, "chunks_size": 1, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info | {"data_path": data_path, "video_path": video_path}))
    return folder


def as_png(frame):
    Image.fromarray(frame).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def libero_numbers(episode, fps, opened):
    """The arm covers a quarter of each action. The gripper is open at -1 and closed at 1, or at 1 and 0."""
    actions, state = numbers(episode, fps, "step")
    gripper = np.where(actions[:, 6], opened, (1 - opened) / 2)
    fingers_m = np.outer(1.1 - state[:, 6], [0.036, -0.036])
    return np.column_stack([actions[:, :6] * np.repeat([80, 8], 3), gripper]), np.hstack([state[:, :6], fingers_m])


def write_libero(folder, opened=-1):
    cameras = ["observation.images.image", "observation.images.image2"]
    return write(folder, partial(libero_numbers, opened=opened), version="v3.0", cameras=cameras)
