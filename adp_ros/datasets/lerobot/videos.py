"""The videos of an export: one for each episode and view."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from adp_ros import jpeg
from adp_ros.control.poses import Array
from adp_ros.datasets.lerobot.media import VideoWriter
from adp_ros.datasets.lerobot.statistics import LEVELS, count_levels
from adp_ros.datasets.sources import progress, worker_threads
from adp_ros.datasets.steps import Steps
from adp_ros.errors import AdpError

FILES_PER_CHUNK = 1000
NUMBERED = "chunk-{chunk_index:03d}/file-{file_index:03d}"
VIDEO = f"videos/{{video_key}}/{NUMBERED}.mp4"

Shapes = dict[str, tuple[int, ...]]  # of each video's frames, by its key


def video_file(episode: int) -> dict[str, int]:
    chunk_index, file_index = divmod(episode, FILES_PER_CHUNK)
    return {"chunk_index": chunk_index, "file_index": file_index}


def empty_histograms(shapes: Shapes) -> dict[str, Array]:
    return {key: np.zeros((3, len(LEVELS))) for key in shapes}


def write_all_videos(found: list[Steps], out: Path, shapes: Shapes) -> list[dict[str, Array]]:
    """Episodes go side by side, since the codecs release the GIL."""
    with worker_threads() as pool:
        jobs = []
        for episode, steps in enumerate(found):
            paths = {key: out / VIDEO.format(video_key=key, **video_file(episode)) for key in shapes}
            jobs.append(pool.submit(_write_videos, steps, paths, shapes))
        return [job.result() for job in progress(jobs, "Writing")]


def _write_videos(steps: Steps, paths: dict[str, Path], shapes: Shapes) -> dict[str, Array]:
    """Returns how often each level of each colour came."""
    histograms = empty_histograms(shapes)
    with ExitStack() as stack:
        videos = {}
        for key, (height, width, _) in shapes.items():
            videos[key] = VideoWriter(paths[key], int(steps.space.rate_hz), height, width)
            stack.callback(videos[key].close)
        try:
            for images in steps.frames():
                for key, image in zip(videos, images, strict=True):
                    frame = pixels(image)
                    has_odd_side = frame.shape[0] % 2 == 1 or frame.shape[1] % 2 == 1
                    if frame.shape != shapes[key] or has_odd_side:
                        raise AdpError(f"A frame is {frame.shape}, and a video needs one even size, {shapes[key]}.")
                    videos[key].add(frame)
                    histograms[key] += count_levels(frame)
        except AdpError as error:
            raise AdpError(f"Cannot export {steps.name}. {error} Remove that episode.") from error
    return histograms


def pixels(image: bytes | Array) -> Array:
    return jpeg.decode(image) if isinstance(image, bytes) else image
