"""Run the task in the live graph: once, or again and again."""

import math
from collections.abc import Iterator

from adp_ros.control.controller import Controller
from adp_ros.control.stops import State
from adp_ros.control.tracking import TICK_S
from adp_ros.sim.task import TIME_LIMIT_S, Task
from adp_ros.sim.tasks import CUBE
from adp_ros.sim.world import START_POSE, World

LINGER_S = 0.5  # after an outcome, so that the hand is seen to leave


class Episodes:
    def __init__(
        self,
        world: World,
        seeds: Iterator[int],
        repeat: bool,
        task: Task = CUBE,
        distractors: bool = False,
        judged: bool = True,
    ) -> None:
        self.finished = self.successes = 0
        self.success_time_s = 0.0  # summed over the successes
        self.outcome = ""  # of the last finished episode
        self.over = False
        self.judged = judged  # if not, only `reset` ends an episode
        self._world, self._seeds, self._repeat = world, seeds, repeat
        self.task, self._distractors = task, distractors
        self._homing, self._arranged = 0, False
        self._begin()

    def change_task(self, task: Task) -> None:
        """The table is laid anew only if it lacks the task's objects."""
        if task is not self.task and not self._distractors:
            task.arrange(self._world, self.seed)
        self.task = task

    def reset(self, controller: Controller, now_s: float) -> None:
        """Begin anew at once, with the arm at its start pose. A stop stays latched."""
        self._world.reset_arm()
        self._begin()
        controller.forget_motion()
        if controller.state is not State.STOPPED:  # by way of `home`, which drops old chunks and opens the fingers
            controller.home(now_s, START_POSE, gripper_open=True)
            self._returning, self._homing, self._arranged = True, controller.homings, True

    def tick(self, controller: Controller, now_s: float) -> None:
        if not controller.watchdog.ready:
            return
        if controller.faulted and not self._repeat:
            self.over = True

        # A user's stop, start or home takes over from the way back, which is then taken again after their `start`.
        self._returning &= controller.state in (State.HOMING, State.HOME) and controller.homings == self._homing
        if self._returning:
            if controller.state is State.HOME and not controller.watchdog.fault():
                self._returning = False
                if not self._arranged:
                    self._begin()
                controller.start(now_s)
        elif controller.state in (State.WAITING, State.RUNNING) and self.judged:
            self._advance(controller, now_s)

    def _begin(self) -> None:
        self.seed = next(self._seeds)
        self.task.arrange(self._world, self.seed, self._distractors)
        self._elapsed_s, self._leave_at_s, self._returning = 0.0, math.inf, False

    def _advance(self, controller: Controller, now_s: float) -> None:
        self._elapsed_s += TICK_S
        if self._leave_at_s == math.inf:
            success = self.task.succeeded(self._world)
            if success or self._elapsed_s >= TIME_LIMIT_S:
                self.outcome = "success" if success else "timeout"
                self.finished += 1
                self.successes += success
                self.success_time_s += success * self._elapsed_s
                self._leave_at_s = self._elapsed_s + LINGER_S
        elif self._elapsed_s >= self._leave_at_s:
            if not self._repeat:
                self.over = True
            else:
                controller.home(now_s, START_POSE, gripper_open=True)
                self._returning, self._homing, self._arranged = True, controller.homings, False
