"""Frames to chunks: geometry, action spaces, scheduling and the gate's inputs."""

from types import SimpleNamespace

import numpy as np
import pytest
from ideal_arm import START, Rig
from scipy.spatial.transform import Rotation

from adp_ros.assembly import check_space, make_gate, make_planner
from adp_ros.control import Gate, poses
from adp_ros.control.action_space import ActionSpace
from adp_ros.errors import AdpError
from adp_ros.files import CONFIG
from adp_ros.policy import Policy
from adp_ros.settings import resolve

SPACE_FILE = CONFIG / "action_spaces/jaco2.yaml"
SPACE = ActionSpace.read(SPACE_FILE)


def planner_for(gate="guarded", actions=None, space=SPACE, **settings):
    def predict(images, instruction, proprio, keep, *_):
        return SimpleNamespace(
            actions=np.ones((8, 7)) if actions is None else actions, kept=None if keep == 1 else [0], refresh=None
        )

    return make_planner(
        resolve(settings), SimpleNamespace(predict=predict, reset=lambda: None), space, Gate.preset(gate)
    )


def report(planner, stamp_s, commanded=START, measured=START):
    planner.history.commanded.add(stamp_s, commanded)
    planner.history.measured.add(stamp_s, measured)
    planner.history.fingers_rad.add(stamp_s, np.zeros(2))


def test_difference_undoes_integrate_in_the_base_frame():
    rng = np.random.default_rng(0)
    for pose, twist in zip(rng.uniform(-3, 3, (100, 6)), rng.uniform(-1, 1, (100, 6)), strict=True):
        np.testing.assert_allclose(poses.difference(poses.integrate(pose, twist, 1), pose), twist, atol=1e-9)
    turned = poses.integrate(START, np.array([0, 0, 0, 0, 0, np.pi / 2]), 1)
    np.testing.assert_allclose(Rotation.from_rotvec(turned[3:]).apply([1, 0, 0]), [0, 1, 0], atol=1e-9)


def test_proprio_is_continuous_while_the_tool_points_down():
    for turn in np.random.default_rng(0).normal(0, 0.05, (100, 6)):
        pose = poses.integrate(START, turn, 1)
        values = poses.proprio(pose, np.array([0.1, 0.2]))
        assert np.abs(values[3:6] - START[3:]).max() < 0.4
        assert np.abs(poses.difference(values[:6], pose)).max() < 1e-9


def test_units_frames_and_gripper_are_converted():
    changes = {"frame": "tool", "linear_m_s_per_unit": 0.5, "angular_rad_s_per_unit": 2.0}
    space = SPACE.model_copy(update=changes | {"gripper_open": -1, "gripper_closed": 1})
    converted = space.to_base_twists(np.tile([0, 0.2, 0.1, 0, 0, 0.5, -1], (8, 1)), START)
    np.testing.assert_allclose(converted[0], [0, -0.1, -0.05, 0, 0, -1, 1], atol=1e-9)
    np.testing.assert_allclose(converted[5, :2], [-0.1 * np.sin(0.5), -0.1 * np.cos(0.5)], atol=1e-9)


def test_an_action_space_as_people_save_it(tmp_path):
    text = SPACE_FILE.read_text().replace("base", "Base").replace("1.0", "1").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "é space.yaml").write_bytes(text.encode(encoding))
        assert ActionSpace.find(tmp_path / "é space.yaml", tmp_path, "") == SPACE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("frame:", "fram:", "Did you mean 'frame'"),
        ("frame: base", "", "frame: Field required"),
        ("format: 1", "format: 2", "format"),
        ("[scene]", "[wrist, scene]", "views must be"),
        ("open: 1", "open: 0", "must differ"),
        ("[scene]", "[scene", "Cannot read"),
    ],
)
def test_a_faulty_action_space_is_named(tmp_path, old, new, message):
    (tmp_path / "space.yaml").write_text(SPACE_FILE.read_text().replace(old, new))
    with pytest.raises(AdpError, match=message):
        ActionSpace.read(tmp_path / "space.yaml")


LIBERO, SIM = ActionSpace.read(CONFIG / "action_spaces/libero.yaml"), SPACE.model_copy(update={"made_for": "sim"})
REAL = {"arm": "jaco2", "camera": "0"}
REAL_GEN3 = {"arm": "kortex", "address": "127.0.0.1", "camera": "0"}
GEN3 = ActionSpace.read(CONFIG / "action_spaces/kortex.yaml")
UNNAMED = SPACE.model_copy(update={"arm": None})


@pytest.mark.parametrize(
    ("settings", "space", "own_space", "message"),
    [
        ({}, None, None, "units and frames are unknown"),
        ({}, LIBERO, None, "LIBERO"),
        ({}, SPACE, LIBERO, "LIBERO"),
        (REAL, SIM, SIM, "made for a simulator"),
        (REAL, SPACE, SIM, "made for a simulator"),
        (REAL, SPACE.model_copy(update={"rate_hz": 20}), SPACE, "own rate"),
        (REAL | {"wrist_camera": "1"}, SPACE, None, "Leave out the wrist"),
        (REAL, SPACE.model_copy(update={"views": ("scene", "wrist")}), None, "Set wrist_camera"),
        (REAL, GEN3, GEN3, "for the arm kortex, and jaco2"),
        ({}, GEN3, GEN3, "for the arm kortex, and sim"),
        (REAL_GEN3, SPACE, None, "for the arm jaco2, and kortex"),
        (REAL, UNNAMED, GEN3, "for the arm kortex"),
        (REAL, SPACE, GEN3, "trained on the arm kortex, but action_space says jaco2"),
        (REAL_GEN3, UNNAMED, UNNAMED, "add the line `arm: kortex` to the action_space.yaml"),
        (REAL | {"action_space": "lab.yaml"}, UNNAMED, None, "add the line `arm: jaco2` to lab.yaml"),
    ],
)
def test_the_arm_never_moves_on_a_guessed_or_foreign_action_space(settings, space, own_space, message):
    with pytest.raises(AdpError, match=message):
        check_space(resolve(settings), space, own_space)


@pytest.mark.parametrize(
    ("settings", "space", "own_space", "arm"),
    [
        (REAL_GEN3, GEN3, GEN3, "kortex"),
        (REAL_GEN3, GEN3, UNNAMED, "kortex"),
        (REAL, UNNAMED, SPACE, "jaco2"),
        (REAL | {"dry_run": True}, UNNAMED, UNNAMED, None),
        (REAL_GEN3 | {"dry_run": True}, SIM, SIM, "jaco2"),
        ({}, UNNAMED, UNNAMED, None),
    ],
)
def test_a_checkpoint_runs_on_its_own_arm_and_wherever_no_real_arm_moves(settings, space, own_space, arm):
    assert check_space(resolve(settings), space, own_space).arm == arm


def test_the_shipped_spaces_differ_only_in_their_arm():
    assert SPACE.model_copy(update={"arm": "kortex"}) == GEN3


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("instruction:", "instruction", ""),
        ("instruction: ' '", "instruction", ""),
        ("instruction: pick\xa0it\xa0up\xa0", "instruction", "pick it up"),
        ("keep:", "keep", 0.5),
        ("arm:", "arm", None),
        ("arm: Kortex", "arm", "kortex"),
        ("arm: sim", "arm", "jaco2"),
    ],
)
def test_values_read_as_in_a_params_file(tmp_path, line, field, value):
    (tmp_path / "space.yaml").write_text(SPACE_FILE.read_text().replace("arm: jaco2", line), encoding="utf-8")
    assert getattr(ActionSpace.read(tmp_path / "space.yaml"), field) == value


@pytest.mark.parametrize("key", ["libero_spatial", "libero_10_no_noops", "LIBERO-Goal", "libero"])
def test_every_libero_key_counts_as_libero(tmp_path, key):
    assert ActionSpace.find(None, tmp_path, key) == LIBERO


def test_choosing_an_action_space_does_not_hide_the_checkpoints_own():
    policy = Policy.load(device="cpu", action_space="jaco2")
    assert (policy.action_space.made_for, policy.own_action_space.made_for) == ("real", "sim")


@pytest.mark.parametrize("replan_steps", [1, 8])
def test_frames_stay_due_when_the_clock_is_set_back(replan_steps):
    planner = planner_for(replan_steps=replan_steps)
    for stamp_s in (5000.0, 1400.0, 1401.0):
        report(planner, stamp_s)
        assert planner.due(stamp_s) and planner.plan(stamp_s, [], "go") and not planner.due(stamp_s + 0.03)


@pytest.mark.parametrize("camera_hz", [10, 12, 15, 25, 29.97, 30, 60])
@pytest.mark.parametrize("replan_steps", [1, 4])
def test_any_camera_rate_gives_the_same_chunk_rate(camera_hz, replan_steps):
    planner, count = planner_for(replan_steps=replan_steps), 0
    stamps_s = np.arange(0, 12, 1 / camera_hz)
    for stamp_s in stamps_s + np.random.default_rng(0).normal(0, 0.002, len(stamps_s)):
        report(planner, stamp_s)
        count += planner.due(stamp_s) and planner.plan(stamp_s, [], "").chunk.stamp_s == stamp_s
    assert count == pytest.approx(120 / replan_steps, abs=1)


def test_open_loop_looks_again_only_after_the_chunk_has_played():
    planner = planner_for(replan_steps=8)
    report(planner, 5.0)
    planner.plan(5.0, [], "")
    planner.sent(5.0, 0.3)
    assert not planner.due(6.09) and planner.due(6.11)


def test_no_chunk_without_a_report_from_the_arm():
    planner = planner_for()
    assert planner.plan(5.0, [], "") is None
    report(planner, 4.0)
    assert planner.plan(5.0, [], "") is None


def drive(planner, rig, calls):
    plans = []
    for _ in range(calls):
        rig.send(vx=0.05)
        for _ in range(10):
            measured = rig.pose
            rig.run(0.01)
            report(planner, rig.now_s, rig.command.pose, measured)
        plans.append(planner.plan(rig.now_s, [], ""))
    return plans


def test_a_block_restores_full_vision_at_the_next_call():
    planner, rig = planner_for(), Rig(delivered=0.8, workspace="-1,1,-1,1,0,1")
    reasons = [plan.reason for plan in drive(planner, rig, 20)][7:]
    assert reasons == ["warm_up"] + ["coarse"] * 12
    rig.delivered = 0.0
    assert all(
        plan.kept is None and plan.reason in ("lagging", "still") for plan in drive(planner, rig, 18)
    )  # then it stops
    commanded, measured, _ = planner.history.window(rig.now_s, 0.1)
    assert commanded[-1, 0] - commanded[0, 0] == pytest.approx(0.04, abs=0.001) and np.ptp(measured[:, 0]) == 0


def test_a_coming_grasp_restores_full_vision():
    actions = np.ones((8, 7))
    planner, rig = planner_for(actions=actions), Rig()
    drive(planner, rig, 10)
    actions[7, 6] = 0
    assert [plan.reason for plan in drive(planner, rig, 2)] == ["coarse", "gripping"]


@pytest.mark.parametrize("seed", range(5))
def test_every_answer_is_played_as_the_model_gave_it(seed):
    rng, answers, settings = np.random.default_rng(seed), [], resolve({})

    def predict(images, instruction, proprio, keep, *_):
        gripper = np.full(8, rng.integers(2))
        answers.append(np.column_stack([rng.uniform(-0.1, 0.1, (8, 6)) * rng.integers(2), gripper]))
        return SimpleNamespace(actions=answers[-1].copy(), kept=None if keep == 1 else [keep], refresh=None)

    planner = make_planner(settings, SimpleNamespace(predict=predict, reset=lambda: None), SPACE, make_gate(settings))
    plans = drive(planner, Rig(workspace="-1,1,-1,1,0,1"), 30)
    np.testing.assert_array_equal([plan.chunk.actions for plan in plans], answers)
    assert {plan.kept and plan.kept[0] for plan in plans} == {None, 0.5}


@pytest.mark.parametrize(("answer", "reason"), [(1.2, ""), (-0.3, ""), (100, "wrong_units"), (-6, "wrong_units")])
def test_a_gripper_in_other_units_stops_the_arm(answer, reason):
    planner, rig = planner_for(actions=np.tile([0.0] * 6 + [answer], (8, 1))), Rig()
    rig.run(0.01)
    report(planner, rig.now_s)
    chunk = planner.plan(rig.now_s, [], "").chunk
    rig.controller.receive(chunk, rig.now_s)
    assert rig.controller.stop_reason == reason
    assert reason or set(chunk.actions[:, 6]) <= {0, 1}
