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
        self.task = task
        self.finished = 0
        self.successes = 0
        self.success_time_s = 0.0  # summed over the successes
        self.outcome = ""  # of the last finished episode
        self.over = False
        self._world = world
        self._seeds = seeds
        self._repeat = repeat
        self._distractors = distractors
        self._judged = judged  # if not, only `reset` ends an episode
        self._returning = False  # to the start pose, between episodes
        self._our_homing = 0  # the controller's count of homings, when we last sent the arm back
        self._table_is_laid = False  # for the episode that the arm is returning to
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
        if controller.state is not State.STOPPED:  # homing drops old chunks and opens the fingers
            self._return_to_start(controller, now_s, table_is_laid=True)

    def tick(self, controller: Controller, now_s: float) -> None:
        if not controller.watchdog.ready:
            return
        if controller.faulted and not self._repeat:
            self.over = True

        # A user's stop, start or home takes over from the way back, which is then taken again after their `start`.
        if controller.state not in (State.HOMING, State.HOME) or controller.homings != self._our_homing:
            self._returning = False
        if self._returning:
            if controller.state is State.HOME and not controller.watchdog.fault():
                self._returning = False
                if not self._table_is_laid:
                    self._begin()
                controller.start(now_s)
        elif controller.state in (State.WAITING, State.RUNNING) and self._judged:
            self._advance(controller, now_s)

    def _begin(self) -> None:
        self.seed = next(self._seeds)
        self.task.arrange(self._world, self.seed, self._distractors)
        self._elapsed_s = 0.0
        self._leave_at_s = math.inf  # until the episode has an outcome
        self._returning = False

    def _advance(self, controller: Controller, now_s: float) -> None:
        self._elapsed_s += TICK_S
        if self._leave_at_s == math.inf:
            self._judge()
        elif self._elapsed_s >= self._leave_at_s:
            if self._repeat:
                self._return_to_start(controller, now_s, table_is_laid=False)
            else:
                self.over = True

    def _judge(self) -> None:
        if self.task.succeeded(self._world):
            self.outcome = "success"
            self.successes += 1
            self.success_time_s += self._elapsed_s
        elif self._elapsed_s >= TIME_LIMIT_S:
            self.outcome = "timeout"
        else:
            return
        self.finished += 1
        self._leave_at_s = self._elapsed_s + LINGER_S

    def _return_to_start(self, controller: Controller, now_s: float, table_is_laid: bool) -> None:
        controller.home(now_s, START_POSE, gripper_open=True)
        self._returning = True
        self._our_homing = controller.homings
        self._table_is_laid = table_is_laid
