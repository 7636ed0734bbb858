"""Run the task in the live graph: once, or again and again for a duration."""

import math

from adp_ros.control.controller import TICK_S, Controller, State
from adp_ros.sim import task
from adp_ros.sim.world import World

LINGER_S = 0.5  # after an outcome, so that the hand is seen to leave


class Episodes:
    def __init__(self, world: World, controller: Controller, seed: int, duration_s: float | None) -> None:
        self.finished = self.successes = 0
        self.success_time_s = 0.0  # summed over the successes
        self.outcome = ""  # of the last finished episode
        self.over = False
        self._world, self._controller, self._seed, self._duration_s = world, controller, seed, duration_s
        self._end_s = math.inf
        self._begin()

    def tick(self, now_s: float) -> None:
        controller = self._controller
        if not controller.ready:
            return
        if self._duration_s is not None:
            self._end_s = min(self._end_s, now_s + self._duration_s)
            self.over = now_s >= self._end_s
        elif controller.faulted:
            self.over = True

        if controller.state is State.STOPPED:
            self._returning = False  # only `start` lifts a stop; the way home is then taken again
        elif self._returning:
            if controller.state is State.HOME:
                self._begin()
                controller.start(now_s)
        elif controller.state in (State.WAITING, State.RUNNING):
            self._advance(now_s)

    def _begin(self) -> None:
        task.arrange(self._world, self._seed + self.finished)
        self._elapsed_s, self._leave_at_s, self._returning = 0.0, math.inf, False

    def _advance(self, now_s: float) -> None:
        self._elapsed_s += TICK_S
        if self._leave_at_s == math.inf:
            success = task.succeeded(self._world)
            if success or self._elapsed_s >= task.TIME_LIMIT_S:
                self.outcome = "success" if success else "timeout"
                self.finished += 1
                self.successes += success
                self.success_time_s += success * self._elapsed_s
                self._leave_at_s = self._elapsed_s + LINGER_S
        elif self._elapsed_s >= self._leave_at_s:
            if self._duration_s is None:
                self.over = True
            else:
                self._controller.home(now_s, open_gripper=True)
                self._returning = True
