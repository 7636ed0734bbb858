"""Arm profiles, and the settings that go with them."""

import re

import numpy as np
import pytest
from common import ROOT

from adp_ros.assembly import check_space, make_controller
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import Chunk
from adp_ros.control.poses import ArmInfo, compose, difference, invert, is_near_proprio_jump
from adp_ros.errors import AdpError
from adp_ros.files import CONFIG, read_yaml
from adp_ros.ros import topics
from adp_ros.ros.arm.link import optional_interface
from adp_ros.settings import resolve
from adp_ros.settings.arm_profile import read_profile


@pytest.fixture
def own(tmp_path):
    def make(text, name="UR5e.yaml", **settings):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return resolve({"arm": "ros", "arm_profile": tmp_path / name, **settings})

    return make


def test_a_file_overrides_our_profile_and_settings_override_both(own):
    text = "\ufeffController: Servo\r\nbase_frame: base\r\ntool_frame: tcp\r\ntool_offset: [0, 0, 1, 0, 0, 0]\r\n"
    profile = read_profile(own(text))
    assert (profile.command_topic, profile.tool_frame) == ("/servo_node/delta_twist_cmds", "tcp")
    profile = read_profile(own(text, pose_topic="/p", command_topic="/c"))
    assert (profile.command_topic, profile.pose_topic, profile.base_frame, profile.tool_frame) == (
        "/c",
        "/p",
        "base",
        "",
    )
    assert read_profile(resolve({"arm": "ros", "arm_profile": "SERVO", "pose_topic": "/p"})).base_frame == ""


def test_the_manuals_profiles_load(own):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ros-arms.md").read_text(), re.S)
    assert [read_profile(own(block)).has_gripper for block in blocks] == [True, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pose_topic: /p", "does not name its controller"),
        ("controller: servo\ncomand_topic: /c", "Did you mean 'command_topic'"),
        ("controller: servo\ntool_frame: tcp", "needs a base_frame"),
        ("controller: pose\npose_topic: /p\ntool_frame: tcp", "both pose_topic and tool_frame"),
        ("controller: pose\ngripper_topic: /g\ngripper_closed: 1", "needs gripper_open and gripper_closed"),
        ("controller: pose\ngripper_joint: finger", "not how to command it"),
        ("controller: pose\ntool_offset: [0, 0, 150, 0, 0, 0]", "in metres"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cure(own, text, message):
    with pytest.raises(AdpError, match=message):
        read_profile(own(text))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"arm_profile": "servo"}, "Add arm:=ros"),
        ({"arm": "ros", "arm_profile": "srevo"}, "Did you mean 'servo'"),
        ({"arm": "ros", "arm_profile": "absent.yaml"}, "absent.yaml"),
        ({"arm": "ros", "max_speed_m_s": 0.5}, "raise top_speed_m_s"),
        ({"use_sim_time": "True"}, "use_sim_time is true"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(given, message):
    with pytest.raises(AdpError, match=message):
        read_profile(resolve(given))


def test_use_sim_time_is_refused_in_a_params_file_too(tmp_path):
    (tmp_path / "lab.yaml").write_text("/**:\n  ros__parameters:\n    use_sim_time: true\n")
    with pytest.raises(AdpError, match="use_sim_time is true"):
        resolve({"params_file": tmp_path / "lab.yaml"})


def test_a_missing_message_package_is_named():
    with pytest.raises(AdpError, match=r"needs absent_msgs/msg/Thing.*ros-\$ROS_DISTRO-absent-msgs"):
        optional_interface("absent_msgs/msg/Thing")


def test_a_faster_arm_is_believed_and_may_go_faster(own):
    settings = own("controller: pose", max_speed_m_s=0.5, max_acceleration_m_s2=2, workspace=[-2, 2] * 3)
    for top_m_s, plays in ((0.5, True), (0.2, False)):
        controller = make_controller(settings, ArmInfo("arm", "base", [], top_speeds=(top_m_s, 1.0)))
        for node in ("camera", "inference"):
            controller.watchdog.heartbeat(node)
        assert controller.receive(Chunk(1.0, 0.1, np.tile([0.7, 0, 0, 0, 0, 0, 1], (8, 1))), 1.0) is plays


def test_one_ros_arms_checkpoint_does_not_move_another(own):
    space = ActionSpace.read(CONFIG / "action_spaces/kortex.yaml").model_copy(update={"arm": "ros/ur5e"})
    assert check_space(own("controller: servo"), space, space).arm == "ros/ur5e"
    with pytest.raises(AdpError, match="for the arm ros/ur5e"):
        check_space(own("controller: servo", name="franka.yaml"), space, space)


def test_a_pose_composed_with_its_inverse_is_unchanged():
    for frame, offset in np.random.default_rng(0).uniform(-2, 2, (30, 2, 6)):
        assert np.abs(difference(compose(compose(frame, offset), invert(offset)), frame)).max() < 1e-9
    assert compose(np.array([1, 0, 0, 0, 0, np.pi / 2]), np.eye(6)[0])[:3] == pytest.approx([1, 1, 0])


def test_the_doctors_cure_takes_a_tool_away_from_proprios_jump():
    down_about_y = np.array([0, 0, 0, 0, np.pi, 0])
    assert is_near_proprio_jump(down_about_y)
    assert not is_near_proprio_jump(compose(down_about_y, np.eye(6)[5] * 1.571))


def test_rviz_shows_topics_that_we_publish():
    displays = read_yaml(CONFIG / "adp.rviz")["Visualization Manager"]["Displays"]
    shown = {display[key]["Value"] for display in displays for key in display if key.endswith("Topic")}
    ours = (topics.ROBOT_DESCRIPTION, topics.PLANNED_PATH, topics.MEASURED_POSE, topics.overlay("scene"))
    assert shown == {f"/adp/{topic}" for topic in ours}
