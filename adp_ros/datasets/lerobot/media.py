"""A LeRobot data set's pictures: in videos, or in its Parquet files."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av.video.reformatter import VideoReformatter
from PIL import Image

from adp_ros.control.poses import Array
from adp_ros.datasets.recording import Images
from adp_ros.errors import AdpError

Camera = Callable[[Array], Iterator[Array]]  # from step numbers, which never fall, to RGB frames

CODEC = "h264"
PIXELS = "yuv420p"
# LeRobot reads single frames, so key frames are close. Between them a slower preset has little to find.
ENCODER = {"preset": "ultrafast", "qp": "21", "g": "2", "threads": "1"}
IMAGES_AT_ONCE = 16


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except AdpError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, av.FFmpegError, pa.ArrowException) as error:
        raise AdpError(f"{path} is missing or damaged ({error!r}). Copy or download the data set again.") from error


def side_by_side(cameras: Sequence[Camera], steps: Array) -> Iterator[Images]:
    streams = [camera(steps) for camera in cameras]
    for images in zip(*streams, strict=True):
        yield list(images)


def video_frames(path: Path, times_s: Array, step_s: float, steps: Array) -> Iterator[Array]:
    """`times_s` says where in the video each step of the episode is."""
    with reading(path), av.open(str(path.absolute())) as video:  # No absolute path passes for a protocol.
        video.seek(int(times_s[steps[0]] * av.time_base))  # to the key frame before
        frames = video.decode(video=0)
        converter = VideoReformatter()  # Each frame would otherwise set up its own.
        distinct_steps, repeats = np.unique(steps, return_counts=True)
        for time_s, count in zip(times_s[distinct_steps], repeats, strict=True):
            frame = next((frame for frame in frames if frame.time > time_s - step_s / 2), None)
            if frame is None or frame.time > time_s + step_s / 2:
                raise AdpError(f"{path} has no frame at {time_s:.2f} s. Copy or download the data set again.")
            yield from repeat(converter.reformat(frame, format="rgb24").to_ndarray(), count)


def video_bytes(path: Path, frames: int) -> float:
    """The share of a video that so many frames take."""
    with reading(path), av.open(str(path.absolute())) as video:
        return path.stat().st_size * frames / max(video.streams.video[0].frames, frames)


def stored_images(path: Path, key: str, rows: Array, steps: Array) -> Iterator[Array]:
    """`rows` says where in the file each step of the episode is."""
    with reading(path), pq.ParquetFile(path) as file:
        wanted_rows = rows[steps]
        group_sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        group_starts = np.cumsum([0, *group_sizes])
        first_group = np.searchsorted(group_starts, wanted_rows[0], side="right") - 1
        last_group = np.searchsorted(group_starts, wanted_rows[-1], side="right") - 1
        wanted = Counter(wanted_rows.tolist())
        row = group_starts[first_group]
        for batch in file.iter_batches(IMAGES_AT_ONCE, range(first_group, last_group + 1), [key]):
            for cell in batch[key]:
                if row in wanted:
                    image = Image.open(io.BytesIO(cell["bytes"].as_py()))
                    yield from repeat(np.array(image.convert("RGB")), wanted[row])
                row += 1


class VideoWriter:
    def __init__(self, path: Path, fps: int, height: int, width: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._video = av.open(str(path.absolute()), "w")
        self._stream = self._video.add_stream("libx264", fps, ENCODER)
        self._stream.height = height
        self._stream.width = width
        self._stream.pix_fmt = PIXELS

    def add(self, frame: Array) -> None:
        planes = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420)  # several times faster than FFmpeg's own conversion
        self._video.mux(self._stream.encode(av.VideoFrame.from_ndarray(planes, format=PIXELS)))

    def close(self) -> None:
        with self._video:
            self._video.mux(self._stream.encode())
