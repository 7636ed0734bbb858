"""Go on from a trained checkpoint without changing what it does.

A head's outputs and a proprio projector's inputs mean something only under the statistics that they were trained with.
New data needs other statistics, so the change between the two is folded into the head's last layer and the projector's
first. The new ranges hold the old ones too: a narrower one would clip states that the base knew.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown
from adp_ros.policy import statistics
from adp_ros.policy.checkpoint import HEAD, PROPRIO, Checkpoint
from adp_ros.policy.model import Model
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.training.recipe import to_tensor
from adp_ros.training.samples import PROPRIO_VALUES

# If a proprio value's range grows by more than this, the base saw it as all but constant. Folding that in would feed
# the projector inputs far beyond 1, so it starts from the middle of the old range, and learns the value anew.
MAX_RANGE_GROWTH = 20
# No linear map makes up for a difference in these fields, but the base's numbers are still the best start.
UNCONVERTIBLE_FIELDS = ("arm", "rate_hz", "views", "proprio", "center_crop")


@dataclass(frozen=True)
class ValueRange:
    """The real values for which a model has -1 and 1."""

    low: Array
    high: Array

    @classmethod
    def of(cls, quantiles: Quantiles) -> "ValueRange":
        ones = np.ones(len(quantiles.low))
        return cls(quantiles.restore(-ones), quantiles.restore(ones))

    @property
    def middle(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def half_span(self) -> Array:
        return (self.high - self.low) / 2

    def widen(self, entry: dict[str, Any]) -> dict[str, Any]:
        """An entry of dataset_statistics.json, with bounds that hold this range too."""
        normalised = entry.get("mask", True)
        low = np.where(normalised, np.minimum(entry["q01"], self.low), entry["q01"])
        high = np.where(normalised, np.maximum(entry["q99"], self.high), entry["q99"])
        return entry | {"q01": low.tolist(), "q99": high.tolist()}


@dataclass(frozen=True)
class BaseRanges:
    """Those of the base, in the units of the new data."""

    actions: ValueRange
    proprio: ValueRange | None  # None if the base's projector does not read the data's proprio

    def widen(self, stats: dict[str, Any]) -> dict[str, Any]:
        widened = stats | {"action": self.actions.widen(stats["action"])}
        if self.proprio:
            widened["proprio"] = self.proprio.widen(stats["proprio"])
        return widened

    @torch.no_grad()
    def fold(self, model: Model, stats: dict[str, Any]) -> None:
        """Change the base's weights, so that under `stats` they give the real actions that they gave."""
        new = ValueRange.of(Quantiles.of(stats["action"], ACTION_VALUES))
        _fold_actions(model, self.actions, new)
        if self.proprio is not None and model.proprio is not None:
            new = ValueRange.of(Quantiles.of(stats["proprio"], PROPRIO_VALUES))
            _fold_proprio(model, model.proprio, self.proprio, new)


def _fold_actions(model: Model, old: ValueRange, new: ValueRange) -> None:
    scale = to_tensor(model, old.half_span / new.half_span)
    shift = to_tensor(model, (old.middle - new.middle) / new.half_span)
    last_layer = model.head.fc2
    last_layer.weight.mul_(scale[:, None])
    last_layer.bias.mul_(scale).add_(shift)


def _fold_proprio(model: Model, projector: torch.nn.Module, old: ValueRange, new: ValueRange) -> None:
    growth = new.half_span / old.half_span
    offset = (new.middle - old.middle) / old.half_span
    is_kept = growth <= MAX_RANGE_GROWTH
    weight = projector.get_parameter("fc1.weight")
    bias = projector.get_parameter("fc1.bias")
    bias.add_(weight @ to_tensor(model, np.where(is_kept, offset, 0)))
    weight.mul_(to_tensor(model, np.where(is_kept, growth, 0)))


def read_base_ranges(
    base: Checkpoint, space: ActionSpace, stats_key: str | None = None
) -> tuple[BaseRanges | None, str]:
    """The base's ranges if its actions carry over, and a note for the user if they will change.

    `base` is as stored, and `space` is the data's. `stats_key` chooses among several data sets of the base.
    """
    if not any(name.startswith(HEAD) for name in base.shapes):
        if stats_key:
            raise AdpError("The base has no action head, so it has no actions to go on from. Leave out --stats-key.")
        return None, ""
    keys = _candidate_keys(base, stats_key)
    if not keys:
        return None, _only_a_start(f"it has no {statistics.FILE}")

    base_spaces = [ActionSpace.find(None, base.folder, key) for key in keys]
    base_space = base_spaces[0]
    is_for_libero = all(candidate and candidate.made_for == "libero" for candidate in base_spaces)
    if is_for_libero and space.made_for != "libero":
        return None, _only_a_start("it was made for LIBERO")
    if base_space and base_space.frame != space.frame:
        return None, _only_a_start(f"it acts in the {base_space.frame} frame, and the data in the {space.frame} frame")
    try:
        normalisation = statistics.check_recipe(base, base_space, base_space)
    except AdpError:
        return None, _only_a_start("it has, or may have, another chunk length")
    if len(keys) > 1:
        raise AdpError(
            f"The base has the statistics of {len(keys)} data sets ({', '.join(keys)}), and each gives other actions. "
            "Name the one to go on from with --stats-key."
        )

    actions = ValueRange.of(statistics.read_quantiles(base, keys[0], "action", ACTION_VALUES, normalisation))
    projector_shape = base.shapes.get(f"{PROPRIO}.fc1.weight", ())
    reads_proprio = projector_shape[1:] == (PROPRIO_VALUES,)
    if base_space is None:  # its numbers stay as they are, whatever they mean
        base_space = space.model_copy(update={"proprio": space.proprio if reads_proprio else "none"})
    proprio = None
    if reads_proprio and space.proprio != "none" and base_space.proprio == space.proprio:
        proprio = ValueRange.of(statistics.read_quantiles(base, keys[0], "proprio", PROPRIO_VALUES, normalisation))
    actions = ValueRange(_convert(actions.low, base_space, space), _convert(actions.high, base_space, space))

    base_space = base_space.with_arm(space.arm)
    differences = [name for name in UNCONVERTIBLE_FIELDS if getattr(base_space, name) != getattr(space, name)]
    note = ""
    if differences:
        names = ", ".join(differences)
        note = f"The base and the data differ in {names}, so its actions fit the data only after training."
    return BaseRanges(actions, proprio), note


def _candidate_keys(base: Checkpoint, stats_key: str | None) -> list[str]:
    """The base's data sets, or the one that the user has named."""
    keys = list(base.document(statistics.FILE)) if (base.folder / statistics.FILE).is_file() else []
    if not stats_key:
        return keys
    if not keys:
        raise AdpError(f"The base has no data sets in a {statistics.FILE} to choose from. Leave out --stats-key.")
    if stats_key not in keys:
        raise unknown("--stats-key", stats_key, keys)
    return [stats_key]


def _only_a_start(reason: str) -> str:
    return f"The base's actions do not carry over, since {reason}. Its weights are only a start for training."


def _convert(action: Array, old: ActionSpace, new: ActionSpace) -> Array:
    """The same action in the units and the gripper convention of `new`."""
    linear = action[:3] * old.linear_m_s_per_unit / new.linear_m_s_per_unit
    angular = action[3:6] * old.angular_rad_s_per_unit / new.angular_rad_s_per_unit
    open_share = (action[6] - old.gripper_closed) / (old.gripper_open - old.gripper_closed)
    gripper = new.gripper_closed + open_share * (new.gripper_open - new.gripper_closed)
    return np.concatenate([linear, angular, [gripper]])
