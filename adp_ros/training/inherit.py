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
from adp_ros.errors import AdpError
from adp_ros.policy import statistics
from adp_ros.policy.checkpoint import HEAD, PROPRIO, Checkpoint
from adp_ros.policy.model import Model
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.training.recipe import tensor
from adp_ros.training.samples import PROPRIO_VALUES

# If a proprio value's range grows by more than this, the base saw it as all but constant. Folding that in would feed
# the projector inputs far beyond 1, so it starts from the middle of the old range, and learns the value anew.
MAX_RANGE_GROWTH = 20
# No linear map makes up for a difference in one of these, but the base's numbers are still the best start.
CIRCUMSTANCES = ("arm", "rate_hz", "views", "proprio", "center_crop")


@dataclass(frozen=True)
class Range:
    """The real values for which a model has -1 and 1."""

    low: Array
    high: Array

    @classmethod
    def of(cls, quantiles: Quantiles) -> "Range":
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

    actions: Range
    proprio: Range | None  # None if the base's projector does not read the data's proprio

    def widen(self, stats: dict[str, Any]) -> dict[str, Any]:
        widened = stats | {"action": self.actions.widen(stats["action"])}
        if self.proprio:
            widened["proprio"] = self.proprio.widen(stats["proprio"])
        return widened

    @torch.no_grad()
    def fold(self, model: Model, stats: dict[str, Any]) -> None:
        """Change the base's weights, so that under `stats` they give the real actions that they gave."""
        new = Range.of(Quantiles.of(stats["action"], ACTION_VALUES))
        scale = tensor(model, self.actions.half_span / new.half_span)
        shift = tensor(model, (self.actions.middle - new.middle) / new.half_span)
        last = model.head.fc2
        last.weight.mul_(scale[:, None])
        last.bias.mul_(scale).add_(shift)
        if self.proprio is None or model.proprio is None:
            return

        new = Range.of(Quantiles.of(stats["proprio"], PROPRIO_VALUES))
        growth = new.half_span / self.proprio.half_span
        offset = (new.middle - self.proprio.middle) / self.proprio.half_span
        known = growth <= MAX_RANGE_GROWTH
        weight = model.proprio.get_parameter("fc1.weight")
        model.proprio.get_parameter("fc1.bias").add_(weight @ tensor(model, offset * known))
        weight.mul_(tensor(model, growth * known))


def read_base_ranges(base: Checkpoint, space: ActionSpace) -> tuple[BaseRanges | None, str]:
    """`base` is as stored, and `space` is the data's. Also a note for the user, if the base's actions will change."""
    if not any(name.startswith(HEAD) for name in base.shapes):
        return None, ""
    keys = list(base.document(statistics.FILE)) if (base.folder / statistics.FILE).is_file() else []
    if not keys:
        return None, _only_a_start(f"it has no {statistics.FILE}")
    own_spaces = [ActionSpace.find(None, base.folder, key) for key in keys]
    own_space = own_spaces[0]
    if all(own and own.made_for == "libero" for own in own_spaces) and space.made_for != "libero":
        return None, _only_a_start("it was made for LIBERO")
    if own_space and own_space.frame != space.frame:
        return None, _only_a_start(f"it acts in the {own_space.frame} frame, and the data in the {space.frame} frame")
    try:
        normalisation = statistics.check_recipe(base, own_space, own_space)
    except AdpError:
        return None, _only_a_start("it has, or may have, another chunk length")
    if len(keys) > 1:
        raise AdpError(
            f"The base has the statistics of {len(keys)} data sets ({', '.join(keys)}), and each gives other actions. "
            f"Train from a copy of it whose {statistics.FILE} holds only the one to go on from."
        )

    actions = Range.of(statistics.read_quantiles(base, keys[0], "action", ACTION_VALUES, normalisation))
    reads_proprio = base.shapes.get(f"{PROPRIO}.fc1.weight", ())[1:] == (PROPRIO_VALUES,)
    if own_space is None:  # its numbers stay as they are, whatever they mean
        own_space = space.model_copy(update={"proprio": space.proprio if reads_proprio else "none"})
    proprio = None
    if reads_proprio and own_space.proprio == space.proprio != "none":
        proprio = Range.of(statistics.read_quantiles(base, keys[0], "proprio", PROPRIO_VALUES, normalisation))
    actions = Range(_convert(actions.low, own_space, space), _convert(actions.high, own_space, space))

    own_space = own_space.with_arm(space.arm)
    differences = [name for name in CIRCUMSTANCES if getattr(own_space, name) != getattr(space, name)]
    note = f"The base and the data differ in {', '.join(differences)}, so its actions fit the data only after training."
    return BaseRanges(actions, proprio), note if differences else ""


def _only_a_start(reason: str) -> str:
    return f"The base's actions do not carry over, since {reason}. Its weights are only a start for training."


def _convert(action: Array, old: ActionSpace, new: ActionSpace) -> Array:
    """The same action in the units and the gripper convention of `new`."""
    linear = action[:3] * old.linear_m_s_per_unit / new.linear_m_s_per_unit
    angular = action[3:6] * old.angular_rad_s_per_unit / new.angular_rad_s_per_unit
    open_share = (action[6] - old.gripper_closed) / (old.gripper_open - old.gripper_closed)
    gripper = new.gripper_closed + open_share * (new.gripper_open - new.gripper_closed)
    return np.concatenate([linear, angular, [gripper]])
