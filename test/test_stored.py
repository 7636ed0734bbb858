"""What users stored with an earlier release still opens, whole."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest

from adp_ros.assembly import check_space
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError
from adp_ros.evaluation import rollout
from adp_ros.evaluation.outcomes import Outcome
from adp_ros.evaluation.results_log import open_log
from adp_ros.policy import Policy
from adp_ros.settings import resolve
from adp_ros.training import recordings


@pytest.fixture
def stored(shared, tmp_path):
    """Gives copies, since commands write into these folders."""

    def copy(name):
        if not (shared / "stored" / name).is_dir():
            pytest.skip(f"needs ../shared/stored/{name}")
        return shutil.copytree(shared / "stored" / name, tmp_path / name)

    return copy


def test_demos_open_and_an_unfinished_run_on_them_would_resume(stored):
    episodes = read_dataset(stored("demos"))
    assert [episode.space.arm for episode in episodes] == ["jaco2", "jaco2"]
    assert recordings.source(episodes).identity == "160 recorded steps, hash 5971395345df"


def test_a_simulators_checkpoint_is_a_jaco2s(stored):
    policy = Policy.load(stored("checkpoint"), "cpu")
    space = check_space(resolve({}), policy.action_space, policy.own_action_space)
    assert (space.arm, space.chunk_steps, space.normalisation) == ("jaco2", 8, "quantiles")
    assert space.instruction == "put the cube on the plate"


def test_a_real_checkpoint_moves_an_arm_once_its_arm_is_stated(stored):
    path = stored("checkpoint") / "action_space.yaml"
    path.write_text(path.read_text().replace("made_for: sim", "made_for: real"))
    settings = resolve({"arm": "jaco2", "camera": "0"})
    policy = Policy.load(path.parent, "cpu")
    with pytest.raises(AdpError, match="add the line `arm: jaco2`"):
        check_space(settings, policy.action_space, policy.own_action_space)
    path.write_text(path.read_text() + "arm: jaco2\n")
    policy = Policy.load(path.parent, "cpu")
    assert check_space(settings, policy.action_space, policy.own_action_space).arm == "jaco2"


@pytest.mark.slow
def test_one_more_training_step_keeps_a_checkpoints_actions(stored, adp, tmp_path):
    demos = stored("demos")
    base = stored("checkpoint")
    adp("train", demos, "--base", base, "--steps", 1, "--out", tmp_path / "out")
    before = Policy.load(base, "cpu")
    after = Policy.load(tmp_path / "out", "cpu")
    episode = read_dataset(demos)[0]
    for images, proprio in list(zip(episode.frames(), episode.proprio, strict=True))[::8]:
        expected = before.predict(images, episode.instruction, proprio).actions
        actions = after.predict(images, episode.instruction, proprio).actions
        np.testing.assert_allclose(actions[:, :6], expected[:, :6], atol=0.005)
        np.testing.assert_allclose(actions[:, 6], expected[:, 6], atol=0.05)


def test_an_evaluation_adds_to_earlier_results(stored, adp, monkeypatch):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 0.5)
    path = stored("results") / "episodes.jsonl"
    earlier = path.read_text()
    adp("eval", "--episodes", 1, "--task", "cube", "--out", path.parent)
    assert path.read_text().startswith(earlier)
    assert len(path.read_text().splitlines()) == 2
    with open_log(path.parent, path.name, Outcome) as log:
        old, new = log.finished.values()
    assert {"format": 1} | asdict(old) == json.loads(earlier) | {"code": {}, "reaction_s": None}
    assert new.code == {"gate": "guarded", "pruning": "adp", "task": "cube"}
