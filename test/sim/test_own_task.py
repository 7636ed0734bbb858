"""A lab's task, from a file outside the package."""

import numpy as np
import pytest
from common import ROOT

from adp_ros.errors import AdpError
from adp_ros.sim import expert
from adp_ros.sim.tasks import CUBE, OUR_TASKS, POT, chosen_task, known_task, make_task, performed_for
from adp_ros.sim.world import World

EXAMPLE = f"{ROOT}/examples/centred_cube.py:CentredCube"
LABS = """
from adp_ros.sim.task import Task
from adp_ros.sim.tasks import CubeOnPlate

class Wordless(Task):
    def layout(self, seed, distractors): ...
    def succeeded(self, world): ...

class Banana(CubeOnPlate):
    target = "banana"

class Mug(CubeOnPlate):
    def layout(self, seed, distractors):
        return {"mug": ((0, -0.5), 0)}

class Lift(CubeOnPlate):
    instruction = "place the red cube on the plate"

    def succeeded(self, world):
        return world.position_m("cube")[2] > 0.05
"""


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "my.py").write_text(LABS)
    return lambda name: f"{tmp_path}/my.py:{name}"


def test_ours_keep_their_names_and_order_and_lend_no_name_to_a_labs(lab):
    assert [task.name for task in OUR_TASKS.values()] == ["pot", "carrot", "cube", "wipe"]
    assert make_task("Cube") is CUBE and make_task(lab("Lift")).name == "Lift"


def test_a_named_task_outranks_the_instruction_but_the_script_does_not_contradict_it():
    assert chosen_task(None, "the pot, please") is POT and chosen_task("cube", "the pot, please") is CUBE
    assert performed_for(None, "pot") is POT
    with pytest.raises(AdpError, match=r"It can: put the cube on the plate\.$"):
        performed_for("the pot, please", "cube")


def test_only_words_that_ask_for_a_task_are_known():
    for task in OUR_TASKS.values():
        assert {known_task(words) for words in (task.instruction.upper(), *task.paraphrases)} == {task}
    assert known_task("Please place the block onto the plate!") is CUBE
    others = ["take the cube off the plate", "put the plate on the cube", "pick up the cube on the plate", "cube", "x"]
    for words in [*others, "do not put the cube on the plate", "put the cube in the pan"]:
        assert known_task(words) is None
        with pytest.raises(AdpError, match="The script cannot do"):
            performed_for(words)


def test_the_example_has_its_own_start_and_a_stricter_test():
    task, world = make_task(EXAMPLE), World()
    task.arrange(world, 0)
    assert world.position_m("plate")[:2] == pytest.approx([0.13, -0.52]) and not task.succeeded(world)
    for aside_m, done in ((0.04, False), (0.01, True)):
        world.place("cube", world.position_m("plate") + np.array([aside_m, 0, 0.03]))
        world.step(np.zeros(6), True, 0.5)
        assert CUBE.succeeded(world) and task.succeeded(world) == done


def test_the_expert_does_the_example():
    task, world = make_task(EXAMPLE), World()
    task.arrange(world, 1)
    for _ in range(200):
        action = expert.plan(world, task, steps=1)[0]
        for _ in range(10):
            world.step(action[:6], bool(action[6]), 0.01)
        if task.succeeded(world):
            return
    pytest.fail("It was not done in 20 s.")


@pytest.mark.parametrize(("name", "cause"), [("Wordless", "no `instruction`"), ("Banana", "banana"), ("Mug", "mug")])
def test_a_faulty_one_is_refused_with_the_cause(lab, name, cause):
    with pytest.raises(AdpError, match=cause):
        make_task(lab(name)).arrange(World(), 0)


def test_a_run_gives_the_policy_its_words_and_is_judged_by_it(launch, lab):
    graph = launch(f"task:={lab('Lift')}", "distractors:=false")
    code, _ = graph.finish()
    assert (code, graph.status("successes")) == (0, "1") and "place the red cube on the plate" in graph.log.read_text()
    assert graph.seen["measured_pose"][-1].pose.position.z > 0.07 and graph.status("gripper") == "closed"
