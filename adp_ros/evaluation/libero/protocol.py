"""One LIBERO trial by OpenVLA-OFT's protocol, with a gate that decides each chunk."""

import math
from dataclasses import dataclass, field

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.gate import Gate
from adp_ros.control.gate.driver import GateDriver
from adp_ros.control.planner import Predictor
from adp_ros.control.poses import Array, integrate
from adp_ros.errors import AdpError
from adp_ros.evaluation.libero.environment import Observation, TaskEnvironment

STEP_LIMITS = {"libero_spatial": 220, "libero_object": 280, "libero_goal": 300, "libero_10": 520, "libero_90": 400}
TRIALS = 50  # per task, which stores as many initial states
SETTLING_STEPS = 10
REST_ACTION = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -1.0]  # no motion, and an open gripper
CAMERAS = {"scene": "agentview_image", "wrist": "robot0_eye_in_hand_image"}
# An action offsets a spring's target, and the free arm covers about this share of it in a step. Given the whole
# offset as its command, the lag guard would trip on every move.
TRAVEL_SHARE = 0.25
FINGERS_MOVING_M_PER_STEP = 0.001


@dataclass
class LiberoTrial:
    task: int
    number: int
    success: bool = False
    steps: int = 0  # after settling
    error: str = ""
    kept: list[int | None] = field(default_factory=list)  # visual tokens, per call; None if not pruned
    reasons: list[str] = field(default_factory=list)  # the gate's, per call

    @property
    def key(self) -> tuple[int, int]:
        return self.task, self.number


@dataclass(frozen=True)
class LiberoProtocol:
    space: ActionSpace
    keep: float
    step_limit: int

    def play(
        self, environment: TaskEnvironment, instruction: str, model: Predictor, gate: Gate, trial: LiberoTrial
    ) -> None:
        """Fills in `trial`. As in OFT, an exception fails it; our own refusals end the run, since they would recur."""
        environment.start(trial.number)
        driver = GateDriver(gate)
        try:
            self._play(environment, instruction, model, driver, trial)
        except AdpError:
            raise
        except Exception as error:
            trial.error = f"{type(error).__name__}: {error}"

    def _play(
        self, environment: TaskEnvironment, instruction: str, model: Predictor, driver: GateDriver, trial: LiberoTrial
    ) -> None:
        space = self.space
        for step in range(1, SETTLING_STEPS + 1):
            observation, _ = environment.step(REST_ACTION, render=step == SETTLING_STEPS)
        prune = driver.decision()  # the arm has not moved yet, so there is nothing to tell the gate
        while True:
            states = [proprio(observation)]
            state = None if space.proprio == "none" else states[0]
            keep = self.keep if prune else 1.0
            frames = images(observation, space.views)
            stamp_s = trial.steps / space.rate_hz
            prediction = model.predict(frames, instruction, state, keep, space.view_weights, space.center_crop, stamp_s)
            trial.kept.append(None if prediction.kept is None else len(prediction.kept))
            trial.reasons.append(prediction.refresh or driver.gate.reason)
            for step, action in enumerate(prediction.actions, 1):
                observation, trial.success = environment.step(to_simulator(action), render=step == CHUNK_STEPS)
                trial.steps += 1
                if trial.success or trial.steps == self.step_limit:
                    return
                states.append(proprio(observation))
            prune = end_window(driver, space, prediction.actions, np.array(states))


def images(observation: Observation, views: tuple[str, ...]) -> list[Array]:
    """Turned by 180 degrees, as the training data was. That leaves them mirrored."""
    return [np.ascontiguousarray(observation[CAMERAS[view]][::-1, ::-1]) for view in views]


def proprio(observation: Observation) -> Array:
    """The hand points down, where the angle is near pi. SciPy would wrap it there and flip the axis."""
    *axis, w = observation["robot0_eef_quat"]
    rotation = np.zeros(3) if abs(w) >= 1 else np.array(axis) * 2 * math.acos(w) / math.sqrt(1 - w * w)
    return np.concatenate([observation["robot0_eef_pos"], rotation, observation["robot0_gripper_qpos"]])


def to_simulator(action: Array) -> list[float]:
    """The model's gripper is 0 closed and 1 open; the simulator's is 1 to close and -1 to open."""
    return [*action[:6].tolist(), float(np.sign(0.5 - action[6]))]


def end_window(driver: GateDriver, space: ActionSpace, actions: Array, states: Array) -> bool:
    """Whether the next call is pruned. `states` holds the proprio before the chunk and after each of its steps."""
    measured = states[:, :6]
    twists = space.to_base_twists(actions.clip(-1, 1), measured[0])  # the simulator clips too
    commanded = [measured[0]]
    for twist in twists[:, :6] * TRAVEL_SHARE:
        commanded.append(integrate(commanded[-1], twist, 1 / space.rate_hz))
    fingers_move = np.abs(states[-1, 6:] - states[-2, 6:]).max() > FINGERS_MOVING_M_PER_STEP
    driver.answered(twists)
    return driver.decide(np.array(commanded), measured, ends_window=True, fingers_move=fingers_move)
