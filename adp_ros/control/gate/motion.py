"""When to prune. A rule reads how far the tool travelled in each window of 8 steps; guards can overrule it."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.gate.interface import Gate
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown

CHOICES = {
    "rule": ("never", "extrema", "mean", "ema", "random", "periodic"),
    "between": ("prune", "hold"),
    "distance": ("net", "path"),
    "source": ("commanded", "measured"),
}
STILL_M_PER_STEP = 0.001
# A healthy Jaco2 can fall 20 % short of its command, so the lag guard starts at twice that.
LAG_SHARE, LAG_FLOOR_M = 0.4, 0.005


@dataclass(frozen=True)
class GateConfig:
    """docs/gate.md describes each field. The defaults are the ADP authors' code."""

    rule: str = "extrema"
    window: int = 3
    between: str = "prune"
    distance: str = "net"
    min_step_m: float = 0.0
    source: str = "measured"
    warm_up: int | None = None
    initial_pruned: bool = False
    max_consecutive: int | None = 3
    tie_is_minimum: bool = False
    mean_share: float = 1.0
    guards: bool = False
    random_share: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        for name, valid in CHOICES.items():
            if getattr(self, name) not in valid:
                raise unknown(f"gate {name}", getattr(self, name), valid)
        if self.window < 2 or not 0 <= self.random_share <= 1:
            raise AdpError("A gate's window must be at least 2, and its pruned share between 0 and 1.")


class MotionGate(Gate):
    def __init__(self, config: GateConfig) -> None:
        self.config = config
        self._rng = np.random.default_rng(config.seed)
        self.reset()

    def reset(self) -> None:
        """Forget all motion, as at the start of an episode."""
        self._recent_m: deque[float] = deque(maxlen=self.config.window)
        self._windows = self._pruned_in_a_row = 0
        self._average_m = 0.0
        self.travel_m = 0.0
        self.guard: str | None = None  # the one that is tripped
        self._owed = self._rng.random() if self.config.rule == "periodic" else 0.0
        self._decide()

    def observe(self, commanded: ArrayLike, measured: ArrayLike) -> None:
        """Close a window, given as two (9, 6) arrays of poses, and decide the next one."""
        positions_m = _positions(commanded if self.config.source == "commanded" else measured)
        self.watch(commanded, measured)
        if self.config.distance == "net":
            travel_m = float(np.linalg.norm(positions_m[-1] - positions_m[0]))
        else:
            steps_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1)
            travel_m = float(steps_m[steps_m >= self.config.min_step_m].sum())
        self.travel_m = travel_m
        self._recent_m.append(travel_m)
        self._windows += 1
        weight = 1 / (min(self._windows, 2) if self.config.rule == "ema" else self._windows)
        self._average_m += weight * (travel_m - self._average_m)
        self._decide()

    def watch(self, commanded: ArrayLike, measured: ArrayLike, gripper_busy: bool = False) -> None:
        """Check the guards against the last 8 steps. Unlike the rule, they act at any call inside a window."""
        commanded_m, measured_m = _positions(commanded), _positions(measured)
        if not self.config.guards:
            return
        spans = np.array([1, 2, CHUNK_STEPS])  # short ones notice a block at once; the long one sees through noise
        wanted_m, moved_m = (track[-1] - track[-1 - spans] for track in (commanded_m, measured_m))
        allowed_lag_m = np.maximum(LAG_SHARE * np.linalg.norm(wanted_m, axis=1), LAG_FLOOR_M)
        guards = {
            "lagging": (np.linalg.norm(wanted_m - moved_m, axis=1) > allowed_lag_m).any(),
            "gripping": gripper_busy,
            "still": (np.linalg.norm(moved_m, axis=1) < STILL_M_PER_STEP * spans).any(),
        }
        self.guard = next((name for name, tripped in guards.items() if tripped), None)
        self._apply_guard()

    def _decide(self) -> None:
        prune, reason = self._rule()
        limit = self.config.max_consecutive
        if prune and limit is not None and self._pruned_in_a_row >= limit:
            prune, reason = False, "limit"
        self._pruned_in_a_row = self._pruned_in_a_row + 1 if prune else 0
        self._rule_prunes, self._rule_reason = prune, reason
        self._apply_guard()

    def _apply_guard(self) -> None:
        self.prune = self._rule_prunes and self.guard is None
        self.reason = self.guard or self._rule_reason

    def _rule(self) -> tuple[bool, str]:
        config = self.config
        if config.rule == "never":
            return False, "off"
        if config.rule == "random":
            return bool(self._rng.random() < config.random_share), "random"
        if config.rule == "periodic":
            due, self._owed = divmod(self._owed + config.random_share, 1)
            return bool(due), "periodic"
        if self._windows < (config.warm_up or (config.window if config.rule == "extrema" else 1)):
            return config.initial_pruned, "warm_up"
        *earlier_m, travel_m = self._recent_m
        if config.rule != "extrema":
            return (True, "coarse") if travel_m >= config.mean_share * self._average_m else (False, "fine")
        if travel_m >= max(earlier_m, default=0):
            return True, "coarse"
        if travel_m < min(earlier_m) or (config.tie_is_minimum and travel_m == min(earlier_m)):
            return False, "fine"
        return config.between == "prune" or self._pruned_in_a_row > 0, "between"


def _positions(window: ArrayLike) -> Array:
    poses = np.asarray(window, float)
    if poses.shape != (CHUNK_STEPS + 1, 6) or not np.isfinite(poses).all():
        raise AdpError(f"A window is 9 finite rows of position and rotation vector, shape (9, 6); got {poses.shape}.")
    return poses[:, :3]
