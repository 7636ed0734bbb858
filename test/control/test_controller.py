"""Playback, limits and stops, on an ideal arm and a made-up clock."""

import numpy as np
import pytest
from ideal_arm import JACO2, START, Rig, chunk

from adp_ros.control.chunks import Chunk, action_due
from adp_ros.control.poses import difference, integrate, lengths
from adp_ros.control.stops import State
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.errors import AdpError


def test_the_due_step_plays_and_overlaps_blend():
    ramp = np.arange(8) / 100
    chunks = [chunk(10.0, ramp), chunk(10.2, 0.06)]
    assert action_due(chunks[:1], 10.35, "mean")[0] == 0.03
    assert action_due(chunks, 10.35, "newest")[0] == 0.06
    assert action_due(chunks, 10.35, "mean")[0] == pytest.approx(0.05)
    assert action_due(chunks, 9.99, "mean") is None and action_due(chunks, 11.01, "mean") is None


@pytest.mark.parametrize("latency_s", [0.02, 0.1, 0.3])
def test_seams_leave_no_trace(latency_s):
    """Every chunk samples one smooth motion, so the stream must follow that motion whatever the latency."""
    rig, errors = Rig(workspace="-1,1,-1,1,0,1"), []
    for _ in range(20):
        rig.send(latency_s, vx=0.05 + 0.03 * np.sin(rig.now_s - latency_s + 0.05 + np.arange(8) / 10))
        for _ in range(round(max(latency_s, 0.1) / TICK_S)):
            errors.append(rig.run(TICK_S)[0, 0] - 0.05 - 0.03 * np.sin(rig.now_s))
    assert np.abs(errors[20:]).max() < 0.002


@pytest.mark.parametrize("seed", range(12))
def test_no_chunk_can_break_the_limits(seed):
    rng, arm = np.random.default_rng(seed), JACO2 if seed % 2 else {}
    rig = Rig(workspace="-0.1,0.1,-0.55,-0.35,0.1,0.3", blend=rng.choice(["mean", "newest"]), **arm)
    twists, positions = [np.zeros(6)], []
    for _ in range(6):
        most = np.array([0.34] * 3 + [1.8] * 3 + [1])  # just short of wrong units
        actions = (rng.normal(size=7) * rng.choice([0.3, 1, 1e3]) * (1 + 0.3 * rng.normal(size=(8, 7)))).clip(
            -1, 1
        ) * most
        for _ in range(rng.integers(1, 20)):
            rig.controller.receive(Chunk(rig.now_s, 0.1, actions), rig.now_s)
            twists += list(rig.run(0.1))
            positions.append(rig.pose[:3] - START[:3])
    speeds = np.linalg.norm(np.reshape(twists, (-1, 2, 3)), axis=2).max(axis=0)
    accelerations = np.linalg.norm(np.diff(twists, axis=0).reshape(-1, 2, 3), axis=2).max(axis=0) / TICK_S
    assert rig.controller.state is State.RUNNING and speeds[0] > 0.05
    assert (speeds <= np.array([0.2, 1.0]) + 1e-9).all()
    assert (accelerations <= np.array([0.6, 2.5]) + 1e-6).all()
    assert np.abs(positions).max() <= 0.1


def test_outside_the_workspace_only_the_way_back_is_open():
    for vx, expected in ((-0.1, 0.0), (0.1, 0.1)):
        rig = Rig(workspace="0.1,0.3,-0.55,-0.35,0.1,0.3")
        rig.send(vx=vx)
        assert rig.run(0.5)[-1, 0] == pytest.approx(expected)


def test_a_chunk_that_runs_out_latches_a_stop():
    rig = Rig()
    rig.send()
    twists = rig.run(0.82)
    assert twists[77, 0] == pytest.approx(0.1) and not twists[-1].any()
    rig.send()
    assert not rig.run(0.3).any() and rig.controller.stop_reason == "stale_chunk"


def test_stop_skips_the_ramp_keeps_the_grip_and_lasts_until_start():
    rig = Rig()
    rig.send(gripper=0.0)
    rig.run(0.3)
    assert rig.command.gripper_open is False
    rig.controller.stop("requested")
    rig.send()
    assert not rig.run(0.2).any() and rig.command.gripper_open is None
    with pytest.raises(AdpError, match="Call recover"):
        rig.controller.home(rig.now_s, START)
    rig.controller.start(rig.now_s)
    rig.send(age_s=0.05)  # planned before the start
    assert not rig.run(0.1).any()
    rig.send()
    assert rig.run(0.1)[[0, -1], 0] == pytest.approx([0.006, 0.06])


@pytest.mark.parametrize("node", WATCHED_NODES)
@pytest.mark.parametrize("homing", [False, True])
def test_a_lost_heartbeat_latches_a_stop(node, homing):
    rig = Rig()
    rig.send()
    rig.run(0.5)
    if homing:
        rig.controller.home(rig.now_s, START)
    rig.alive.remove(node)
    twists = rig.run(0.22)
    assert twists[10].any() and not twists[-1].any() and rig.controller.stop_reason == f"{node}_lost"
    with pytest.raises(AdpError, match=node):
        rig.controller.start(rig.now_s)
    rig.alive.append(node)
    rig.run(0.1)
    assert rig.controller.state is State.STOPPED


def test_a_pause_while_another_node_still_loads_is_no_fault():
    rig = Rig(alive=["camera"])
    rig.alive = []
    rig.run(1.0)
    rig.alive = ["inference"]
    rig.run(0.1)
    rig.send()
    assert not rig.run(0.1).any() and not rig.controller.watchdog.ready
    rig.alive = WATCHED_NODES
    rig.run(0.1)
    rig.send()
    assert rig.run(0.1).any() and rig.controller.state is State.RUNNING


def test_the_drivers_own_pause_is_not_blamed_on_the_other_nodes():
    rig = Rig()
    rig.send()
    rig.controller.tick(rig.now_s + 0.3, rig.state)
    assert rig.controller.state is State.RUNNING
    rig.controller.tick(rig.now_s + 0.9, rig.state)
    assert rig.controller.stop_reason == "stale_chunk"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"vx": np.nan}, "bad_chunk"),
        ({"gripper": np.inf}, "bad_chunk"),
        ({"age_s": -1.0}, "bad_chunk"),
        ({"vx": 0.7}, "wrong_units"),
        ({"vx": 1e308}, "wrong_units"),
        ({"gripper": 100}, "wrong_units"),
        ({"age_s": 0.9}, "late_chunk"),
    ],
)
def test_an_unusable_chunk_latches_a_stop(options, reason):
    rig = Rig()
    rig.send(**options)
    assert not rig.run(0.1).any() and rig.controller.stop_reason == reason


def test_an_older_chunk_is_ignored():
    rig = Rig(blend="newest")
    rig.send()
    rig.send(age_s=0.1, vx=-0.1)
    assert rig.run(0.3)[-1, 0] == pytest.approx(0.1)


def test_open_loop_plays_from_receipt_and_then_holds_without_a_fault():
    rig = Rig(replan_steps=8)
    rig.send(age_s=2.0)
    twists = rig.run(3.0)
    assert twists[77, 0] == pytest.approx(0.1) and not twists[100:].any()
    assert rig.pose[0] == pytest.approx(0.08, abs=0.002) and rig.controller.state is State.WAITING
    rig.run(9)
    rig.send(age_s=6.0)
    assert rig.controller.stop_reason == "late_chunk"


def test_a_hold_ramps_down_and_is_no_fault():
    rig = Rig()
    rig.send()
    rig.run(0.3)
    rig.controller.hold(rig.now_s)
    rig.send(age_s=0.05)
    twists = rig.run(2.0)
    assert twists[0, 0] == pytest.approx(0.094) and not twists[20:].any() and rig.controller.state is State.WAITING


def test_home_arrives_within_the_limits_and_stays():
    rig = Rig(max_speed_m_s=0.05)
    rig.controller.stop("requested")
    rig.pose = integrate(START, np.array([0.1, 0.05, -0.1, 0.3, 0, 0.4]), 1)
    rig.controller.start(rig.now_s)
    rig.controller.home(rig.now_s, START)
    assert np.linalg.norm(rig.run(5)[:, :3], axis=1).max() == pytest.approx(0.05)
    assert np.abs(difference(START, rig.pose)).max() < 0.005
    rig.send()
    assert not rig.run(0.2).any() and rig.controller.state is State.HOME


def test_a_steady_shortfall_does_not_add_up():
    rig = Rig(delivered=0.8)
    for _ in range(12):
        rig.send(vx=0.05)
        rig.run(0.5)
    assert rig.command.pose[0] - rig.pose[0] == pytest.approx(0.01, abs=0.001)


@pytest.mark.parametrize(
    ("settings", "top_m_s"), [({}, 0.2), ({"max_speed_m_s": 0.02}, 0.02), ({"arm": {"top_speeds": (0.05, 1)}}, 0.05)]
)
def test_a_chunk_a_little_too_fast_is_scaled_whole(settings, top_m_s):
    rig = Rig(**settings)
    rig.controller.receive(Chunk(rig.now_s, 0.1, np.tile([0.3, 0, 0, 0, 0, 0.6, 1], (8, 1))), rig.now_s)
    assert rig.run(0.5)[-1] == pytest.approx([top_m_s, 0, 0, 0, 0, 2 * top_m_s])


def test_the_table_raises_the_workspaces_floor():
    rig = Rig(workspace="-1,1,-1,1,-1,1", table_z_m=0.1)
    rig.controller.home(rig.now_s, START - [0, 0, 0.3, 0, 0, 0])
    rig.run(3)
    assert 0.14 <= rig.pose[2] < 0.141


def test_the_gripper_does_not_flicker_near_a_half():
    rig, seen = Rig(blend="newest"), []
    for gripper in (0.5, 0.9, 0.45, 0.55, 0.41, 0.3, 0.55, 0.45, 0.59, 0.7):
        rig.stream(0.1, vx=0, gripper=gripper)
        seen.append(rig.command.gripper_open)
    assert seen == [None] + [True] * 4 + [False] * 4 + [True]


@pytest.mark.parametrize("vx", [0.004, 0.01, 0.03, 0.1])
@pytest.mark.parametrize("dead_band", [(0, 0), (0.02, 0.1), (0.03, 0.2)])
def test_slow_approaches_arrive_through_a_dead_band_and_a_shortfall(vx, dead_band):
    rig = Rig(**JACO2 | {"dead_band": dead_band}, workspace="-1,1,-1,1,0,1")
    rig.stream(6, vx=vx)
    assert rig.pose[0] == pytest.approx(6 * vx, abs=0.008 + 0.11 * vx) and not rig.controller.faulted
    rig.pose = integrate(START, np.array([0.01, -0.02, 0.003, 0.05, 0, -0.1]), 1)
    rig.controller.stop("requested")
    rig.run(0.1)
    rig.controller.start(rig.now_s)
    rig.controller.home(rig.now_s, START)
    rig.run(4)
    assert rig.controller.state is State.HOME and (lengths(difference(START, rig.pose)) < [0.003, 0.02]).all()


def test_a_blocked_arm_does_not_wind_up():
    rig = Rig(**JACO2 | {"delivered": 0})
    assert rig.stream(2.2, vx=0.01)[:, 0].max() == pytest.approx(0.01 + 4 * 0.012)
    rig.delivered = 0.8
    rig.stream(2, vx=0.01)
    assert 0.02 < rig.pose[0] < 0.02 + 0.012
    assert not rig.stream(1, vx=0)[80:].any() and not rig.controller.faulted


@pytest.mark.parametrize("vx", [0.003, 0.014])
def test_a_slow_push_on_an_obstacle_ends_in_a_stop(vx):
    rig = Rig(**JACO2 | {"delivered": 0})
    rig.stream(0.012 / vx + 1.5, vx=vx)
    assert rig.controller.stop_reason == "tracking_error"


@pytest.mark.parametrize("dead_band", [(0.02, 0.1), (0.03, 0.2)])
@pytest.mark.parametrize("vx", [0.02, 0.2])
def test_leaning_on_the_workspace_is_no_fault(dead_band, vx):
    rig = Rig(**JACO2 | {"dead_band": dead_band}, workspace="-1,0.05,-1,1,0,1")
    rig.stream(15, vx=vx)
    assert 0.04 < rig.pose[0] <= 0.05 and not rig.controller.faulted


def test_an_arm_that_something_else_moves_stops_at_once():
    rig = Rig()
    for _ in range(3):
        rig.pose = integrate(rig.pose, np.array([0, 0.1, 0, 0, 0, 0]), 0.1)
        rig.stream(0.1, vx=0.001)
    assert rig.controller.stop_reason == "tracking_error"


def test_a_limit_inside_the_dead_band_is_refused():
    with pytest.raises(AdpError, match="such slow commands"):
        Rig(**JACO2, max_speed_m_s=0.015)


@pytest.mark.parametrize("arm", [{}, JACO2])
@pytest.mark.parametrize(
    ("delivered", "for_s", "stops"), [(0, 1, False), (0.6, 4, False), (0, 2.5, True), (-1, 2, True)]
)
def test_only_sustained_tracking_error_stops(arm, delivered, for_s, stops):
    rig = Rig(**arm, workspace="-2,2,-1,1,0,1")
    rig.stream(2)
    normal, rig.delivered = rig.delivered, delivered
    rig.stream(for_s)
    rig.delivered = normal
    rig.stream(2)
    assert rig.controller.stop_reason == ("tracking_error" if stops else "")
    rig.controller.start(rig.now_s)
    assert rig.stream(2)[-1, 0] > 0.09


@pytest.mark.parametrize("fault", ["camera_silent", "camera_unplugged", "camera_frozen"])
@pytest.mark.parametrize("replan_steps", [1, 8])
def test_a_cameras_fault_latches_a_stop(fault, replan_steps):
    rig = Rig(replan_steps=replan_steps)
    rig.stream(0.3)
    rig.camera_fault = fault
    assert not rig.stream(0.3)[13:].any() and rig.controller.stop_reason == fault
    with pytest.raises(AdpError, match="camera"):
        rig.controller.start(rig.now_s)
    rig.camera_fault = ""
    assert not rig.stream(0.3).any()
    rig.controller.start(rig.now_s)
    assert rig.stream(0.3).any()


def test_equal_frames_of_a_resting_arm_are_no_fault():
    rig = Rig()
    rig.camera_fault = "camera_frozen"
    rig.stream(2, vx=0)
    assert rig.controller.state is State.RUNNING


def test_a_start_before_the_model_is_ready_is_refused_not_remembered():
    rig = Rig(alive=["camera"])
    rig.controller.stop("not_started")
    with pytest.raises(AdpError, match="not ready"):
        rig.controller.start(rig.now_s)
    rig.alive = WATCHED_NODES
    assert not rig.stream(0.5).any()


def test_a_dry_run_shows_the_policys_own_commands_for_as_long_as_it_lasts():
    rig = Rig(**JACO2 | {"delivered": 0}, dry_run="true")
    assert rig.stream(5)[-1, 0] == pytest.approx(0.1)
