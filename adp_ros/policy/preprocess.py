"""From a camera frame to the pixels that OFT saw in training, where TensorFlow prepared them."""

import functools

import cv2
import numpy as np
import simplejpeg
import torch
from torch import Tensor

from adp_ros.control.poses import Array

JPEG_QUALITY = 95
CROP_SIDE = float(np.sqrt(np.float32(0.9)))  # the crop keeps 90 % of the area


def preprocess(frame: Array, size: int, center_crop: bool, device: torch.device) -> Tensor:
    """An RGB uint8 frame of any size to (size, size, 3) uint8 on the device."""
    if frame.shape[:2] == (size, size):
        pixels = torch.from_numpy(frame.copy()).to(device)
    else:
        pixels = resize(torch.from_numpy(jpeg_round_trip(frame)).to(device), size)
    return crop(pixels) if center_crop else pixels


def jpeg_round_trip(frame: Array) -> Array:
    # Only this pair is bit-exact with TensorFlow: OpenCV cannot decode with the fast DCT, and simplejpeg
    # encodes differently.
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    decoded: Array = simplejpeg.decode_jpeg(jpeg, fastdct=True, fastupsample=False)
    return decoded


def resize(pixels: Tensor, size: int) -> Tensor:
    """Antialiased Lanczos-3, in float and ignoring the aspect ratio."""
    for _ in range(2):  # rows, then columns: each pass resizes the first axis and swaps the two
        rows = pixels.flatten(1)
        bands = _lanczos_bands(len(rows), size, pixels.device)
        rows = torch.cat([weights @ rows[span].float() for span, weights in bands])
        pixels = rows.unflatten(1, (-1, 3)).transpose(0, 1)
    return pixels.round().clamp(0, 255).to(torch.uint8, memory_format=torch.contiguous_format)


@functools.lru_cache(maxsize=16)
def _lanczos_bands(length: int, size: int, device: torch.device) -> list[tuple[slice, Tensor]]:
    """The resize matrix, cut into the blocks that are not zero. A GPU is faster with one block than with many."""
    scale = length / size
    distance = ((np.arange(length) + 0.5) - (np.arange(size)[:, None] + 0.5) * scale) / max(scale, 1)
    matrix = np.sinc(distance) * np.sinc(distance / 3) * (np.abs(distance) < 3)
    matrix /= matrix.sum(axis=1, keepdims=True)
    bands = []
    for rows in np.array_split(matrix, max(size // 16, 1) if device.type == "cpu" else 1):
        used = np.flatnonzero(rows.any(axis=0))
        span = slice(used[0], used[-1] + 1)
        bands.append((span, torch.tensor(rows[:, span], dtype=torch.float32, device=device)))
    return bands


def crop(pixels: Tensor) -> Tensor:
    """The centre, scaled back up bilinearly. The order of the float32 operations decides the truncation."""
    before, after, share = _crop_samples(len(pixels), pixels.device)
    image = pixels * (1 / 255)
    for _ in range(2):  # columns, then rows
        image = image.transpose(0, 1).contiguous()
        first = image.index_select(0, before)
        image = first + (image.index_select(0, after) - first) * share
    return (image * 255.5).to(torch.uint8)


@functools.lru_cache(maxsize=16)
def _crop_samples(size: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    side = torch.tensor(CROP_SIDE)
    start = (1 - side) / 2
    step = (start + side - start) * (size - 1) / (size - 1)  # not simplified: TensorFlow rounds this way
    at = (start * (size - 1) + torch.arange(size) * step).to(device)
    return at.floor().long(), at.ceil().long(), (at - at.floor())[:, None, None]
