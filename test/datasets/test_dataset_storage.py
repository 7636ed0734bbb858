import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from demos import Tape, picture
from rosbags.highlevel import AnyReader

from adp_ros.datasets import episodes
from adp_ros.errors import AdpError

KILLED = """
import os, pathlib, sys
from adp_ros.datasets.episodes import EpisodeWriter
writer = EpisodeWriter(pathlib.Path(sys.argv[1]), "adp")
writer.write("x", "std_msgs/msg/String", 0, os.urandom(100_000))
writer.flush()
os.kill(os.getpid(), 9)
"""


def begun(folder, namespace="adp"):
    tape = Tape(folder, namespace)
    tape.frame(0, picture(0))
    tape.writer.flush()
    return tape


def open_bags(folder):
    return list((folder / episodes.OPEN).rglob("*.mcap"))


@pytest.mark.parametrize(("namespace", "topic"), [("/a/b/", "/a/b/episode"), ("/", "/episode")])
def test_an_episode_appears_when_saved_as_a_standard_bag(tmp_path, namespace, topic):
    folder = tmp_path / "mes démos [1]"
    assert episodes.saved(folder) == []
    tape = begun(folder, namespace)
    assert episodes.saved(folder) == []
    episode = tape.save(instruction='wörter: "no"\n')
    tape.writer.discard()
    assert episodes.saved(folder) == [episode] == [folder / "episode_000000"]
    assert episodes.about(episode)["instruction"] == 'wörter: "no"\n'
    with AnyReader([episode]) as reader:
        assert [connection.topic for connection, _, _ in reader.messages()][-1] == topic
    assert open_bags(folder) == []


def test_a_kill_costs_only_the_open_episode(tmp_path):
    first, live = begun(tmp_path).save(), begun(tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False).returncode == -signal.SIGKILL
    assert episodes.saved(tmp_path) == [first]
    assert len(open_bags(tmp_path)) == 2
    begun(tmp_path).writer.discard()
    assert len(open_bags(tmp_path)) == 1
    assert episodes.about(live.save(seed=7))["seed"] == 7


def test_writers_at_once_get_a_number_each(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: begun(tmp_path).save(seed=seed), range(12)))
    assert sorted(episodes.about(path)["seed"] for path in episodes.saved(tmp_path)) == list(range(12))
    assert episodes.saved(tmp_path)[-1].name == "episode_000011"


def test_redo_keeps_every_withdrawn_take(tmp_path):
    taken = [episodes.withdraw(begun(tmp_path).save(seed=seed)) for seed in (1, 2)]
    assert episodes.saved(tmp_path) == []
    assert [episodes.about(path)["seed"] for path in taken] == [1, 2]


def test_a_full_disk_saves_nothing_and_discard_frees_the_space(tmp_path):
    tape = begun(tmp_path)
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), tape.writer._bag._file.fileno())
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        tape.save()
    tape.writer.discard()
    assert episodes.saved(tmp_path) == open_bags(tmp_path) == []


def test_a_bag_cut_anywhere_is_called_damaged(tmp_path):
    episode = begun(tmp_path).save()
    (bag,) = episode.glob("*.mcap")
    for size in range(bag.stat().st_size - 1, -1, -37):
        os.truncate(bag, size)
        with pytest.raises(AdpError, match="cut off or damaged"):
            episodes.about(episode)
