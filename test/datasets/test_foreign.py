"""LeRobot data sets from other labs: each layout gives the same steps, and a wrong reading is refused."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from common import edit_json
from mock_hub import mock_hub

from adp_ros.cli.main import main
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import proprio
from adp_ros.datasets.meaning import Rows, find_space, interpret
from adp_ros.datasets.proposal import propose
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError

pytest.importorskip("av")
pytest.importorskip("pyarrow")
import foreign

OURS = find_space("jaco2").model_dump()
FINGERS = {"fingers_open": 0, "fingers_closed": 1}
LAYOUTS = [
    (10, "twist", "rotvec", "rotvec", "base"),
    (30, "twist", "rotvec", "xyzw", "tool"),
    (15, "step", "euler_change", "euler", "base"),
    (5, "step", "rotvec", "euler", "tool"),
    (20, "step", "wxyz", "wxyz", "base"),
    (30, "target", "euler", "euler", "base"),
    (25, "target", "xyzw", "xyzw", "base"),
]


def space_with(data=(), **fields):
    return ActionSpace.model_validate(OURS | fields | {"data": FINGERS | dict(data)})


def assert_is_the_motion(episodes, fps):
    assert len(episodes) == 2
    for number, episode in enumerate(episodes):
        space = episode.space
        steps = np.arange(foreign.SECONDS * space.rate_hz)
        rows = np.ceil(steps * fps / space.rate_hz - 0.5).astype(int)
        for action, state in zip(episode.actions, episode.proprio, strict=True):
            assert space.to_base_twists(action[None], state[:6])[0, :6] == pytest.approx(
                foreign.twist(number), abs=2e-4
            )
        assert episode.actions[:, 6].tolist() == (steps < foreign.CLOSES_AT_S * space.rate_hz).tolist()
        fingers_rad = np.radians(80) * (rows >= foreign.CLOSES_AT_S * fps)
        for state, pose, finger in zip(episode.proprio, foreign.poses(number, fps)[rows], fingers_rad, strict=True):
            assert state == pytest.approx(proprio(pose, [finger, finger]), abs=1e-5)
        assert [images[0][0, 0, 0] / 4 for images in episode.frames()] == pytest.approx(rows, abs=0.01)


@pytest.mark.parametrize(("fps", "actions", "action_rotation", "state_rotation", "frame"), LAYOUTS)
def test_each_layout_gives_the_same_steps_when_stated_and_when_proposed(
    adp, tmp_path, fps, actions, action_rotation, state_rotation, frame
):
    data = {"actions": actions, "action_rotation": action_rotation, "state_rotation": state_rotation}
    names = ["x", "y", "z", {"euler": "roll", "rotvec": "rx"}.get(state_rotation, f"q{state_rotation[0]}")]
    make = partial(foreign.numbers, **data, frame=frame)
    folder = foreign.write(tmp_path / "set", make, fps=fps, dtype="image", names={"motors": names})
    assert_is_the_motion(read_dataset(folder, space_with(data, frame=frame)), fps)

    adp("dataset", "describe", folder, "--out", tmp_path / "space.yaml")
    proposed = find_space(tmp_path / "space.yaml")
    with pytest.raises(AdpError, match="describes a data set and no policy"):
        ActionSpace.find(tmp_path / "space.yaml", tmp_path, "")
    assert (proposed.data.actions, proposed.frame, proposed.arm) == (actions, frame, None)
    assert_is_the_motion(read_dataset(folder, proposed), fps)


def test_millimetres_degrees_and_an_unknown_scale_are_found(adp, tmp_path):
    def make(episode, fps):
        actions, state = foreign.numbers(episode, fps, state_rotation="euler")
        return actions / [0.25, 0.25, 0.25, 0.5, 0.5, 0.5, 1], state * [*[1000] * 3, *[180 / np.pi] * 3, 850]

    folder = foreign.write(tmp_path / "set", make, dtype="image")
    space = ActionSpace.model_validate(yaml.safe_load(adp("dataset", "describe", folder)["yaml"]))
    assert (space.linear_m_s_per_unit, space.angular_rad_s_per_unit) == (0.25, 0.5)
    assert_is_the_motion(read_dataset(folder, space), 10)


@pytest.mark.parametrize(
    ("written", "stated", "words"),
    [
        ({"actions": "target"}, {}, "they are target poses.*fit target poses"),
        ({"actions": "target"}, {"proprio": "none"}, "they are target poses"),
        ({"actions": "step"}, {}, "10 times what the actions ask.*fit changes of pose"),
        ({"actions": "step"}, {"proprio": "none"}, "10 times what the actions ask"),
        ({"frame": "tool"}, {}, "does not follow.*in the tool frame"),
        ({}, {"data": {"actions": "target"}}, "does not follow.*fit velocities"),
        ({}, {"angular_rad_s_per_unit": 0.1}, "turning is 10 times"),
        ({"actions": "target", "action_rotation": "xyzw"}, {}, r"shape \[8\].*fit target poses"),
        ({}, {"data": {"state_rotation": "xyzw"}, "proprio": "none"}, "no unit quaternion"),
    ],
)
def test_a_wrong_reading_is_refused_with_the_right_one(tmp_path, written, stated, words):
    folder = foreign.write(tmp_path, partial(foreign.numbers, **written), dtype="image")
    with pytest.raises(AdpError, match=words):
        read_dataset(folder, space_with(**stated))


def test_targets_without_a_state_and_joints_are_not_taken_for_twists(tmp_path, capsys):
    def targets(episode, fps):
        actions, _ = foreign.numbers(episode, fps, "target")
        return [actions * [1, 1, 1, 0, 0, 0, 1]]

    foreign.write(tmp_path / "bare", targets, columns=["action"], dtype="image")
    with pytest.raises(AdpError, match="never slows down"):
        read_dataset(tmp_path / "bare", space_with(proprio="none"))
    joints = foreign.write(tmp_path / "joints", dtype="image")
    edit_json(joints / "meta/info.json", lambda info: info["features"]["action"].update(names=["shoulder_pan.pos"]))
    with pytest.raises(AdpError, match="joint angles"):
        read_dataset(joints, space_with())
    measured = read_dataset(joints, space_with({"actions": "measured"}))
    assert measured[1].actions[:-1, :6] == pytest.approx(np.tile(foreign.twist(1), (18, 1)), abs=1e-4)
    assert main(["dataset", "describe", str(joints)]) == 2 and "found no action space" in capsys.readouterr().err


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_each_version_is_read_whole_and_no_action_space_is_assumed(adp, tmp_path, version):
    folder = foreign.write(tmp_path, version=version, fps=5, episodes=3)
    episodes = read_dataset(folder, space_with())
    assert [episode.actions[0, 2] for episode in episodes] == pytest.approx([0, 0.01, 0.02], abs=1e-6)
    assert [images[0][0, 0, 0] / 4 for images in episodes[2].frames()] == pytest.approx(np.arange(20) // 2, abs=0.8)
    with pytest.raises(AdpError, match=r"needs --action-space.*fit velocities.*adp dataset describe"):
        read_dataset(folder)
    assert "fit velocities" in " ".join(adp("dataset", "info", folder)["notes"])


@pytest.mark.parametrize(
    ("cameras", "named", "chosen"),
    [
        (["observation.images.image2", "observation.images.image"], None, [1, 0]),
        (["image", "wrist_image"], None, [0, 1]),
        (["top_depth", "top", "eye_in_hand"], None, [1, 2]),
        (["a.left", "a.right", "a.wrist"], ["Right", "a.left"], [1, 0]),
        (["a.left", "a.right", "a.wrist"], None, "which camera is the scene view.*--cameras"),
        (["top", "top_depth"], ["top", "top_depth"], "Unknown colour camera"),
    ],
)
def test_cameras_and_columns_go_by_their_usual_names(tmp_path, cameras, named, chosen):
    foreign.write(tmp_path / "set", cameras=cameras, columns=("actions", "state"), dtype="image", episodes=1)
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(OURS | {"views": ["scene", "wrist"], "data": FINGERS}))
    space = find_space(tmp_path / "space.yaml", named)
    if isinstance(chosen, str):
        with pytest.raises(AdpError, match=chosen):
            read_dataset(tmp_path / "set", space)
    else:
        (episode,) = read_dataset(tmp_path / "set", space)
        assert [image[0, 0, 1] // 80 for image in next(episode.frames())] == chosen


@pytest.mark.parametrize("opened", [-1, 1], ids=["the simulator's gripper", "OFT's"])
def test_libero_is_read_at_its_own_rate(adp, tmp_path, opened):
    folder = foreign.write_libero(tmp_path / "set", opened)
    assert "--action-space libero" in adp("dataset", "describe", folder)["summary"]
    episode = read_dataset(folder, find_space("libero"))[0]
    actions, state = foreign.libero_numbers(0, 10, opened)
    assert np.array_equal(episode.actions[:, :6], np.float32(actions[:, :6]))
    assert np.array_equal(episode.proprio, np.float32(state))
    assert episode.actions[:, 6].tolist() == [1] * 10 + [0] * 10 and episode.space.rate_hz == 20


def test_the_reported_data_sets(shared, tmp_path):
    write = runpy.run_path(str(shared / "reports/lerobot_v3.py"))["write"]
    write(tmp_path, cameras=("top", "second", "wrist"), depth=("second",), per_file=3, stated_file=lambda _: 0)
    episodes = read_dataset(tmp_path, ActionSpace.model_validate(OURS | {"views": ["scene", "wrist"]}))
    assert [(len(episode.actions), len(next(episode.frames()))) for episode in episodes] == [(20, 2)] * 4


def test_a_hub_name_is_downloaded_once_and_only_if_it_can_be_read(tmp_path, monkeypatch):
    newer = foreign.write(tmp_path / "newer", version="v4.0", dtype="image")
    with mock_hub(tmp_path, monkeypatch) as hub:
        hub.add("lab/set", foreign.write(tmp_path / "set"), "dataset")
        hub.add("lab/newer", newer, "dataset")
        assert len(read_dataset(Path("lab/set"), space_with())) == 2
        for name, words in [("lab/newer", "update adp_ros"), ("lab/typo", "is not a folder")]:
            with pytest.raises(AdpError, match=words):
                read_dataset(Path(name), space_with())
        assert not list(tmp_path.glob("hub cache/*newer/**/*.parquet"))
    assert len(list(read_dataset(Path("lab/set"), space_with())[1].frames())) == 20  # with the Hub gone


def test_the_units_of_a_real_arms_small_turns_are_found_despite_its_delay(shared):
    episodes = []
    for path in sorted(shared.glob("samples/footage/*/episode.json")):
        states = np.array(json.loads(path.read_text())["states"])
        changes = np.diff(np.unwrap(states[1:, :6], axis=0), axis=0)
        actions = np.column_stack([changes * np.repeat([20, 10], 3), states[2:, 6]])
        episodes.append(Rows(actions, states[:-2], np.arange(len(actions)) / 5, 5.0))
    space = propose(episodes, [], []).space
    assert (space.linear_m_s_per_unit, space.angular_rad_s_per_unit) == pytest.approx((0.25, 0.5), rel=0.1)
    assert (space.frame, space.data.state_rotation, space.gripper_open) == ("base", "euler", 0)


def test_tool_frame_actions_pass_unchanged_when_the_state_is_no_pose():
    space = ActionSpace.model_validate(OURS | {"frame": "tool", "proprio": "none"})
    actions, joints_rad = np.tile([0.05, 0, 0, 0, 0.1, 0, 1], (9, 1)), np.random.default_rng(0).uniform(-2, 2, (9, 8))
    grid, _ = interpret("one", Rows(times_s=np.arange(9) / 10, actions=actions, state=joints_rad, rate_hz=10), space)
    assert grid.actions == pytest.approx(actions)
