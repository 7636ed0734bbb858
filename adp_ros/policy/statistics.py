"""The data set statistics that map between real values and the model's range of -1 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown
from adp_ros.policy.checkpoint import Checkpoint

FILE = "dataset_statistics.json"


@dataclass(frozen=True)
class Quantiles:
    low: Array
    span: Array
    mask: Array  # where false, a value passes unchanged

    @classmethod
    def of(cls, entry: dict[str, Any], values: int) -> "Quantiles":
        low, high = np.array(entry["q01"], float), np.array(entry["q99"], float)
        mask = np.array(entry.get("mask", [True] * values), bool)
        if not low.shape == high.shape == mask.shape == (values,) or not np.isfinite([low, high]).all():
            raise ValueError(f"expected {values} finite values in q01 and q99")
        return cls(low, high - low + 1e-8, mask)

    @classmethod
    def unchanged(cls, values: int) -> "Quantiles":
        return cls(np.zeros(values), np.ones(values), np.zeros(values, bool))

    def normalise(self, values: Array) -> Array:
        return np.where(self.mask, 2 * (values - self.low) / self.span - 1, values).clip(-1, 1)

    def restore(self, values: Array) -> Array:
        return np.where(self.mask, (values + 1) * self.span / 2 + self.low, values)


def choose_key(checkpoint: Checkpoint, key: str | None) -> str:
    # Never the `norm_stats` in config.json: those belong to pre-training, and would scale actions wrongly.
    keys = list(checkpoint.document(FILE))
    if not key and len(keys) != 1:
        raise AdpError(
            f"{checkpoint.path(FILE)} has {len(keys)} data sets. Set stats_key to one of: {', '.join(keys)}."
        )
    if key and key not in keys:
        raise unknown("stats_key", key, keys)
    return key or keys[0]


def read_quantiles(checkpoint: Checkpoint, key: str, kind: str, values: int) -> Quantiles:
    try:
        return Quantiles.of(checkpoint.document(FILE)[key][kind], values)
    except (KeyError, TypeError, ValueError) as error:
        raise AdpError(
            f"{checkpoint.path(FILE)} has no usable '{kind}' statistics under '{key}' ({error!r}). "
            "Use the file that was saved with these weights."
        ) from error
