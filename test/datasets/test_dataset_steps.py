import os
import pickle

import numpy as np
import pytest
from demos import SPACE, Tape, demonstrate, drive, moves, picture, record, sketch

from adp_ros import jpeg
from adp_ros.control.poses import difference, integrate, lengths, proprio
from adp_ros.datasets import episodes
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError
from adp_ros.sim import tasks
from adp_ros.sim.operator import ScriptedOperator
from adp_ros.sim.world import START_POSE, World

GO = moves((10, 0.05, 1))
either_source = pytest.mark.parametrize("commanded", [True, False], ids=["commands", "poses"])


def only(folder):
    (steps,) = read_dataset(folder)
    return steps


def retrace(steps, start):
    poses = [start]
    for action in steps.actions:
        poses.append(integrate(poses[-1], steps.space.to_base_twists(action[None], poses[-1])[0, :6], 0.1))
    return poses


def test_scripted_demos_hold_full_frames_and_succeed(tmp_path):
    (episode,) = record(tmp_path, 1, 5)
    assert (episodes.about(episode)["outcome"], episodes.about(episode)["seed"]) == ("success", 5)
    steps = pickle.loads(pickle.dumps(only(tmp_path)))  # as a loader's worker would get it
    frames = list(steps.frames())
    assert (len(frames), steps.instruction, steps.space) == (len(steps.proprio), tasks.CUBE.instruction, SPACE)
    assert jpeg.decode(frames[-1][0]).shape == (480, 640, 3)


@either_source
def test_replayed_actions_retrace_a_hesitant_episode_and_succeed(tmp_path, commanded):
    operator, tape, done = ScriptedOperator(3), Tape(tmp_path), [np.eye(7)[6]]

    def act(world):
        pauses = len(done) % 30 < 8
        done.append(done[-1] * np.eye(7)[6] if pauses else operator.act(world))
        return done[-1]

    if not commanded:
        tape.action = lambda *_: None
    demonstrate(tape, 3, act, lambda _: picture(0))
    steps, world = only(tmp_path), World()
    assert len(steps.actions) < len(done) - 15
    tasks.CUBE.arrange(world, 3)
    turned_past_pi = np.linalg.norm(steps.proprio[:, 3:6], axis=1) > np.pi
    assert 0 < turned_past_pi.mean() < 1
    rows = iter([*steps.actions, *[np.eye(7)[6]] * 3])
    poses = [state.pose for _, state, _ in drive(world, lambda _: next(rows, None))][::10]
    errors = [lengths(difference(a, b)) for a, b in zip(poses, steps.proprio[:, :6], strict=False)]
    assert (np.max(errors, axis=0) < (0.008, 0.02)).all()
    assert tasks.CUBE.succeeded(world)


@either_source
@pytest.mark.parametrize("seed", range(4))
def test_actions_integrate_to_the_path_in_any_space_and_across_pi(tmp_path, commanded, seed):
    rng = np.random.default_rng(seed)
    axis = rng.standard_normal(3)
    axis /= np.linalg.norm(axis)
    actions = np.column_stack([rng.uniform(-0.1, 0.1, (24, 3)), axis + rng.uniform(-0.3, 0.3, (24, 3)), np.ones(24)])
    resting = (rng.random(24) < 0.4) & (np.arange(24) < 23)
    actions[resting, :6] = 0
    other = {"frame": "tool", "linear_m_s_per_unit": 0.5, "angular_rad_s_per_unit": 10.0, "gripper_open": -1.0}
    space, start = SPACE.model_copy(update=other if seed % 2 else {}), np.array([0.1, -0.4, 0.3, *(2.9 * axis)])
    path = sketch(tmp_path, actions, start=start, commanded=commanded, space=space)
    assert (path[1:, 3:] * path[:-1, 3:]).sum(axis=1).min() < -9  # the rotation vector does flip
    steps = only(tmp_path)
    assert (steps.actions[:, 6] == space.gripper_open).all()
    wanted = [*path[:-1:10][~resting], path[-1]]
    assert max(np.abs(difference(a, b)).max() for a, b in zip(retrace(steps, start), wanted, strict=True)) < 2e-5
    assert steps.proprio == pytest.approx(np.array([proprio(pose, [0.45] * 2) for pose in wanted[:-1]]), abs=1e-6)


@pytest.mark.parametrize("camera_hz", [15, 27.3, 60])
def test_a_step_has_the_nearest_frames_and_the_state_at_their_stamp(tmp_path, camera_hz):
    sketch(tmp_path, GO, frame_s=1 / camera_hz, space=SPACE.model_copy(update={"views": ("scene", "wrist")}))
    steps = only(tmp_path)
    numbers = np.round(steps.times_s * camera_hz).astype(int)
    assert np.abs(numbers / camera_hz - 0.1 * np.arange(10)).max() <= 0.5 / camera_hz + 1e-6
    assert list(steps.frames()) == [[picture(n), picture(n, "wrist")] for n in numbers]
    assert steps.proprio[:, 0] == pytest.approx(0.05 * numbers / camera_hz, abs=0.05 * 0.0051)


def test_an_action_is_the_mean_over_its_step_whatever_the_ticks(tmp_path):
    tape, rng = Tape(tmp_path), np.random.default_rng(0)
    ticks_ms = np.append(0, rng.integers(2, 30, 80).cumsum())
    speeds = rng.uniform(0.02, 0.1, len(ticks_ms))
    for tick, (now_s, speed) in enumerate(zip(ticks_ms / 1e3, speeds, strict=True)):
        tape.frame(now_s, picture(0))
        tape.pose(now_s, START_POSE)
        tape.joints(now_s, np.zeros(6), np.zeros(2))
        tape.action(now_s, speed * np.eye(6)[0], float(tick != 40))
    tape.save()
    actions, each_ms = only(tmp_path).actions, np.repeat(speeds[:-1], np.diff(ticks_ms))
    assert actions[:, 0] == pytest.approx(each_ms[: len(each_ms) // 100 * 100].reshape(-1, 100).mean(axis=1), abs=1e-6)
    assert np.flatnonzero(actions[:, 6] == 0)[0] == ticks_ms[40] // 100  # a change of one tick is kept


@pytest.mark.parametrize(("commanded", "waits"), [(True, 3 + 6 + 1), (False, 6 + 1)])
def test_waiting_for_the_fingers_is_kept_and_other_waiting_is_not(tmp_path, commanded, waits):
    actions = moves((5, 0, 1), (4, 0.05, 1), (5, 0, 1), (20, 0, 0), (4, 0.05, 0), (15, 0, 1))
    sketch(tmp_path, actions, commanded=commanded, finger_delay_s=0.3)
    steps = only(tmp_path)
    assert steps.actions == pytest.approx(moves((4, 0.05, 1), (waits, 0, 0), (4, 0.05, 0), (waits, 0, 1)), abs=1e-6)
    assert steps.proprio[4, 6] == pytest.approx(0.45)  # told to close before any frame shows it
    assert steps.proprio[4 + waits, 6] == pytest.approx(1.05)


@pytest.mark.parametrize("noise_m", [0.00002, 0.0003])
def test_noise_at_rest_is_idle_and_moves_no_gripper(tmp_path, noise_m):
    sketch(tmp_path, moves((20, 0, 1), (10, 0.05, 1), (20, 0, 1)), commanded=False, noise=noise_m)
    actions = only(tmp_path).actions
    assert actions[:, 6].tolist() == [1] * 10
    assert actions[:, 0].sum() * 0.1 == pytest.approx(0.05, abs=0.002)


@either_source
def test_a_creep_is_not_lost(tmp_path, commanded):
    sketch(tmp_path, moves((30, 0.0008, 1), (1, 0.05, 1)), commanded=commanded)
    assert only(tmp_path).actions[:, 0].sum() == pytest.approx(30 * 0.0008 + 0.05, abs=1e-6)


@either_source
@pytest.mark.parametrize("silent", ["scene", "arm"])
def test_no_chunk_spans_lost_motion_but_a_gap_at_rest_costs_nothing(tmp_path, capsys, commanded, silent):
    def lost(topic, now_s):
        return topic == silent and 1.05 < now_s < 1.45

    sketch(tmp_path, moves((28, 0.05, 1)), commanded=commanded, lost=lost)
    sketch(tmp_path, moves((9, 0.05, 1), (7, 0, 1), (9, 0.05, 1)), commanded=commanded, lost=lost)
    found = read_dataset(tmp_path)
    assert [steps.name for steps in found] == ["episode_000000#1", "episode_000000#2", "episode_000001"]
    assert len(found[2].actions) == 18
    for steps in found:
        assert np.diff(steps.proprio[:, 0]) == pytest.approx(0.1 * steps.actions[:-1, 0], abs=0.002)
    assert "Gaps cost episode_000000" in capsys.readouterr().err


@pytest.mark.parametrize(("silent", "from_s", "to_s"), [("scene", 0, 0.99), ("arm", 0, 0.99), ("arm", 1.005, 3)])
def test_a_topic_that_starts_late_or_ends_early_is_a_gap(tmp_path, adp, silent, from_s, to_s):
    sketch(tmp_path, moves((20, 0.05, 1)), lost=lambda topic, now_s: topic == silent and from_s <= now_s <= to_s)
    (entry,) = adp("dataset", "info", tmp_path)["list"]
    assert (entry["gaps"][0]["at_s"], entry["gaps"][0]["length_s"]) == pytest.approx((from_s, 1), abs=0.11)
    assert only(tmp_path).actions == pytest.approx(GO, abs=1e-6)


def test_what_cannot_be_used_is_left_out_by_name(tmp_path, capsys):
    for options in [{}, {"outcome": "failure"}, {}, {}, {"lost": lambda topic, _: topic == "scene"}]:
        sketch(tmp_path, GO, **options)
    sketch(tmp_path, moves((10, 0, 1)))
    cut, flipped = (next(episode.glob("*.mcap")) for episode in episodes.saved(tmp_path)[2:4])
    os.truncate(cut, cut.stat().st_size // 2)
    data = bytearray(flipped.read_bytes())
    data[data.index(b"JFIF")] ^= 1  # which would still unpack
    flipped.write_bytes(data)
    (tmp_path / "episode_000000" / "._episode_0.mcap").write_bytes(b"left by a copy through macOS")
    (tmp_path / "episode_000009").mkdir()
    (tmp_path / "episode_000000 (copy)").mkdir()
    assert only(tmp_path).name == "episode_000000"
    notes = [line for line in capsys.readouterr().err.splitlines() if "episode_" in line]
    causes = ["(copy)", "failure", "damaged", "damaged", "holds no camera/scene", "all idle", "missing"]
    assert [cause for cause, note in zip(causes, notes, strict=True) if cause not in note] == []


def test_a_clock_that_was_set_back_is_not_sorted_over(tmp_path):
    tape = Tape(tmp_path)
    for now_s in [*np.arange(0, 1, 0.05), *np.arange(0.51, 1, 0.05)]:
        tape.frame(now_s, picture(0))
    tape.save()
    with pytest.raises(AdpError, match="clock was set back"):
        read_dataset(tmp_path)


def test_episodes_of_two_arms_never_merge(tmp_path):
    real = SPACE.model_copy(update={"made_for": "real"})
    sketch(tmp_path, GO, space=real, arm="kortex")
    for given in (None, real.model_copy(update={"arm": None})):
        assert read_dataset(tmp_path, given)[0].space.arm == "kortex"
    with pytest.raises(AdpError, match="you gave is not that of episode_000000: arm jaco2 against kortex"):
        read_dataset(tmp_path, real)
    sketch(tmp_path, GO, space=real, arm="jaco2")
    for given in (None, real.model_copy(update={"arm": None})):
        with pytest.raises(AdpError, match="different action spaces: arm kortex against jaco2"):
            read_dataset(tmp_path, given)


def test_info_does_not_count_an_episode_of_another_arm(adp, tmp_path):
    for arm in ("kortex", "kortex", "jaco2"):
        sketch(tmp_path, GO, space=SPACE.model_copy(update={"made_for": "real"}), arm=arm)
    info = adp("dataset", "info", tmp_path)
    assert (info["episodes"], info["readable"], info["steps"]) == (2, 3, 2 * info["list"][0]["steps"])


def test_a_data_set_has_one_action_space_and_a_known_format(tmp_path, monkeypatch):
    sketch(tmp_path, GO)
    sketch(tmp_path, GO, space=SPACE.model_copy(update={"instruction": "another task"}))
    assert [steps.space for steps in read_dataset(tmp_path)] == [SPACE] * 2
    real = SPACE.model_copy(update={"made_for": "real"})
    with pytest.raises(AdpError, match="you gave is not that of episode_000000: made_for real against sim"):
        read_dataset(tmp_path, real)
    sketch(tmp_path, GO, space=real)
    with pytest.raises(AdpError, match="episode_000000 and episode_000002 have different action spaces"):
        read_dataset(tmp_path)
    episodes.withdraw(episodes.saved(tmp_path)[-1])
    with monkeypatch.context() as newer:
        newer.setattr(episodes, "FORMAT", 2)
        sketch(tmp_path, GO)
    with pytest.raises(AdpError, match=r"has format 2.*Update adp_ros"):
        read_dataset(tmp_path)


def test_a_wrong_folder_is_named_for_what_it_is(tmp_path):
    sketch(tmp_path / "demos", GO)
    (tmp_path / "empty").mkdir()
    for name, cause in {
        "absent": "No such file",
        "empty": "Record some",
        ".": "holds no episode, only demos, empty",
        "demos/episode_000000": "is one bag",
        "demos/episode_000000/metadata.yaml": "Not a directory",
    }.items():
        with pytest.raises(AdpError, match=cause):
            read_dataset(tmp_path / name)
