"""Run the task in the live graph: once, again and again, or as a program hands out tasks."""

import math
from collections.abc import Iterator

from adp_ros.control.controller import Controller
from adp_ros.control.stops import POLICY_STATES, RESTS, State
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
        keep_scene: bool = False,
    ) -> None:
        self.task = task
        self.is_scored = True  # False while the instruction asks for something that we cannot judge.
        self.ended = 0  # This counts all episodes, and `finished` only those that tell how good the policy is.
        self.steered = 0
        self.finished = 0
        self.successes = 0
        self.success_time_s = 0.0  # summed over the successes
        self.outcome = ""  # of the last episode that ended
        self.over = False
        self._world = world
        self._seeds = seeds
        self._repeat = repeat
        self._distractors = distractors
        self._judged = judged  # if not, only `reset` ends an episode
        self._always_keeps_scene = keep_scene
        self._returning = False  # to the start pose, between episodes
        self._our_homing = 0  # the controller's count of homings, when we last sent the arm back
        self._table_is_laid = False  # for the episode that the arm is returning to
        self._begin()

    def change_task(self, task: Task, is_scored: bool) -> None:
        """The table is laid anew only if it lacks the task's objects."""
        if task is not self.task and not self._distractors and not self._always_keeps_scene:
            task.arrange(self._world, self.seed)
        self.task = task
        self.is_scored = is_scored

    def begin_given_task(self) -> None:
        """A program has given a task. It is an episode in the scene as it is, and none follows it until `reset`."""
        self._begin_judging()
        self.keeps_scene = True

    def reset(self, controller: Controller, now_s: float) -> None:
        """Begin anew at once, with the arm at its start pose. The policy goes on only if it had the arm."""
        is_policys_turn = controller.state in POLICY_STATES or self._is_returning(controller)
        may_go_on = (is_policys_turn and not self.keeps_scene) or not self._judged
        self._world.reset_arm()
        self._begin()
        controller.forget_motion()
        if controller.state is not State.STOPPED:  # homing drops old chunks and opens the fingers
            self._return_to_start(controller, now_s, table_is_laid=True)
            self._returning = may_go_on

    def tick(self, controller: Controller, now_s: float) -> None:
        if not controller.watchdog.ready:
            return
        if controller.faulted and not self._repeat:
            self.over = True

        if controller.state is State.TELEOP:
            self._was_steered = True

        self._returning = self._is_returning(controller)
        if self._returning:
            if controller.state is State.HOME and not controller.watchdog.fault():
                self._returning = False
                has_given_task = self.keeps_scene and self._judged
                if not self._table_is_laid:
                    self._begin()
                if has_given_task:  # which takes the arm by itself, unless its time has run out on the way
                    self.keeps_scene = True
                else:
                    controller.start(now_s)
        elif self._judged and controller.state in (*POLICY_STATES, *RESTS):
            self._advance(controller, now_s)

    def _is_returning(self, controller: Controller) -> bool:
        """A user's stop, start or home takes over from the way back, which is taken again after their `start`."""
        is_our_homing = controller.homings == self._our_homing
        return self._returning and is_our_homing and controller.state in (State.HOMING, State.HOME)

    def _begin(self) -> None:
        self.seed = next(self._seeds)
        self.task.arrange(self._world, self.seed, self._distractors)
        self.keeps_scene = self._always_keeps_scene
        self._begin_judging()

    def _begin_judging(self) -> None:
        self._elapsed_s = 0.0
        self._leave_at_s = math.inf  # until the episode has an outcome
        self._was_steered = False
        self._returning = False

    def _advance(self, controller: Controller, now_s: float) -> None:
        self._elapsed_s += TICK_S
        if self._leave_at_s == math.inf:
            if outcome := self._outcome(controller.state):
                self._end(outcome)
        elif self._elapsed_s >= self._leave_at_s and not self.keeps_scene:
            if self._repeat:
                self._return_to_start(controller, now_s, table_is_laid=False)
            else:
                self.over = True

    def _outcome(self, state: State) -> str:
        """Empty while the episode goes on."""
        if self.is_scored and self.task.succeeded(self._world):
            return "success"
        if state in RESTS and (self.keeps_scene or not self._repeat):
            return state.value
        if self._elapsed_s >= TIME_LIMIT_S and not self.keeps_scene:
            return "timeout"
        return ""

    def _end(self, outcome: str) -> None:
        self.ended += 1
        self._leave_at_s = self._elapsed_s + LINGER_S
        if self._was_steered:
            self.outcome = "steered"
            self.steered += 1
        elif not self.is_scored:
            self.outcome = f"{outcome}, and not scored"
        else:
            self.outcome = outcome
            self.finished += 1
        if self.outcome == "success":
            self.successes += 1
            self.success_time_s += self._elapsed_s

    def _return_to_start(self, controller: Controller, now_s: float, table_is_laid: bool) -> None:
        controller.home(now_s, START_POSE, gripper_open=True)
        self._returning = True
        self._our_homing = controller.homings
        self._table_is_laid = table_is_laid
