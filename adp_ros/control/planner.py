"""From a frame to a chunk: which frame is due, whether to prune, and what the model's numbers mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from adp_ros.control import poses
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS, Chunk
from adp_ros.control.gate import Gate
from adp_ros.control.history import History
from adp_ros.control.poses import Array
from adp_ros.control.schedule import Schedule

FINGERS_MOVING_RAD_PER_STEP = 0.01


class Prediction(Protocol):
    @property
    def actions(self) -> Array: ...
    @property
    def kept(self) -> list[int] | None: ...
    @property
    def stages_s(self) -> dict[str, float]: ...
    @property
    def sequence(self) -> int: ...


Predict = Callable[[Sequence[Array | bytes], str, Array | None, float, Sequence[float] | None, bool], Prediction]


@dataclass(frozen=True)
class Plan:
    chunk: Chunk
    prediction: Prediction
    reason: str
    travel_m: float  # the gate's δ
    fresh: bool  # the first since a reset
    started_s: float  # of the model, by the stopwatch
    model_s: float

    @property
    def kept(self) -> list[int] | None:
        return self.prediction.kept


class Planner:
    def __init__(
        self,
        predict: Predict,
        space: ActionSpace,
        gate: Gate,
        keep: float,
        replan_steps: int,
        stopwatch_s: Callable[[], float],
    ) -> None:
        """`stopwatch_s` only times the model; no decision reads it."""
        self.space, self.keep, self.history = space, keep, History()
        self._predict, self._gate, self._stopwatch_s = predict, gate, stopwatch_s
        self._step_s, self._open_loop = 1 / space.rate_hz, replan_steps == CHUNK_STEPS
        self._frames = Schedule(replan_steps * self._step_s)
        self.reset()

    def reset(self) -> None:
        """Start the gate afresh, for a new episode or instruction."""
        self._gate.reset()
        self._windows = Schedule(CHUNK_STEPS * self._step_s)
        self._fresh, self._gripper_changes = True, False

    def warm_up(self, instruction: str) -> float:
        """Run every token count that `plan` can ask for, so that no call under way pays for the first.

        Returns the seconds that the slowest took.
        """
        times_s = []
        rng = np.random.default_rng(0)
        images = [rng.integers(256, size=(480, 640, 3), dtype=np.uint8) for _ in self.space.views]
        for keep in {1.0, 1.0 if self._gate.config.rule == "never" else self.keep}:
            started_s = self._stopwatch_s()
            self._call(images, instruction, np.zeros(8), keep)
            times_s.append(self._stopwatch_s() - started_s)
        return max(times_s)

    def due(self, stamp_s: float) -> bool:
        if self._open_loop:
            return self._frames.due(stamp_s, early_share=0)
        return self._frames.due(stamp_s)

    def plan(self, stamp_s: float, images: Sequence[Array | bytes], instruction: str) -> Plan | None:
        """None if the arm reported nothing at the time of this frame."""
        window = self.history.window(stamp_s, self._step_s)
        if window is None:
            return None
        commanded, measured, fingers_rad = window
        self._frames.take(stamp_s)
        if self._open_loop or self._windows.next_s - stamp_s < self._step_s / 2:
            if not self._fresh:
                self._gate.observe(commanded, measured)
            self._windows.take(stamp_s)
        fingers_move = np.abs(fingers_rad[-1] - fingers_rad[-2]).max() > FINGERS_MOVING_RAD_PER_STEP
        self._gate.watch(commanded, measured, self._gripper_changes or fingers_move)

        keep = self.keep if self._gate.prune else 1.0
        started_s = self._stopwatch_s()
        prediction = self._call(images, instruction, poses.proprio(measured[-1], fingers_rad[-1]), keep)
        model_s = self._stopwatch_s() - started_s
        actions = self.space.to_base_twists(prediction.actions, measured[-1])
        chunk = Chunk(stamp_s, self._step_s, actions)
        plan = Plan(chunk, prediction, self._gate.reason, self._gate.travel_m, self._fresh, started_s, model_s)
        self._fresh, self._gripper_changes = False, len(set(actions[:, 6] > 0.5)) > 1
        return plan

    def sent(self, stamp_s: float, delay_s: float) -> None:
        """The chunk left `delay_s` after its frame came. In open loop, the next look waits until it has played."""
        if self._open_loop:
            self._frames.next_s = stamp_s + delay_s + self._frames.period_s

    def _call(self, images: Sequence[Array | bytes], instruction: str, proprio: Array, keep: float) -> Prediction:
        space = self.space
        state = None if space.proprio == "none" else proprio
        return self._predict(images, instruction, state, keep, space.view_weights, space.center_crop)
