"""`device:=script`: the scripted operator at the controls of a live graph, pressing the buttons too."""

import math

import mujoco

from adp_ros.control.poses import Array
from adp_ros.control.schedule import Schedule
from adp_ros.sim import expert
from adp_ros.sim.episodes import LINGER_S
from adp_ros.sim.operator import ScriptedOperator
from adp_ros.sim.task import TIME_LIMIT_S, Task
from adp_ros.sim.world import World

REPEAT_S = 1.0  # a button that had no effect is pressed again


class Script:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._world = World()  # a copy of the driver's, which `_look` keeps up to date
        self._seed: int | None = None
        self._final_button = ""
        self._end_s = math.inf
        self._last_episode_is_over = False

    def step(self, now_s: float, qpos: Array, seed: int, phase: str) -> tuple[Array | None, str | None]:
        """What to steer with, and which button to press. `phase` is the collector's."""
        if seed != self._seed:
            self._begin(seed)
        if phase in ("idle", "armed"):  # a new scene may be reported before that
            self._last_episode_is_over = True
        if not self._last_episode_is_over:
            return None, None
        if phase == "idle":
            button = None if self._final_button else self._press("record", now_s)
            return None, button
        if not self._final_button:
            self._final_button = "discard"
            self._end_s = now_s + TIME_LIMIT_S
        if phase == "ended" or now_s > self._end_s:  # by a stop, or by the clock
            return None, self._press(self._final_button, now_s)
        if self._steps.due(now_s):
            self._steps.take(now_s)
            self._look(qpos)
            self._action = self._operator.act(self._world)
            if self._final_button == "discard" and self._task.succeeded(self._world):
                self._final_button = "save"
                self._end_s = now_s + LINGER_S
        return self._action, None

    def _begin(self, seed: int) -> None:
        self._seed = seed
        self._operator = ScriptedOperator(seed, self._task)
        self._steps = Schedule(expert.STEP_S)
        self._final_button = ""  # until the recording has begun
        self._end_s = math.inf
        self._pressed_s = -math.inf
        self._last_episode_is_over = False

    def _look(self, qpos: Array) -> None:
        model = self._world.model
        data = self._world.data
        mujoco.mj_differentiatePos(model, data.qvel, expert.STEP_S, data.qpos, qpos)
        data.qpos[:] = qpos
        mujoco.mj_forward(model, data)

    def _press(self, button: str, now_s: float) -> str | None:
        if now_s - self._pressed_s < REPEAT_S:
            return None
        self._pressed_s = now_s
        return button
