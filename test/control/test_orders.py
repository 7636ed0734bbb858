"""Settling and tasks, on an ideal arm and a made-up clock."""

import numpy as np
import pytest
from ideal_arm import START, Rig

from adp_ros.control.orders import TaskOrder, TaskRunner
from adp_ros.control.poses import ArmState
from adp_ros.control.settling import Settling
from adp_ros.control.stops import State
from adp_ros.errors import AdpError
from adp_ros.instruction import instruction_digest


class TaskRig(Rig):
    """With a policy that plans for `words`."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.runner, self.words = TaskRunner(self.controller, Settling(2.0, 0.2, 1.0)), "old"

    def give(self, words="old", timeout_s=30):
        self.runner.give(TaskOrder(words, timeout_s), self.now_s, self.now_s)

    def play(self, duration_s, vx=0.02):
        """Returns the tasks that have ended."""
        for tick in range(round(duration_s * 100)):
            self.runner.policy_plans_for(instruction_digest(self.words), self.now_s)
            if tick % 10 == 1 and not self.runner.is_pending:
                self.send(vx=vx)
            self.run(0.01)
            self.runner.watch(self.state, self.command.gripper_open)
            self.runner.update(self.now_s)
        return [f"{end.outcome} {end.reason}".strip() for end in self.runner.ends]


def settles(motion, speed_m_s=0.2):
    """`motion` gives the travel, the fingers and the gripper's order at a time."""
    settling = Settling(2.0, speed_m_s, 1.0)
    for time_s in np.arange(0, 5, 0.01):
        travel, finger_rad, gripper_open = motion(time_s)
        settling.tick(ArmState(START + travel, np.zeros(6), np.full(2, finger_rad)), gripper_open)
        if settling.has_settled:
            return True
    return False


def test_a_tremble_settles_and_slow_work_does_not():
    x, turn, rng = np.eye(6)[0], np.eye(6)[3], np.random.default_rng(0)
    assert settles(lambda t: (rng.uniform(-1e-3, 1e-3, 6), 0.5, True))
    assert not settles(lambda t: (0.003 * t * x, 0.5, True))
    assert not settles(lambda t: (0.02 * t * turn, 0.5, True))
    assert not settles(lambda t: (0 * x, 0.02 * t, False))  # a grasp that takes a minute
    assert not settles(lambda t: (0 * x, 0.5, t % 3 < 1.5))
    assert not settles(lambda t: (0.001 * t * x, 0.5, True), speed_m_s=0.001)


def test_a_settled_arm_is_held_until_there_are_new_words():
    rig = TaskRig()
    rig.play(2.2, vx=0)
    assert rig.controller.state is State.SETTLED
    rig.play(0.5)
    assert rig.controller.state is State.SETTLED and (rig.pose == START).all()
    rig.words = "new"
    rig.play(0.5)
    assert rig.controller.state is State.RUNNING


def test_a_task_moves_nothing_until_the_policy_has_its_words_and_then_settles():
    rig = TaskRig()
    rig.play(2.2, vx=0)
    rig.give("new")
    assert rig.play(0.5) == [] and (rig.pose == START).all()
    rig.words = "new"
    assert rig.play(1) == [] and rig.pose[0] > 0.01
    assert rig.play(2.5, vx=0) == ["settled"]


@pytest.mark.parametrize("words", ["old", "never heard"])
def test_a_task_ends_by_its_timeout_and_late_words_do_not_revive_it(words):
    rig = TaskRig()
    rig.give(words, timeout_s=0.5)
    assert rig.play(0.6) == ["timeout"]
    rig.words = "never heard"
    rig.play(0.5)
    assert rig.controller.state is State.TIMED_OUT and not rig.command.twist.any()


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize(("reason", "state"), [("requested", State.STOPPED), ("teleop", State.TELEOP)])
def test_a_task_never_takes_the_arm_from_a_stop_or_an_operator(before, reason, state):
    rig = TaskRig()
    if not before:
        rig.give()
        rig.play(0.3)
    rig.controller.stop(reason) if reason == "requested" else rig.controller.steer(np.zeros(7), rig.now_s, rig.now_s)
    if before:
        rig.give()
    assert rig.play(0.3) == [f"stopped {reason}"] and rig.controller.state is state


def test_a_task_waits_for_a_move_home_and_is_ended_by_another_or_by_other_words():
    rig = TaskRig()
    rig.controller.home(rig.now_s, START + np.eye(6)[2] * 0.05)
    rig.give()
    assert rig.play(0.3) == [] and rig.controller.state is State.HOMING
    assert rig.play(1.5) == [] and rig.controller.state is State.RUNNING
    rig.give()
    rig.play(0.2)
    rig.words = "new"
    rig.play(0.2)
    rig.give("new")
    rig.controller.home(rig.now_s, START)
    assert rig.play(0.2) == ["stopped replaced", "stopped replaced", "stopped home"]


def test_an_order_is_words_or_json():
    order = TaskOrder("say {é}", 5, "a")
    assert TaskOrder.from_text(order.to_text()) == order and TaskOrder.from_text(" go ") == TaskOrder("go", 30)
    fields = ['"timeout_s": NaN', '"timeout_s": 0', '"timeout_s": "5"', '"timeout": 5', '"id": 1', '"id": "\\ud800"']
    for text in ["", "{", "{}", '{"instruction": 1}', *(f'{{"instruction": "go", {field}}}' for field in fields)]:
        with pytest.raises(AdpError):
            TaskOrder.from_text(text)


def test_the_late_words_of_a_replaced_task_do_not_take_the_timeout_from_the_next():
    rig = TaskRig()
    rig.play(2.2, vx=0)
    rig.give("other")
    rig.give("old", timeout_s=1)
    for rig.words in ("old", "other", "old"):
        rig.play(0.1)
    assert rig.play(1) == ["stopped replaced", "timeout"] and rig.controller.state is State.TIMED_OUT


def test_a_number_too_long_for_python_is_a_bad_order():
    with pytest.raises(AdpError, match="A task is"):
        TaskOrder.from_text('{"instruction": "go", "timeout_s": ' + "9" * 5000 + "}")
