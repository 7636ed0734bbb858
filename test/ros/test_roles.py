"""What is refused before any node starts, and where a task's instruction comes from."""

import json
from types import SimpleNamespace
from unittest import mock

import pytest

from adp_ros.errors import AdpError
from adp_ros.nodes.collector import first_instruction
from adp_ros.ros import link, roles
from adp_ros.settings import resolve


@pytest.mark.parametrize(
    ("name", "elsewhere"), [("gate", "robot"), ("pruning", "robot"), ("arm", "policy"), ("task", "policy")]
)
def test_a_missing_plugin_file_is_refused_on_the_machine_that_would_load_it(tmp_path, name, elsewhere):
    given = {name: f"{tmp_path}/mine.py:Mine"}
    with pytest.raises(AdpError, match=f"no file .*mine.py, which {name} names"):
        roles.check_launch(resolve(given))
    roles.check_launch(resolve(given | {"role": elsewhere}))


def test_a_task_gives_the_instruction_unless_one_is_set():
    carrot, both = resolve({"task": "carrot"}), resolve({"task": "carrot", "instruction": "go"})
    assert link.task_instruction(carrot) == first_instruction(carrot) == "put the carrot in the pan"
    assert link.task_instruction(both) is None and first_instruction(both) == "go"
    assert link.task_instruction(resolve({})) is None and first_instruction(resolve({})) == "put the cube on the plate"
    assert first_instruction(resolve({"arm": "jaco2"})) == ""


def test_the_policy_side_hears_a_tasks_instruction_without_loading_the_task(tmp_path):
    path = tmp_path / "task.py"
    path.write_text("from adp_ros.sim.tasks import CubeOnPlate\nclass Mine(CubeOnPlate):\n    instruction = 'mine'\n")
    driver = mock.Mock(settings=resolve({"role": "robot", "task": f"{path}:Mine"}))
    link.announce(driver, mock.Mock())
    announced = driver.create_publisher().publish.call_args.args[0].data
    heard = []
    robot_link = link.RobotLink(mock.Mock(settings=resolve({"role": "policy"})), heard.append)
    with mock.patch("adp_ros.sim.tasks.make_task") as make_task:
        robot_link._on_announcement(SimpleNamespace(data=announced))
    assert [(robot.launch_id, robot.task_instruction) for robot in heard] == [
        (json.loads(announced)["session"], "mine")
    ]
    make_task.assert_not_called()
