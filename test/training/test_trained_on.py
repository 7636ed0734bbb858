"""What is held out, and what a checkpoint records of its data."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from demos import moves, sketch
from trainings import episode

from adp_ros.cameras.reference import ReferenceView
from adp_ros.datasets.steps import read_dataset
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.sim.tasks import OUR_TASKS
from adp_ros.training.split import held_out


def of_tasks(tasks):
    first = episode(0)
    return [
        replace(first, name=f"episode_{number}", instruction=task, proprio=first.proprio + number)
        for number, task in enumerate(tasks)
    ]


def chosen(episodes, base=None):
    return np.flatnonzero(held_out(episodes, base)).tolist()


def test_every_task_with_two_episodes_is_on_both_sides():
    rng = np.random.default_rng(0)
    for _ in range(50):
        tasks = rng.choice(list("abcdef"), rng.integers(2, 60), p=[0.6, 0.2, 0.1, 0.04, 0.03, 0.03])
        sides = np.array(held_out(of_tasks(tasks)))
        for task in set(tasks):
            own = sides[tasks == task]
            assert len(own) == 1 or 0 < own.sum() <= min(len(own) - 1, 1 + len(own) / 20)
    assert chosen(of_tasks(map(str, range(30)))) == [4, 24]  # each in its own words
    assert chosen(of_tasks("aabcdefg")) == [1]


def test_copies_corrections_and_what_the_base_saw_are_no_test():
    episodes = of_tasks("aaa")
    assert chosen([*episodes, replace(episodes[2], name="copy")]) == [2, 3]
    assert chosen([*episodes[:2], replace(episodes[2], correction=True)]) == [1]
    assert chosen(episodes, TrainedOn(tasks=[], trained={episodes[2].identity: ""})) == [1]
    assert chosen(episodes, TrainedOn(tasks=[], held_out={episodes[0].identity: ""})) == [0]


def test_a_checkpoint_knows_its_episodes_wherever_they_move(adp, tmp_path, unchecked):
    for speed in (0.03, 0.04, 0.05):
        sketch(tmp_path / "demos", moves((9, speed, 1)), instruction="go on" if speed < 0.05 else "hurry")
    adp("train", tmp_path / "demos", "--base", "tiny", "--steps", 1, "--batch", 1, "--out", tmp_path / "out")
    moved = shutil.move(tmp_path / "demos", tmp_path / "moved")
    (moved / "episode_000000").rename(moved / "episode_000007")
    sketch(moved, moves((9, 0.06, 1)))
    record = TrainedOn.read(tmp_path / "out")
    episodes = read_dataset(moved)
    assert [record.role(found.identity) for found in episodes] == ["held_out", "trained", "trained", "unseen"]
    assert record.tasks == ["go on", "hurry"] and record.knows(" Go  on") and not record.knows("go")
    assert ReferenceView.read(tmp_path / "out/trained_on")

    first, last = episodes[0].samples([8, 1])
    assert (first.step, first.identity, first.images) == (1, episodes[0].identity, list(episodes[0].frames())[1])
    assert np.array_equal(first.chunk, episodes[0].actions[1:9]) and np.isnan(last.chunk[1:]).all()

    (tmp_path / "out/trained_on/data.json").write_text('{"format": 2, "tasks": []}')
    with pytest.raises(AdpError, match="newer release"):
        TrainedOn.read(tmp_path / "out")


def test_the_bundled_policy_names_its_tasks():
    record = TrainedOn.read(BUNDLED_POLICY)
    assert set(record.tasks) == {task.instruction for task in OUR_TASKS.values()}
    assert all(record.knows(words) for task in OUR_TASKS.values() for words in task.paraphrases)
