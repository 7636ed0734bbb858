"""Playback, limits and stops, on an ideal arm and a made-up clock."""

import numpy as np
import pytest

from adp_ros.control.assembly import make_controller
from adp_ros.control.chunks import Chunk, action_due
from adp_ros.control.controller import TICK_S, WATCHED_NODES, State
from adp_ros.control.poses import difference, integrate
from adp_ros.errors import AdpError
from adp_ros.settings import resolve

START = np.array([0, -0.45, 0.2, np.pi, 0, 0])


def chunk(stamp_s, vx=0.1, gripper=1.0):
    actions = np.zeros((8, 7))
    actions[:, 0], actions[:, 6] = vx, gripper
    return Chunk(stamp_s, 0.1, actions)


class Rig:
    def __init__(self, delivered=1.0, alive=WATCHED_NODES, **settings):
        self.controller = make_controller(resolve(settings), START)
        self.now_s, self.pose, self.delivered, self.alive = 100.0, START, delivered, list(alive)
        self.run(TICK_S)

    def run(self, duration_s):
        twists = []
        for _ in range(round(duration_s / TICK_S)):
            self.now_s += TICK_S
            for node in self.alive:
                self.controller.heartbeat(node)
            self.command = self.controller.tick(self.now_s, self.pose)
            self.pose = integrate(self.pose, self.delivered * self.command.twist, TICK_S)
            twists.append(self.command.twist)
        return np.array(twists)

    def send(self, age_s=0.0, **options):
        self.controller.receive(chunk(self.now_s - age_s, **options), self.now_s)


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
    rng = np.random.default_rng(seed)
    rig = Rig(workspace="-0.1,0.1,-0.55,-0.35,0.1,0.3", blend=rng.choice(["mean", "newest"]))
    twists, positions = [np.zeros(6)], []
    for _ in range(6):
        actions = rng.normal(size=7) * rng.choice([0.1, 1, 1e3]) * (1 + 0.3 * rng.normal(size=(8, 7)))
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
    with pytest.raises(AdpError, match="Call start first"):
        rig.controller.home(rig.now_s)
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
        rig.controller.home(rig.now_s)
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
    assert not rig.run(0.1).any() and not rig.controller.ready
    rig.alive = WATCHED_NODES
    rig.run(0.1)
    rig.send()
    assert rig.run(0.1).any() and rig.controller.state is State.RUNNING


def test_the_drivers_own_pause_is_not_blamed_on_the_other_nodes():
    rig = Rig()
    rig.send()
    rig.controller.tick(rig.now_s + 0.3, rig.pose)
    assert rig.controller.state is State.RUNNING
    rig.controller.tick(rig.now_s + 0.9, rig.pose)
    assert rig.controller.stop_reason == "stale_chunk"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"vx": np.nan}, "bad_chunk"),
        ({"gripper": np.inf}, "bad_chunk"),
        ({"age_s": -1.0}, "bad_chunk"),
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
    rig.pose = integrate(START, np.array([0.1, 0.05, -0.1, 0.3, 0, 0.4]), 1)
    rig.controller.home(rig.now_s)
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
