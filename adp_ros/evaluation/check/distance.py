"""How far apart two sets of chunks are. Each set is (calls, 8, 7): twists in the base frame, and the gripper."""

from dataclasses import dataclass

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.gate.driver import HALF_OPEN
from adp_ros.control.poses import Array
from adp_ros.policy.statistics import Quantiles

WHOLE_RANGE = 2.0  # from -1 to 1


@dataclass(frozen=True)
class Ruler:
    """Measures in the model's own range, as training's loss does. Steps that are NaN do not count."""

    unit: Array  # of each of the 7 values: what 1 in that range is in m/s, rad/s or the gripper's opening

    @classmethod
    def of(cls, quantiles: Quantiles, space: ActionSpace) -> "Ruler":
        in_space_units = np.where(quantiles.mask, quantiles.span / WHOLE_RANGE, 1)
        linear_m_s = in_space_units[:3] * space.linear_m_s_per_unit
        angular_rad_s = in_space_units[3:6] * space.angular_rad_s_per_unit
        if space.frame == "tool":  # its axes are not the base frame's
            linear_m_s[:] = linear_m_s.mean()
            angular_rad_s[:] = angular_rad_s.mean()
        return cls(np.array([*linear_m_s, *angular_rad_s, 1.0]))

    def l1(self, chunks: Array, others: Array) -> float:
        """An axis that never moved in training has a tiny unit, so no value counts for more than the whole range."""
        return float(np.nanmean(np.minimum(np.abs(chunks - others) / self.unit, WHOLE_RANGE)))


def linear_mm_s(chunks: Array, others: Array) -> float:
    return 1e3 * float(np.nanmean(np.linalg.norm(chunks[..., :3] - others[..., :3], axis=-1)))


def gripper_mistakes(chunks: Array, others: Array) -> float:
    """The share of steps in which one is open and the other closed. Only `others` may hold NaN."""
    differs = (chunks[..., 6] > HALF_OPEN) != (others[..., 6] > HALF_OPEN)
    return float(np.mean(differs, where=~np.isnan(others[..., 6])))
