"""From a frame to a chunk: which frame is due, whether to prune, and what the model's numbers mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from adp_ros.control import poses
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS, Chunk
from adp_ros.control.gate import Gate
from adp_ros.control.gate.driver import GateDriver
from adp_ros.control.history import History
from adp_ros.control.poses import Array
from adp_ros.control.schedule import Schedule

FINGERS_MOVING_RAD_PER_STEP = 0.01


class ModelOutput(Protocol):
    """What the planner and its callers read of `adp_ros.policy.Prediction`."""

    @property
    def actions(self) -> Array: ...
    @property
    def kept(self) -> list[int] | None: ...
    @property
    def stages_s(self) -> dict[str, float]: ...
    @property
    def sequence(self) -> int: ...
    @property
    def llm_flops(self) -> int: ...
    @property
    def refresh(self) -> str | None: ...


class Predictor(Protocol):
    """The model, as one run of calls sees it. `adp_ros.policy.Session` is one."""

    def predict(
        self,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: Array | None,
        keep: float,
        view_weights: Sequence[float] | None,
        center_crop: bool,
        stamp_s: float,
    ) -> ModelOutput: ...

    def reset(self) -> None: ...


@dataclass(frozen=True)
class Plan:
    """One call of the model: the chunk for the driver, and how it came about."""

    chunk: Chunk
    prediction: ModelOutput
    reason: str  # the gate's, or why reuse refreshed its store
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
        model: Predictor,
        space: ActionSpace,
        gate: Gate,
        keep: float,
        replan_steps: int,
        stopwatch_s: Callable[[], float],
    ) -> None:
        """`stopwatch_s` only times the model; no decision reads it."""
        self.space = space
        self.keep = keep
        self.history = History()
        self._model = model
        self._gate_driver = GateDriver(gate)
        self._stopwatch_s = stopwatch_s
        self._step_s = 1 / space.rate_hz
        self._open_loop = replan_steps == CHUNK_STEPS
        self._frames = Schedule(replan_steps * self._step_s)
        self.reset()

    def reset(self) -> None:
        """Start the gate and the pruning method afresh, for a new episode or instruction."""
        self._gate_driver.reset()
        self._model.reset()
        self._windows = Schedule(CHUNK_STEPS * self._step_s)

    def due(self, stamp_s: float) -> bool:
        """Whether the model should run on the frame with this stamp."""
        if self._open_loop:
            return self._frames.due(stamp_s, early_share=0)
        return self._frames.due(stamp_s)

    def plan(self, stamp_s: float, images: Sequence[Array | bytes], instruction: str) -> Plan | None:
        """None if the arm reported nothing at the time of this frame."""
        window = self.history.window(stamp_s, self._step_s)
        if window is None:
            return None
        return self.plan_after(window, stamp_s, images, instruction)

    def plan_after(
        self,
        window: tuple[Array, Array, Array],
        stamp_s: float,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: Array | None = None,
    ) -> Plan:
        """`window` is as `History.window` gives it. A data set brings its own `proprio`, which may be another arm's."""
        commanded, measured, fingers_rad = window
        self._frames.take(stamp_s)
        keep = self._choose_keep(stamp_s, commanded, measured, fingers_rad)

        space = self.space
        tool_pose = measured[-1]
        if space.proprio == "none":
            proprio = None
        elif proprio is None:
            proprio = poses.proprio(tool_pose, fingers_rad[-1])
        started_s = self._stopwatch_s()
        prediction = self._model.predict(
            images, instruction, proprio, keep, space.view_weights, space.center_crop, stamp_s
        )
        model_s = self._stopwatch_s() - started_s

        actions = space.to_base_twists(prediction.actions, tool_pose)
        plan = Plan(
            chunk=Chunk(stamp_s, self._step_s, actions),
            prediction=prediction,
            reason=prediction.refresh or self._gate_driver.gate.reason,
            travel_m=self._gate_driver.gate.travel_m,
            fresh=self._gate_driver.is_fresh,
            started_s=started_s,
            model_s=model_s,
        )
        self._gate_driver.answered(actions)
        return plan

    def sent(self, stamp_s: float, delay_s: float) -> None:
        """The chunk left `delay_s` after its frame came. In open loop, the next look waits until it has played."""
        if self._open_loop:
            self._frames.next_s = stamp_s + delay_s + self._frames.period_s

    def _choose_keep(self, stamp_s: float, commanded: Array, measured: Array, fingers_rad: Array) -> float:
        """Ask the gate what share of the visual tokens this call gets."""
        until_window_ends_s = self._windows.next_s - stamp_s
        ends_window = self._open_loop or until_window_ends_s < self._step_s / 2
        if ends_window:
            self._windows.take(stamp_s)
        fingers_move = np.abs(fingers_rad[-1] - fingers_rad[-2]).max() > FINGERS_MOVING_RAD_PER_STEP
        prune = self._gate_driver.decide(commanded, measured, ends_window, fingers_move)
        return self.keep if prune else 1.0
