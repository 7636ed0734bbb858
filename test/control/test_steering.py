"""Devices, the operator's hold on the arm, and the episode buttons, on a made-up clock."""

import numpy as np
import pytest
from ideal_arm import JACO2, Rig

from adp_ros.control.poses import lengths
from adp_ros.control.stops import State
from adp_ros.errors import AdpError
from adp_ros.sim.script import Script
from adp_ros.sim.tasks import CUBE, performed_for
from adp_ros.sim.world import World
from adp_ros.teleop import devices

RIGHT = np.array([0.1, 0, 0, 0, 0, 0, devices.UNCHANGED])


def down(count, *indices):
    return [int(i in indices) for i in range(count)]


def keys(*names):
    return devices.read("keyboard", [], [key in names for key in devices.KEYS])


def steer(rig, action, duration_s):
    twists = []
    for _ in range(round(duration_s / 0.02)):
        rig.controller.steer(action, rig.now_s, rig.now_s)
        twists.append(rig.run(0.02))
    return np.concatenate(twists)


def test_every_device_means_the_same_by_right_forward_up_and_anticlockwise():
    readings = [
        keys("KeyD", "KeyW", "KeyR", "KeyQ"),
        devices.read("browser", [1, -1, -1, -1], down(6, 4)),
        devices.read("gamepad", [-1, 1, 1, 1, 0, 0], down(21, 9)),
        devices.read("gamepad", [-1, 1, 1, 1, 1, 1, 0, 0], down(11, 4)),
        devices.read("spacemouse", [0.7, -0.7, 0.7, 0, 0, 0.7], [0, 0]),
    ]
    for reading in readings:
        assert reading.held and reading.axes.tolist() == [1, 1, 1, 0, 0, 1]
    twist = devices.ActionMapper(0.1, 0.5, 90).update(keys("KeyW", "KeyI"), True)[0]
    assert twist == pytest.approx([-0.1, 0, 0, 0, 0.5, 0, devices.UNCHANGED])


def test_nothing_moves_without_the_held_control():
    mapper, rng = devices.ActionMapper(0.1, 0.5, 0), np.random.default_rng(0)
    for source, axes, count, shoulder in (("browser", 4, 6, 4), ("gamepad", 6, 21, 9), ("gamepad", 8, 13, 4)):
        for _ in range(100):
            buttons = rng.integers(2, size=count)
            action, _ = mapper.update(devices.read(source, rng.uniform(-2, 2, axes), buttons), True)
            assert (action is not None) == buttons[shoulder]
            assert action is None or (lengths(action[:6]) <= [0.1 + 1e-9, 0.5 + 1e-9]).all()
    assert not devices.read("spacemouse", [0.05] * 6, [0, 1]).held and not keys("ShiftLeft", "Enter").held
    assert not devices.read("gamepad", [0, 0, 1, 0, 0, 1, 0, 0], down(11, 4)).axes.any()  # triggers rest at 1
    for axes, buttons in (([0] * 6, [0] * 12), ([], []), ([np.nan] * 6, [0] * 21)):
        with pytest.raises(AdpError):
            devices.read("gamepad", axes, buttons)


def test_a_button_acts_once_however_long_it_is_held():
    mapper = devices.ActionMapper(0.1, 0.5, 0)
    results = [mapper.update(keys("Space", "Enter"), is_open) for is_open in (True, False, False)]
    assert [(action[6], pressed) for action, pressed in results] == [(0, {"record"}), (0, set()), (0, set())]
    assert mapper.update(keys("KeyW"), False)[0][6] == devices.UNCHANGED
    assert mapper.update(keys("Space"), False)[0][6] == 1


@pytest.mark.parametrize("arm", [{}, JACO2])
def test_release_or_silence_stops_within_100_ms_at_any_speed(arm):
    rng = np.random.default_rng(0)
    for trial in range(20):
        rig = Rig(workspace="-1,1,-1,1,0,1", **arm)
        twists = steer(rig, np.append(rng.uniform(-0.3, 0.3, 6), 1), rng.uniform(0.1, 0.5))
        assert twists[-1].any() and lengths(np.diff(twists, axis=0))[:, 0].max() <= 0.6 * 0.01 + 1e-9
        assert lengths(twists)[:, 0].max() <= 0.2 + 1e-9
        if trial % 2:
            rig.controller.steer(None, rig.now_s, rig.now_s)
        assert not rig.run(0.3)[0 if trial % 2 else 7 :].any() and rig.controller.state is State.TELEOP


def test_the_operator_overrides_the_policy_until_start_but_never_a_stop():
    rig = Rig()
    rig.stream(0.3, vx=-0.1, gripper=0.0)
    assert steer(rig, RIGHT, 0.5)[-1, 0] == pytest.approx(0.1) and rig.command.gripper_open is False
    assert not rig.stream(0.5)[10:].any()
    rig.controller.start(rig.now_s)
    assert rig.stream(0.5)[-1].any()
    for age_s in (0.1, -0.1):
        rig.controller.steer(RIGHT, rig.now_s - age_s, rig.now_s)
        assert rig.controller.state is State.RUNNING
    rig.controller.stop("requested")
    assert not steer(rig, RIGHT, 0.2).any() and rig.controller.stop_reason == "requested"
    for action, reason in ((RIGHT * np.nan, "bad_chunk"), (RIGHT * 100, "wrong_units")):
        rig.controller.start(rig.now_s)
        assert not steer(rig, action, 0.1).any() and rig.controller.stop_reason == reason


def test_teleop_needs_no_policy_and_stays_in_the_workspace():
    rig = Rig(role="teleop", alive=["camera"])
    steer(rig, RIGHT * [2, 0, 0, 0, 0, 0, 1], 3)
    assert 0.29 < rig.pose[0] <= 0.3 and rig.controller.state is State.TELEOP


def test_the_script_refuses_words_that_contradict_what_it_would_do():
    assert performed_for("Cube onto the plate, please") is performed_for(None) is CUBE
    with pytest.raises(AdpError, match="put the carrot in the pan"):
        performed_for("put the cube in the pan")


def test_the_script_goes_on_when_a_new_scene_is_reported_before_the_save():
    script, qpos = Script(CUBE), World().data.qpos
    assert script.step(0.0, qpos, 1, "recording") == (None, None)
    assert script.step(0.1, qpos, 1, "idle") == (None, "record")
