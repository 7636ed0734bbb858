"""The statistics that LeRobot normalises with, in its layout."""

from typing import Any

import numpy as np

from adp_ros.control.poses import Array

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
LEVELS = np.arange(256) / 255
SAMPLED_EVERY = 8  # pixels, each way, for the pictures' statistics


def count_levels(frame: Array) -> Array:
    """A histogram for each colour. Those of several frames add up, so no frame has to be kept."""
    sample = frame[::SAMPLED_EVERY, ::SAMPLED_EVERY].reshape(-1, 3)
    return np.array([np.bincount(colour, minlength=len(LEVELS)) for colour in sample.T])


def of_numbers(column: Array) -> dict[str, Any]:
    values = column.reshape(len(column), -1).astype(float)
    found = {
        "min": values.min(axis=0),
        "max": values.max(axis=0),
        "mean": values.mean(axis=0),
        "std": values.std(axis=0),
    }
    for name, share in QUANTILES.items():
        found[name] = np.quantile(values, share, axis=0)
    as_lists = {name: value.tolist() for name, value in found.items()}
    return {**as_lists, "count": [len(column)]}


def of_pictures(histogram: Array, frames: int) -> dict[str, Any]:
    shares = histogram / histogram.sum(axis=1, keepdims=True)
    occurs = shares > 0
    mean = shares @ LEVELS
    variance = (shares * (LEVELS - mean[:, None]) ** 2).sum(axis=1)
    found = {
        "min": LEVELS[occurs.argmax(axis=1)],
        "max": np.where(occurs, LEVELS, 0).max(axis=1),
        "mean": mean,
        "std": np.sqrt(variance),
    }
    cumulative_shares = shares.cumsum(axis=1)
    for name, share in QUANTILES.items():
        found[name] = LEVELS[(cumulative_shares >= share).argmax(axis=1)]
    as_lists = {name: value.reshape(3, 1, 1).tolist() for name, value in found.items()}
    return {**as_lists, "count": [frames]}
