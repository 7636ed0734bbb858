"""Trimming, relabelling, withdrawing and restoring, from the command line to what training reads."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from demos import Tape, moves, picture, sketch

from adp_ros.cli.main import main
from adp_ros.datasets import episodes, review
from adp_ros.datasets.recording import read_tracks
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError
from adp_ros.ros import topics

THERE_AND_BACK = moves((10, 0.1, 1), (10, -0.1, 0))
KILLED = """
import os, pathlib, sys
from adp_ros.cli.main import main
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)
main(["dataset", "relabel", sys.argv[1], "0", "--instruction", "lost"])
"""


@pytest.fixture
def demos(tmp_path):
    for instruction in ("wave", "", "point"):
        sketch(tmp_path / "mes démos", THERE_AND_BACK, instruction=instruction)
    return tmp_path / "mes démos"


def as_trained(folder):
    return [(steps.instruction, len(steps.actions)) for steps in read_dataset(folder)]


def bags(folder):
    return sorted(path.read_bytes() for path in folder.rglob("*.mcap"))


@pytest.mark.parametrize("is_exported", [False, True])
def test_edits_reach_training_and_export_and_can_be_undone(demos, adp, tmp_path, is_exported):
    recorded = bags(demos)
    assert adp("dataset", "info", demos)["episodes"] == len(read_dataset(demos)) == 2
    adp("dataset", "relabel", demos, "--unlabelled", "--instruction", " nod\xa0twice ")
    folder = demos
    if is_exported:
        folder = tmp_path / "exported"
        adp("dataset", "export", demos, folder)
    whole = read_dataset(folder)[0]
    adp("dataset", "trim", folder, "episode_000000", "--start", "0.5", "--end", "1.5")
    adp("dataset", "relabel", folder, "1", "--outcome", "Failure")
    adp("dataset", "withdraw", folder, "2")

    (trimmed,) = read_dataset(folder)
    np.testing.assert_array_equal(trimmed.actions, whole.actions[5:15])
    np.testing.assert_array_equal(next(trimmed.frames())[0], list(whole.frames())[5][0])
    found = adp("dataset", "info", folder)
    assert (found["episodes"], found["steps"], len(found["withdrawn"])) == (1, 10, 1)
    assert adp("dataset", "export", folder, tmp_path / "again")["steps"] == 10

    adp("dataset", "trim", folder, "0")
    adp("dataset", "relabel", folder, "1", "--outcome", "success")
    adp("dataset", "restore", folder, "2")
    assert as_trained(folder) == [("wave", 20), ("nod twice", 20), ("point", 20)]
    assert bags(demos) == recorded


def test_a_restored_episode_takes_no_other_ones_place(demos, adp):
    adp("dataset", "withdraw", demos, f"{demos}/episode_000002/")
    sketch(demos, THERE_AND_BACK, instruction="newer")
    adp("dataset", "restore", demos, "2")
    assert [instruction for instruction, _ in as_trained(demos)] == ["wave", "newer", "point"]


def test_a_bad_edit_is_refused_and_changes_nothing(demos, capsys):
    for arguments, cause in {
        ("trim", "0", "--start", "2.5"): "lasts 2.0 s",
        ("trim", "0", "--start", "1", "--end", "0.5"): "nothing of it is left",
        ("trim", "0", "--start", "-1"): "nothing of it is left",
        ("relabel", "0", "--instruction", " "): "empty",
        ("relabel", "0", "--outcome", "sucess"): "Did you mean 'success'",
        ("relabel", "0"): "a new instruction",
        ("relabel", "--instruction", "all"): "--unlabelled",
        ("withdraw", "0", "7"): "no episode '7'",
        ("restore", "0"): "no withdrawn episode",
    }.items():
        assert main(["dataset", arguments[0], str(demos), *arguments[1:]]) == 2
        assert cause in capsys.readouterr().err
    assert not list(demos.rglob("edits.json")) and len(episodes.saved(demos)) == 3


def test_a_kill_in_the_middle_of_an_edit_loses_nothing(demos, adp):
    adp("dataset", "relabel", demos, "0", "--instruction", "kept")
    assert subprocess.run([sys.executable, "-c", KILLED, demos], check=False).returncode == -signal.SIGKILL
    assert as_trained(demos) == [("kept", 20), ("point", 20)]


def test_info_reads_only_what_has_changed_and_survives_a_damaged_cache(demos, adp, monkeypatch):
    first, read, review_episode = adp("dataset", "info", demos), [], review.review_episode
    monkeypatch.setattr(review, "review_episode", lambda load: read.append(load) or review_episode(load))
    assert adp("dataset", "info", demos) == first and not read
    (demos / ".review_cache").write_bytes(b"no database" * 100)
    assert adp("dataset", "info", demos) == first and len(read) == 3
    adp("dataset", "info", demos)
    read.clear()
    adp("dataset", "relabel", demos, "0", "--outcome", "failure")
    os.truncate(next((demos / "episode_000002").glob("*.mcap")), 2000)
    assert adp("dataset", "info", demos)["episodes"] == 0 and len(read) == 2


def test_a_changed_byte_anywhere_in_a_bag_never_gives_other_numbers(demos):
    episode = demos / "episode_000000"
    (bag,) = episode.glob("*.mcap")
    whole, expected = bag.read_bytes(), read_tracks(episode, ("scene",))
    for place in np.random.default_rng(0).integers(len(whole), size=60):
        bag.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        with suppress(AdpError):
            found = read_tracks(episode, ("scene",))
            np.testing.assert_array_equal(found.actions.values, expected.actions.values)
            np.testing.assert_array_equal(found.poses.values, expected.poses.values)


def test_joint_states_with_velocities_are_read_rightly(tmp_path):
    tape = Tape(tmp_path)
    for now_s in (0.0, 0.1):
        tape.frame(now_s, picture(0))
        tape.pose(now_s, np.zeros(6))
        positions, velocities = np.array([0.3, 0.4]), np.array([8.0, 9.0])
        tape.put(topics.JOINT_STATES, "sensor_msgs/JointState", now_s, ["a", "b"], positions, velocities, np.zeros(0))
    assert read_tracks(tape.save(), ("scene",)).fingers_rad.values.tolist() == [[0.3, 0.4]] * 2
