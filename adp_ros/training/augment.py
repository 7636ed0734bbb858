"""The pixels of a batch: as the policy sees them live, or changed at random as OFT's training changes them."""

import cv2
import numpy as np
import torch

from adp_ros.control.poses import Array
from adp_ros.policy.preprocess import CROP_SIDE, fitter

DRAWS = 6  # for one image: the crop's x and y, brightness, contrast, saturation and hue
COLOUR_RANGES = np.array([0.2, 0.2, 0.2, 0.05])  # OFT's, for the last four draws


def centred(pixels: Array) -> Array:
    """(..., size, size, 3) through the live path's own crop."""
    size = pixels.shape[-2]
    crop = fitter((size, size), size, True, torch.device("cpu"))
    images = torch.from_numpy(pixels).reshape(-1, size, size, 3)
    cropped = torch.stack([crop(image) for image in images])
    return cropped.numpy().reshape(pixels.shape)


def augmented(pixels: Array, draws: Array) -> Array:
    """`draws` are (..., DRAWS), from -1 to 1. Zeros give the centre crop."""
    size = pixels.shape[-2]
    images = pixels.reshape(-1, size, size, 3)
    image_draws = draws.reshape(-1, DRAWS)
    changed = [_augment(image, drawn) for image, drawn in zip(images, image_draws, strict=True)]
    return np.stack(changed).reshape(pixels.shape)


def _augment(pixels: Array, draws: Array) -> Array:
    """With TensorFlow's meaning of each step, and a clip after each."""
    size = len(pixels)
    left, top = (1 + draws[:2]) * (size - 1) * (1 - CROP_SIDE) / 2
    brightness, contrast, saturation, hue = (draws[2:] * COLOUR_RANGES).tolist()
    image: Array = cv2.warpAffine(
        pixels * np.float32(1 / 255),
        np.array([[CROP_SIDE, 0, left], [0, CROP_SIDE, top]]),
        (size, size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    image = (image + brightness).clip(0, 1)

    # Contrast scales each channel about its own mean.
    channel_means = np.array(cv2.mean(image)[:3])
    stretch = np.column_stack([(1 + contrast) * np.eye(3), -contrast * channel_means])
    image = cv2.transform(image, stretch).clip(0, 1)

    hsv: Array = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 1] = np.minimum(hsv[..., 1] * (1 + saturation), 1)
    hsv[..., 0] += 360 * (hue % 1)  # in degrees; OpenCV wraps what is above 360
    image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).clip(0, 1)
    return (image * 255.5).astype(np.uint8)  # as TensorFlow converts
