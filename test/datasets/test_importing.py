"""Arrays and plain bags become episodes."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from adp_ros import jpeg
from adp_ros.bags.reader import types
from adp_ros.bags.writer import BagWriter
from adp_ros.cli.main import main
from adp_ros.datasets.episodes import saved
from adp_ros.datasets.importing import EpisodeImport
from adp_ros.datasets.importing import make_message as make
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError

FRAME = np.full((12, 16, 3), (200, 100, 20), np.uint8)
TWIST = [0.05, 0, 0, 0, 0, 0.2]
GRIPPER = ["--gripper", "joint_states", "--gripper-joint", "knuckle", "--gripper-open", 0, "--gripper-closed", 0.8]


def pose_at(time_s):
    return [0.3 + 0.05 * time_s, 0, 0.2], Rotation.from_euler("xyz", [np.pi, 0, 0.2 * time_s])


def assert_is_the_motion(episode, rate_hz):
    """Two seconds, in the middle of which the gripper closes."""
    assert len(episode.actions) in (2 * rate_hz - 1, 2 * rate_hz) and episode.space.rate_hz == rate_hz
    assert episode.actions[:, :6] == pytest.approx(np.tile(TWIST, (len(episode.actions), 1)), abs=1e-4)
    assert abs(episode.actions[:, 6].sum() - rate_hz) <= 1 and episode.actions[[0, -1], 6].tolist() == [1, 0]
    assert jpeg.decode(next(episode.frames())[0])[0, 0].tolist() == pytest.approx([200, 100, 20], abs=3)


@pytest.mark.parametrize(("camera_hz", "rate_hz"), [(5, 5), (30, 10)])
def test_arrays_become_an_episode_at_any_rate(tmp_path, camera_hz, rate_hz):
    with EpisodeImport(tmp_path, "push it", arm="franka", rate_hz=rate_hz) as episode:
        for time_s in np.arange(2 * camera_hz + 1) / camera_hz:
            episode.add_frame(time_s, FRAME)
            episode.add_frame(time_s, FRAME, "wrist")
            episode.add_pose(time_s, *pose_at(time_s))
            episode.add_gripper(time_s, float(time_s < 1))
    (found,) = read_dataset(tmp_path)
    assert (found.name, found.space.arm, found.space.views) == (episode.path.name, "franka", ("scene", "wrist"))
    assert_is_the_motion(found, rate_hz)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda episode: None, "5.0 frames a second, too few for 10"),
        (lambda episode: episode.add_frame(9, FRAME / 255), "uint8"),
        (lambda episode: episode.add_frame(0.2, FRAME), "must rise"),
        (lambda episode: episode.add_frame(0, FRAME, "wrist"), "two or more"),
        (lambda episode: episode.add_pose(9, [300, 0, 200], Rotation.identity()), "in metres"),
        (lambda episode: episode.add_pose(9, [0, 0, 0], [0, 0, 0, 1]), "Rotation.from_quat"),
        (lambda episode: episode.add_gripper(0, 255), "from 0 .closed. to 1"),
    ],
)
def test_a_mistake_saves_nothing(tmp_path, mistake, words):
    with pytest.raises(AdpError, match=words), EpisodeImport(tmp_path, "push it") as episode:
        for time_s in (0, 0.2, 0.4):
            episode.add_frame(time_s, FRAME)
            episode.add_pose(time_s, *pose_at(time_s))
        mistake(episode)
    assert saved(tmp_path) == []


def write_bag(folder, slowed=1, stamped=True):
    """`slowed` is how much slower than its stamps it was recorded, as on simulated time."""
    bag = BagWriter(folder)

    def put(topic, kind, time_s, *fields):
        stamp = divmod(round((5 + time_s) * 1e9), 10**9) if stamped else (0, 0)
        message = make(kind, make("std_msgs/Header", make("builtin_interfaces/Time", *stamp), "base"), *fields)
        cdr = bytes(types().serialize_cdr(message, message.__msgtype__))
        bag.write(topic, message.__msgtype__, round((1000 + slowed * time_s) * 1e9), cdr)

    for tick, time_s in enumerate(np.arange(61) / 30):
        put("/cam/color", "sensor_msgs/Image", time_s, 12, 16, "bgr8", 0, 48, FRAME[..., ::-1].ravel())
        put("/cam/depth", "sensor_msgs/Image", time_s, 1, 1, "16UC1", 0, 2, np.zeros(2, np.uint8))
        position, rotation = pose_at(time_s)
        parts = make("geometry_msgs/Point", *position), make("geometry_msgs/Quaternion", *rotation.as_quat())
        for topic in ("/tcp", "/goal") if tick % 3 == 0 else ():
            put(topic, "geometry_msgs/PoseStamped", time_s, make("geometry_msgs/Pose", *parts))
        for name, value in (("elbow", 2.0), ("knuckle", 0.8 * (time_s >= 1))):
            put("/joint_states", "sensor_msgs/JointState", time_s, [name], np.array([value]), np.zeros(0), np.zeros(0))
    bag.close()


@pytest.mark.parametrize("clock", [{"slowed": 3}, {"stamped": False}])
def test_a_plain_bag_becomes_an_episode(adp, tmp_path, capsys, clock):
    write_bag(tmp_path / "bag", **clock)
    command = ["dataset", "import", tmp_path / "bag", "--out", tmp_path / "demos", "--instruction", "push it"]
    for options, words in [
        ([], "with --pose: /tcp, /goal"),
        (["--pose", "/tcp", *GRIPPER[:4]], "give --gripper-open"),
        (["--pose", "/tcp", *GRIPPER, "--gripper-joint", "thumb"], "has the joint 'thumb'"),
    ]:
        assert main([*map(str, command + options)]) == 2 and words in capsys.readouterr().err
    result = adp(*command, "--pose", "/tcp", *GRIPPER)
    assert result["topics"] == {"scene": "/cam/color", "pose": "/tcp", "gripper": "/joint_states"}
    (episode,) = read_dataset(tmp_path / "demos")
    assert_is_the_motion(episode, 10)


def test_real_footage_is_retraced_by_its_actions(shared, tmp_path):
    source = shared / "samples/footage/0001/episode.json"
    states = np.array(json.loads(source.read_text())["states"])
    with EpisodeImport(tmp_path, "pick the block", rate_hz=5) as episode:
        for row, state in enumerate(states):
            episode.add_frame(row / 5, FRAME)
            episode.add_pose(row / 5, state[:3], Rotation.from_euler("xyz", state[3:6]))
            episode.add_gripper(row / 5, 1 - state[6])
    (found,) = read_dataset(tmp_path)
    assert states[0, :3] + found.actions[:, :3].sum(axis=0) / 5 == pytest.approx(states[-1, :3], abs=5e-4)
    assert np.diff(found.actions[:, 6])[np.diff(found.actions[:, 6]) != 0].tolist() == [-1, 1, -1]


def test_a_gripper_that_reports_only_its_changes_leaves_no_gap(tmp_path):
    with EpisodeImport(tmp_path, "push it") as episode:
        episode.add_gripper(0, 1)
        episode.add_gripper(1, 0)
        for time_s in np.arange(61) / 30:
            episode.add_frame(time_s, FRAME)
            episode.add_pose(time_s, *pose_at(time_s))
    (found,) = read_dataset(tmp_path)
    assert_is_the_motion(found, 10)
