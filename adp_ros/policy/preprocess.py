"""From a camera frame to the pixels that OFT saw in training, where TensorFlow prepared them.

The JPEG step runs on the host, and the rest on the model's device.
"""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adp_ros import jpeg
from adp_ros.control.poses import Array

CROP_SIDE = float(np.sqrt(np.float32(0.9)))  # the crop keeps 90 % of the area
LANCZOS_RADIUS = 3

JPEG_BLOCK_ROWS = 16
MAX_STRIPS = 4

_JPEG_THREADS = ThreadPoolExecutor(2 * MAX_STRIPS, "jpeg")
# Once glibc has seen a block this large freed, it keeps smaller ones for reuse (see mallopt's dynamic threshold).
# Otherwise it maps each frame's temporaries afresh, and the page faults cost as much as the resize.
np.empty(30 << 20, np.uint8)


@torch.inference_mode()
def preprocess(frame: Array, size: int, center_crop: bool) -> Array:
    """Both steps on the CPU: an RGB uint8 frame of any size to (size, size, 3) uint8."""
    fit = fitter(frame.shape[:2], size, center_crop, torch.device("cpu"))
    (decoded,) = jpeg_step([frame], size)
    return fit(torch.from_numpy(decoded)).numpy()


def jpeg_step(frames: Sequence[Array | bytes], size: int) -> list[Array]:
    """New arrays. Views, and strips of each, are made side by side, since both JPEG libraries release the GIL."""
    strips = min(max(torch.get_num_threads() // len(frames), 1), MAX_STRIPS)
    results = list(frames)
    jobs: list[Callable[[], None]] = []

    def decode(i: int, data: bytes) -> None:
        results[i] = jpeg.decode(data)

    for i, frame in enumerate(frames):
        if isinstance(frame, bytes):  # half-way there already
            jobs.append(functools.partial(decode, i, frame))
        elif frame.shape[:2] == (size, size):  # OFT skips the JPEG with the resize
            results[i] = frame.copy()
        else:
            out = np.empty(frame.shape, np.uint8)
            results[i] = out
            rows = JPEG_BLOCK_ROWS * math.ceil(len(frame) / JPEG_BLOCK_ROWS / strips)
            jobs += [functools.partial(_round_trip, frame, out, top, rows) for top in range(0, len(frame), rows)]
    _run_side_by_side(jobs)
    return [np.asarray(result) for result in results]


def _run_side_by_side(jobs: Sequence[Callable[[], None]]) -> None:
    """The first runs in this thread, which would otherwise only wait."""
    if not jobs:
        return
    futures = [_JPEG_THREADS.submit(job) for job in jobs[1:]]
    jobs[0]()
    for future in futures:
        future.result()


def _round_trip(frame: Array, out: Array, top: int, rows: int) -> None:
    """Blocks are coded apart, and decoding blends colour only with the next row, so one spare block makes it exact."""
    above = min(top, JPEG_BLOCK_ROWS)
    strip = frame[top - above : top + rows + JPEG_BLOCK_ROWS]
    out[top : top + rows] = jpeg.decode(jpeg.encode(strip))[above : above + rows]


@functools.lru_cache(maxsize=8)
def fitter(
    frame_size: tuple[int, ...], size: int, center_crop: bool, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """The resize and crop for frames of one size. It owns its tables, so a CUDA graph must keep it alive."""
    steps = []
    if frame_size != (size, size):
        steps.append(_resizer(frame_size, size, device))
    if center_crop:
        steps.append(_cropper(size, device))

    def fit(pixels: Tensor) -> Tensor:
        for step in steps:
            pixels = step(pixels)
        return pixels.to(torch.uint8, memory_format=torch.contiguous_format)

    return fit


def _resizer(frame_size: tuple[int, ...], size: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Antialiased Lanczos-3, in float and ignoring the aspect ratio."""
    down = _resampler(frame_size[0], size, device)
    across = _resampler(frame_size[1], size, device)

    def resize(pixels: Tensor) -> Tensor:
        rows = down(pixels.flatten(1).float())  # (size, width * 3)
        columns = across(rows.T.contiguous().view(frame_size[1], -1))  # (size, 3 * size)
        return columns.round_().clamp_(0, 255).view(size, 3, size).permute(2, 0, 1)

    return resize


def _resampler(length: int, size: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    """From `length` lines to `size`. Each is a weighted sum of a few, which is just what an embedding bag computes."""
    matrix = torch.tensor(_lanczos(length, size), dtype=torch.float32)
    taps = int(matrix.count_nonzero(dim=1).max())
    sources = matrix.abs().topk(taps).indices.sort().values
    weights = matrix.gather(1, sources).to(device)
    return functools.partial(F.embedding_bag, sources.to(device), per_sample_weights=weights, mode="sum")


def _lanczos(length: int, size: int) -> Array:
    """The (size, length) matrix that resamples `length` pixels to `size`."""
    scale = length / size
    source_centres = np.arange(length) + 0.5
    target_centres = (np.arange(size)[:, None] + 0.5) * scale
    distance = (source_centres - target_centres) / max(scale, 1)
    matrix: Array = np.sinc(distance) * np.sinc(distance / LANCZOS_RADIUS) * (np.abs(distance) < LANCZOS_RADIUS)
    return matrix / matrix.sum(axis=1, keepdims=True)


def _cropper(size: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The centre, scaled back up bilinearly. The order of the float32 operations decides the truncation."""
    side = torch.tensor(CROP_SIDE)
    start = (1 - side) / 2
    step = (start + side - start) * (size - 1) / (size - 1)  # not simplified: TensorFlow rounds this way
    positions = (start * (size - 1) + torch.arange(size) * step).to(device)
    before = positions.floor().long()
    after = positions.ceil().long()
    share = (positions - positions.floor())[:, None, None]

    def crop(pixels: Tensor) -> Tensor:
        image = pixels * (1 / 255)
        for _ in range(2):  # columns, then rows
            image = image.transpose(0, 1).contiguous()
            first = image.index_select(0, before)
            image = image.index_select(0, after).sub_(first).mul_(share).add_(first)
        return image.mul_(255.5)  # TensorFlow's factor from float to uint8

    return crop
