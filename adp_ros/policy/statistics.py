"""The data set statistics that map between real values and the model's range of -1 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adp_ros.control.action_space import RECIPE, ActionSpace, Normalisation
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown
from adp_ros.policy.checkpoint import Checkpoint

FILE = "dataset_statistics.json"
BOUNDS = {"quantiles": ("q01", "q99"), "min_max": ("min", "max")}  # the statistics that become -1 and 1
SPAN_EPSILON = 1e-8  # OFT's, so that a value that never varied does not divide by zero
# OFT's constants.py trains otherwise if its command line, which names the data set, holds one of these words.
OTHER_RECIPES = {
    "aloha": "`chunk_steps: 25` and `normalisation: min_max`",
    "bridge": "`chunk_steps: 5` and `normalisation: quantiles`",
}


@dataclass(frozen=True)
class Quantiles:
    low: Array
    span: Array
    mask: Array  # where false, a value passes unchanged

    @classmethod
    def of(cls, entry: dict[str, Any], values: int, normalisation: Normalisation = "quantiles") -> "Quantiles":
        low_name, high_name = BOUNDS[normalisation]
        low = np.array(entry[low_name], float)
        high = np.array(entry[high_name], float)
        mask = np.array(entry.get("mask", [True] * values), bool)
        is_complete = all(array.shape == (values,) for array in (low, high, mask))
        if not is_complete or not np.isfinite([low, high]).all():
            raise ValueError(f"expected {values} finite values in {low_name} and {high_name}")
        return cls(low, high - low + SPAN_EPSILON, mask)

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


def check_recipe(checkpoint: Checkpoint, space: ActionSpace | None, own_space: ActionSpace | None) -> Normalisation:
    """The normalisation that the checkpoint was trained with. Refuses another chunk length than ours, and a guess."""
    stated = space.model_dump(include=RECIPE, exclude_unset=True) if space else {}
    own = own_space.model_dump(include=RECIPE, exclude_unset=True) if own_space else {}
    for name, value in own.items():
        stated.setdefault(name, value)
        if stated[name] != value:
            raise AdpError(
                f"The checkpoint was trained with `{name}: {value}`, but action_space says {stated[name]}. "
                f"Take {name} out of that file."
            )
    if stated.get("chunk_steps", CHUNK_STEPS) != CHUNK_STEPS:
        raise AdpError(
            f"The checkpoint's chunk length is {stated['chunk_steps']} steps (chunk_steps), and only {CHUNK_STEPS} "
            "can run. Fine-tune it with `adp train --base`, or use another checkpoint."
        )
    if stated.keys() != RECIPE:
        _refuse_other_recipes(checkpoint)
    normalisation: Normalisation = stated.get("normalisation", "quantiles")
    return normalisation


def _refuse_other_recipes(checkpoint: Checkpoint) -> None:
    # Every key counts, not only the chosen one, since one run trained them all.
    for key in checkpoint.document(FILE):
        for word, recipe in OTHER_RECIPES.items():
            if word in key.lower() and "libero" not in key.lower():  # OFT looks for `libero` first
                raise AdpError(
                    f"The checkpoint was trained on '{key}', for which OFT uses {recipe}, and only a chunk length of "
                    f"{CHUNK_STEPS} can run. If it was trained with {CHUNK_STEPS}, state chunk_steps and "
                    "normalisation in an action space file. Otherwise fine-tune it with `adp train --base`."
                )


def read_quantiles(checkpoint: Checkpoint, key: str, kind: str, values: int, normalisation: Normalisation) -> Quantiles:
    try:
        return Quantiles.of(checkpoint.document(FILE)[key][kind], values, normalisation)
    except (KeyError, TypeError, ValueError) as error:
        raise AdpError(
            f"{checkpoint.path(FILE)} has no usable '{kind}' statistics under '{key}' ({error!r}). "
            "Use the file that was saved with these weights."
        ) from error
