"""The four models' geometry, and slowing down near what the joints cannot do."""

import json
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from adp_ros.arms.sim import INFO
from adp_ros.assembly import make_controller
from adp_ros.control import description
from adp_ros.control.kinematics import Chain
from adp_ros.control.poses import difference
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.settings import resolve
from adp_ros.sim.world import START_JOINTS_RAD, START_POSE, World

MODELS = ["j2n6s200", "j2n6s300", "j2s6s200", "j2s6s300"]
CHAIN = Chain(INFO.urdf)


@pytest.mark.parametrize("model", MODELS)
def test_against_kinovas_figures(shared, model):
    golden, urdf = json.loads((shared / "hardware/jaco2_fk.json").read_text())["models"][model], description.urdf(model)
    for sample in golden["samples"]:
        pose = np.concatenate([sample["position"], Rotation.from_quat(sample["quaternion_xyzw"]).as_rotvec()])
        assert np.abs(difference(Chain(urdf).pose(np.array(sample["joint_angles"])), pose)).max() < 1e-6
    ours = {joint.get("name"): joint for joint in ElementTree.fromstring(urdf).findall("joint")}
    for joint in golden["chain"] + golden["finger_joints"]:
        origin = [float(v) for key in ("xyz", "rpy") for v in ours[joint["name"]].find("origin").get(key).split()]
        assert origin == pytest.approx(joint["origin_xyz"] + joint["origin_rpy"], abs=1e-6)
        if joint.get("lower") is not None:
            assert float(ours[joint["name"]].find("limit").get("lower")) == joint["lower"]


@pytest.mark.parametrize("model", MODELS)
def test_mujoco_reads_each_description_as_we_do(model):
    loaded = mujoco.MjModel.from_xml_string(description.urdf(model))
    names = description.joint_names(model) + [f"{model}_joint_finger_3"] * (model[5] == "3")
    assert [loaded.joint(i).name for i in range(loaded.njnt)] == names
    data = mujoco.MjData(loaded)
    data.qpos[:6] = np.random.default_rng(0).uniform(1, 5, 6)
    mujoco.mj_kinematics(loaded, data)
    position_m = Chain(description.urdf(model)).pose(data.qpos[:6])[:3]
    assert data.body(f"{model}_end_effector").xpos == pytest.approx(position_m, abs=1e-6)


def twist_for(joints_rad, joints_rad_s):
    return difference(CHAIN.pose(joints_rad + 1e-6 * joints_rad_s), CHAIN.pose(joints_rad)) / 1e-6


def test_joint_speeds_and_ends():
    for joint, speed_rad_s, share in ((0, 0.3, 1), (0, 1.2566, 0.5), (5, -1.6755, 0.5)):
        twist = twist_for(START_JOINTS_RAD, np.eye(6)[joint] * speed_rad_s)
        assert CHAIN.safe_share(twist, START_JOINTS_RAD) == pytest.approx(share, abs=1e-3)
    folded_rad = np.array([*START_JOINTS_RAD[:2], 0.36, *START_JOINTS_RAD[3:]])
    closer, away = (CHAIN.safe_share(twist_for(folded_rad, np.eye(6)[2] * way), folded_rad) for way in (-0.2, 0.2))
    assert (closer, away) == (0, 1)


@pytest.mark.parametrize("goal_m", [(0, -1.5, 0.4), (1.2, -0.6, 0.3), (0, -0.5, 1.5), (0, 0, 0.3)])
def test_reaching_too_far_slows_to_rest_and_the_way_back_is_open(goal_m):
    world, controller = World(), make_controller(resolve({"workspace": "-2,2,-2,2,0,2"}), INFO)
    now_s, joints_rad = 0.0, []
    for goal, ticks in ((np.array([*goal_m, *START_POSE[3:]]), 900), (START_POSE, 1100)):
        controller.home(now_s, goal)
        for _ in range(ticks):
            now_s += 0.01
            for node in WATCHED_NODES:
                controller.watchdog.heartbeat(node)
            command = controller.tick(now_s, world.arm_state())
            world.step(command.twist, None, 0.01)
            joints_rad.append(world.arm_state().joints_rad)
        assert np.linalg.norm(command.twist) < 0.02 and not controller.faulted
    assert np.abs(difference(START_POSE, world.arm_state().pose)).max() < 0.01
    assert np.min(joints_rad, axis=0)[2] > 0.3316 + 0.03
