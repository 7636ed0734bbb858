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
    "rule": ("never", "always", "extrema", "mean", "ema", "random", "periodic"),
    "between": ("prune", "hold"),
    "distance": ("net", "path"),
    "source": ("commanded", "measured"),
}
STILL_M_PER_STEP = 0.001
# A healthy Jaco2 can fall 20 % short of its command, so the lag guard starts at twice that.
LAG_SHARE = 0.4
LAG_FLOOR_M = 0.005
# The guards look back over each of these. The short ones notice a block at once, and the long one sees through noise.
GUARD_SPANS_STEPS = np.array([1, 2, CHUNK_STEPS])
BRIEF_GUARDS = ("gripping", "still")  # with `brief_guards`, these give one full call when they trip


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
    brief_guards: bool = False
    random_share: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        for name, valid in CHOICES.items():
            if getattr(self, name) not in valid:
                raise unknown(f"gate {name}", getattr(self, name), valid)
        if self.window < 2 or not 0 <= self.random_share <= 1:
            raise AdpError("A gate's window must be at least 2, and its pruned share between 0 and 1.")


class MotionGate(Gate):
    """All our gates are this class, with different configurations."""

    def __init__(self, config: GateConfig) -> None:
        self.config = config
        self._rng = np.random.default_rng(config.seed)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.guard: str | None = None  # the one that gives the next call full vision
        self._tripped_before: str | None = None
        self._recent_travels_m: deque[float] = deque(maxlen=self.config.window)
        self._average_travel_m = 0.0
        self._windows = 0
        self._pruned_in_a_row = 0
        self._phase = self._rng.random() if self.config.rule == "periodic" else 0.0
        self._decide()

    def observe(self, commanded: ArrayLike, measured: ArrayLike) -> None:
        """Close a window, given as two (9, 6) arrays of poses, and decide the next one."""
        self.guard = self._check_guards(commanded, measured, gripper_busy=False)
        poses = commanded if self.config.source == "commanded" else measured
        self.travel_m = self._travel_m(_positions(poses))
        self._recent_travels_m.append(self.travel_m)
        self._windows += 1
        # A running mean gives the newest of n windows a weight of 1/n. The `ema` rule never gives it less than half.
        divisor = min(self._windows, 2) if self.config.rule == "ema" else self._windows
        weight = 1 / divisor
        self._average_travel_m += weight * (self.travel_m - self._average_travel_m)
        self._decide()

    def watch(self, commanded: ArrayLike, measured: ArrayLike, gripper_busy: bool = False) -> None:
        """Check the guards against the last 8 steps. Unlike the rule, they act at any call inside a window."""
        tripped = self._check_guards(commanded, measured, gripper_busy)
        has_had_its_call = self.config.brief_guards and tripped in BRIEF_GUARDS and tripped == self._tripped_before
        self._tripped_before = tripped
        self.guard = None if has_had_its_call else tripped
        self._apply_guard()

    def _check_guards(self, commanded: ArrayLike, measured: ArrayLike, gripper_busy: bool) -> str | None:
        commanded_m = _positions(commanded)
        measured_m = _positions(measured)
        return _tripped_guard(commanded_m, measured_m, gripper_busy) if self.config.guards else None

    def _travel_m(self, positions_m: Array) -> float:
        if self.config.distance == "net":
            return float(np.linalg.norm(positions_m[-1] - positions_m[0]))
        steps_m = np.linalg.norm(np.diff(positions_m, axis=0), axis=1)
        return float(steps_m[steps_m >= self.config.min_step_m].sum())

    def _decide(self) -> None:
        prune, reason = self._rule()
        limit = self.config.max_consecutive
        if prune and limit is not None and self._pruned_in_a_row >= limit:
            prune = False
            reason = "limit"
        if prune:
            self._pruned_in_a_row += 1
        else:
            self._pruned_in_a_row = 0
        self._rule_prunes = prune
        self._rule_reason = reason
        self._apply_guard()

    def _apply_guard(self) -> None:
        self.prune = self._rule_prunes and self.guard is None
        self.reason = self.guard or self._rule_reason

    def _rule(self) -> tuple[bool, str]:
        """Whether to prune the next window, and why."""
        config = self.config
        if config.rule == "never":
            return False, "off"
        if config.rule == "always":
            return True, "steady"
        if config.rule == "random":
            return bool(self._rng.random() < config.random_share), "random"
        if config.rule == "periodic":
            whole_turns, self._phase = divmod(self._phase + config.random_share, 1)
            return bool(whole_turns), "periodic"
        windows_needed = config.window if config.rule == "extrema" else 1
        if self._windows < (config.warm_up or windows_needed):
            return config.initial_pruned, "warm_up"
        if config.rule == "extrema":
            return self._extrema_rule()
        if self.travel_m >= config.mean_share * self._average_travel_m:
            return True, "coarse"
        return False, "fine"

    def _extrema_rule(self) -> tuple[bool, str]:
        earlier_m = list(self._recent_travels_m)[:-1]
        if self.travel_m >= max(earlier_m, default=0):
            return True, "coarse"
        if self.travel_m < min(earlier_m):
            return False, "fine"
        if self.travel_m == min(earlier_m) and self.config.tie_is_minimum:
            return False, "fine"
        if self.config.between == "hold":
            return self._pruned_in_a_row > 0, "between"
        return True, "between"


def _tripped_guard(commanded_m: Array, measured_m: Array, gripper_busy: bool) -> str | None:
    wanted_m = commanded_m[-1] - commanded_m[-1 - GUARD_SPANS_STEPS]
    moved_m = measured_m[-1] - measured_m[-1 - GUARD_SPANS_STEPS]
    lag_m = np.linalg.norm(wanted_m - moved_m, axis=1)
    allowed_lag_m = np.maximum(LAG_SHARE * np.linalg.norm(wanted_m, axis=1), LAG_FLOOR_M)
    if (lag_m > allowed_lag_m).any():
        return "lagging"
    if gripper_busy:
        return "gripping"
    if (np.linalg.norm(moved_m, axis=1) < STILL_M_PER_STEP * GUARD_SPANS_STEPS).any():
        return "still"
    return None


def _positions(window: ArrayLike) -> Array:
    poses = np.asarray(window, float)
    if poses.shape != (CHUNK_STEPS + 1, 6) or not np.isfinite(poses).all():
        raise AdpError(f"A window is 9 finite rows of position and rotation vector, shape (9, 6); got {poses.shape}.")
    return poses[:, :3]
