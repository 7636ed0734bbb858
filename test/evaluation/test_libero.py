"""The protocol, against a double of LIBERO's API and a real, tiny checkpoint."""

import json
import os
import sys
from argparse import ArgumentParser
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from common import ROOT, STATS
from scipy.spatial.transform import Rotation

from adp_ros.cli import evaluate, train
from adp_ros.cli import libero as cli
from adp_ros.control.gate import Gate
from adp_ros.control.gate.driver import GateDriver
from adp_ros.errors import AdpError
from adp_ros.evaluation.libero import environment, protocol, suite
from adp_ros.evaluation.libero.environment import ASSET_FOLDERS
from adp_ros.evaluation.libero.results import find_changes, open_suite_log
from adp_ros.files import BUNDLED_POLICY
from adp_ros.policy.session import Session

FRAMES = np.random.default_rng(0).integers(256, size=(2, 56, 56, 3), dtype=np.uint8)
PAST_PI = np.array([3.3, 0.1, -0.2])
OFFICIAL = "models--moojink--openvla-7b-oft-finetuned-libero-spatial/snapshots/0"


class RandomizationError(Exception):
    pass


class Env:
    """Succeeds when `world.ends(task, trial, steps after settling)` says so."""

    def __init__(self, world, bddl_file_name, camera_heights, camera_widths):
        assert camera_heights == camera_widths == 256
        self.world, self.task, self.closed, self.trials = world, bddl_file_name, False, {}
        self.env = SimpleNamespace(reset=self._reset)
        world.envs.append(self)

    def seed(self, seed):
        np.random.seed(seed)

    def _reset(self):
        self.fixture = np.random.random()
        if 0.7 < self.fixture < 0.72:  # the second draw from seed 0
            raise RandomizationError
        self.sim = SimpleNamespace(render=lambda camera_name: FRAMES[camera_name])

    def set_init_state(self, state):
        self.trial, self.position, self.actions = state, np.zeros(3), []
        self.trials[state] = SimpleNamespace(fixture=self.fixture, actions=self.actions)

    def step(self, action):
        self.actions.append(action)
        self.position = self.position + 0.0125 * np.array(action[:3])
        observation = {
            "agentview_image": self.sim.render(camera_name=0),
            "robot0_eye_in_hand_image": self.sim.render(camera_name=1),
            "robot0_eef_pos": self.position,
            "robot0_eef_quat": Rotation.from_rotvec(PAST_PI).as_quat(),
            "robot0_gripper_qpos": np.array([0.04, -0.04]),
        }
        return observation, 0.0, self.world.ends(self.task, self.trial, len(self.actions) - 10), {}

    def close(self):
        self.closed = True


@pytest.fixture
def world(monkeypatch, tmp_path, micro):
    world = SimpleNamespace(envs=[], calls=[], ends=lambda task, trial, steps: steps == 20, home=tmp_path / "home")

    def benchmark():
        print("[info] using task orders")
        config = vars(world).setdefault("config", os.environ["LIBERO_CONFIG_PATH"])  # kept from the first import
        assert os.path.isdir(config) and not config.startswith(str(world.home)) and not sys.stdout.isatty()
        return SimpleNamespace(
            n_tasks=2,
            get_task=lambda task: SimpleNamespace(language=f"pick up bowl {task}"),
            get_task_bddl_file_path=lambda task: task,
            get_task_init_states=lambda task: range(50),
        )

    modules = {
        "libero": SimpleNamespace(__spec__=ModuleSpec("libero", None, is_package=True)),
        "libero.libero.benchmark": SimpleNamespace(get_benchmark=lambda name: benchmark),
        "libero.libero.envs": SimpleNamespace(OffScreenRenderEnv=lambda **options: Env(world, **options)),
        "robosuite.utils.errors": SimpleNamespace(RandomizationError=RandomizationError),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(environment, "metadata", SimpleNamespace(version=lambda name: "3.3.2"))
    monkeypatch.setenv("HOME", str(world.home))
    for folder in ASSET_FOLDERS:
        (world.home / ".cache/libero/assets" / folder).mkdir(parents=True)
    suites = {f"{suite}_no_noops": STATS for suite in protocol.STEP_LIMITS if suite != "libero_90"}
    (micro / "dataset_statistics.json").write_text(json.dumps(suites | {"libero_90": STATS}))

    def run(suite="libero_spatial", task="0", episodes=1, out=None, **given):
        given = {"checkpoint": micro, "compute": "cpu", "threads": torch.get_num_threads()} | given
        options = {"suite": suite, "task": task, "episodes": episodes, "out": out}
        evaluate.add_arguments(parser := ArgumentParser())
        words = [f"--{name}={value}" for name, value in options.items() if value]
        return evaluate.run(parser.parse_args(words + [f"{name}:={value or ''}" for name, value in given.items()]))

    world.run = run
    return world


@pytest.fixture
def scripted(world, monkeypatch):
    """For tests of many calls, which the model's numbers do not matter to."""

    def predict(session, images, instruction, proprio, keep, *rest):
        world.calls.append(keep)
        return SimpleNamespace(
            actions=np.tile([0.5, 0, 0, 0, 0, 0, 1], (8, 1)), kept=None if keep == 1 else [0] * 8, refresh=None
        )

    monkeypatch.setattr(Session, "predict", predict)
    return world


def test_a_trial_follows_the_protocol(world, monkeypatch, capsys):
    real_predict = Session.predict

    def predict(session, *arguments):
        world.calls.append((arguments, prediction := real_predict(session, *arguments)))
        return prediction

    monkeypatch.setattr(Session, "predict", predict)
    result = world.run("LIBERO_Spatial", task="1", gate="paper", gate_rule="ema", keep=0.75)

    (env,) = world.envs
    sent, predicted = np.array(env.actions), np.vstack([prediction.actions for _, prediction in world.calls])
    assert env.closed and len(sent) == 30 and len(predicted) == 24
    assert sent[:10].tolist() == [[0, 0, 0, 0, 0, 0, -1]] * 10
    assert np.array_equal(sent[10:, :6], predicted[:20, :6])
    assert np.array_equal(sent[10:, 6], np.where(predicted[:20, 6] > 0.5, -1, 1))
    for call, ((images, instruction, proprio, _, weights, crop, stamp_s), _) in enumerate(world.calls):
        assert stamp_s == pytest.approx(0.4 * call)
        assert np.array_equal(images, np.rot90(FRAMES, 2, axes=(1, 2)))
        assert (instruction, weights, crop) == ("pick up bowl 1", (0.4, 0.6), True)
        assert proprio == pytest.approx([*0.0125 * sent[: 10 + 8 * call, :3].sum(axis=0), *PAST_PI, 0.04, -0.04])
    assert result["success_rate"] == 1 and json.loads(json.dumps(result)) == result
    printed = capsys.readouterr()
    assert printed.out == "" and "Task 1, trial 0, 20 steps: success" in printed.err
    assert [path.name for path in world.home.iterdir()] == [".cache"]


def test_the_gripper_is_binarised_and_inverted():
    assert [protocol.to_simulator(np.full(7, value))[6] for value in (-0.2, 0.49, 0.5, 0.51, 1.3)] == [1, 1, 0, -1, -1]


def test_the_sample_observation_s_angle_is_not_wrapped(shared):
    sample = json.loads((shared / "samples/libero/observation.json").read_text())["proprio"]
    quaternion = [9.99609615e-01, -9.06336483e-04, -2.79235845e-02, -2.64635271e-04]  # LIBERO's, at that moment
    observation = {"robot0_eef_pos": sample[:3], "robot0_eef_quat": quaternion, "robot0_gripper_qpos": sample[6:]}
    assert protocol.proprio(observation) == pytest.approx(sample, abs=1e-7)
    assert Rotation.from_quat(quaternion).as_rotvec()[0] < 0 < sample[3]


@pytest.mark.parametrize(("suite", "limit"), {"spatial": 220, "object": 280, "goal": 300, "10": 520, "90": 400}.items())
def test_step_limits(scripted, suite, limit):
    scripted.ends = lambda task, trial, steps: steps <= 0 or steps == limit + trial  # settling never counts
    result = scripted.run(f"libero_{suite}", episodes=2, gate="off")
    assert [len(trial.actions) for trial in scripted.envs[0].trials.values()] == [10 + limit] * 2
    assert result["success_rate"] == 0.5 and result["pruned_share"] == 0


def test_the_gate_starts_afresh_and_its_savings_are_counted(scripted):
    scripted.ends = lambda task, trial, steps: steps == 40
    result = scripted.run(episodes=2, gate="paper", keep=0.25)
    assert scripted.calls[:3] == scripted.calls[5:8] == [1, 1, 0.25]
    assert result["pruned_share"] == scripted.calls.count(0.25) / 10
    assert result["dropped_token_share"] == pytest.approx(0.75 * result["pruned_share"])


# LIBERO's arm from rest, under an action of 0.5 along x.
FREE_MM = [[0, 0, 0], [2.4, 0, -0.3], [4.3, 0, -1.2], [4.7, 0, -1.4], [5, 0, -1.3], [5.2, 0, -1.1], [5.5, 0, -0.9]]
FREE_MM += [[5.7, 0, -0.8], [5.9, 0, -0.7]]


@pytest.mark.parametrize(
    ("share", "grip", "fingers_m", "reason"),
    [(1, 1, 0, "coarse"), (0, 1, 0, "lagging"), (1, 0, 0, "gripping"), (1, 1, 0.004, "gripping")],
)
def test_the_guards_tell_a_free_arm_from_a_blocked_one(share, grip, fingers_m, reason):
    actions, states = np.tile([0.5, 0, 0, 0, 0, 0, 1], (8, 1)), np.zeros((9, 8))
    states[:, :3], states[-1, 6], actions[-1, 6] = share * np.cumsum(FREE_MM, axis=0) / 1000, fingers_m, grip
    driver = GateDriver(Gate.preset("repo", rule="mean", guards=True))
    assert protocol.end_window(driver, suite.SPACE, actions, states) == (reason == "coarse")
    assert driver.gate.reason == reason


def test_an_exception_is_a_failure_that_is_shown_and_tried_again(scripted, tmp_path):
    scripted.ends = lambda task, trial, steps: 1 / (trial - 1) and steps == 1
    result = scripted.run(episodes=4, out=tmp_path)
    assert result["success_rate"] == 0.75 and "error" not in result
    assert result["success_interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)
    assert "task 0, trial 1: ZeroDivisionError" in cli.describe(result)
    scripted.ends = lambda task, trial, steps: 1 / 0
    assert scripted.run()["error"]
    scripted.ends = lambda task, trial, steps: True
    assert scripted.run(episodes=4, out=tmp_path)["success_rate"] == 1 and list(scripted.envs[-1].trials) == [1]


def test_a_resumed_run_meets_the_scenes_of_an_unbroken_one(scripted, tmp_path):
    def interrupt(task, trial, steps):
        if trial == 2:
            raise KeyboardInterrupt
        return steps == 20

    whole, out, ends = scripted.run(task="all", episodes=3), tmp_path / "mes résultats", scripted.ends
    draws = np.random.RandomState(0).random(4)[[0, 2, 3]].tolist()
    assert [[trial.fixture for trial in env.trials.values()] for env in scripted.envs] == [draws] * 2
    scripted.ends = interrupt
    with pytest.raises(KeyboardInterrupt):
        scripted.run(task="all", episodes=3, out=out)
    with (out / "libero_spatial.jsonl").open("a") as file:
        file.write('{"task": 0, "num')
    scripted.ends = ends
    for _ in range(2):
        assert scripted.run(task="all", episodes=3, out=out) | {"wall_s": 0} == whole | {"wall_s": 0}
    assert len(scripted.envs) == 5 and all(env.closed for env in scripted.envs)
    assert {number: trial.fixture for number, trial in scripted.envs[3].trials.items()} == {2: draws[2]}


def test_a_file_of_the_first_release_resumes(scripted, tmp_path):
    scripted.run(out=tmp_path)
    path = tmp_path / "libero_spatial.jsonl"
    first, trial = path.read_text().splitlines()
    conditions = json.loads(first) | {"format": 1}
    del conditions["pruning"]
    trial = json.dumps({name: value for name, value in json.loads(trial).items() if name != "format"})
    conditions["gate"]["signals"] = ["anchor", "budget"]
    conditions["action_space"] |= {"anchored_keep": None, "stats_keys": "libero_*_no_noops"}
    for name in ("arm", "chunk_steps", "normalisation"):
        del conditions["action_space"][name]
    path.write_text(f"{json.dumps(conditions)}\n{trial}\n")
    assert scripted.run(out=tmp_path)["episodes"] == 1
    assert len(scripted.envs) == 1
    with pytest.raises(AdpError, match="another pruning"):
        scripted.run(out=tmp_path, pruning="random")
    for _ in range(2):
        assert scripted.run(out=tmp_path, episodes=2)["episodes"] == 2
    assert [list(env.trials) for env in scripted.envs] == [[0], [1]]
    assert path.read_text().startswith(f"{json.dumps(conditions)}\n{trial}\n")

    conditions["action_space"]["center_crop"] = False
    path.write_text(f"{json.dumps(conditions)}\n{trial}\n")
    with pytest.raises(AdpError, match="another action_space"):
        scripted.run(out=tmp_path)


def test_a_labs_gate_and_method_run_in_every_trial_and_an_edit_never_resumes(world, tmp_path):
    parts = tmp_path / "Parts.py"
    parts.write_text((ROOT / "test/support/lab_parts.py").read_text())
    given = {"out": tmp_path / "out", "episodes": 2, "gate": f"{parts}:AfterOneWindow", "pruning": f"{parts}:KeepsOne"}
    result = world.run(**given)
    assert result["reasons"] == {"warm_up": 2, "window_1": 2, "window_2": 2}
    header, *trials = map(json.loads, (tmp_path / "out/libero_spatial.jsonl").read_text().splitlines())
    assert [trial["kept"] for trial in trials] == [[None, 1, 1]] * 2
    assert header["gate"] == result["code"]["gate"] and header["gate"].startswith("Parts.py:AfterOneWindow@")
    assert header["pruning"] in cli.describe(result)
    parts.write_text(parts.read_text() + "# edited\n")
    with pytest.raises(AdpError, match="another gate and pruning"):
        world.run(**given)


def test_saved_trials_are_never_mixed_or_overwritten(scripted, tmp_path):
    with open_suite_log(tmp_path, "libero_spatial") as log:
        log.require({"checkpoint": "of a run that finished no trial"}, find_changes)
    scripted.run(out=tmp_path)
    path = tmp_path / "libero_spatial.jsonl"
    saved = path.read_bytes()
    with pytest.raises(AdpError, match="another gate and keep"):
        scripted.run(out=tmp_path, gate="off", keep=0.3)
    with open_suite_log(tmp_path, "libero_spatial"), pytest.raises(AdpError, match="Another run"):
        scripted.run(out=tmp_path)
    with pytest.raises(AdpError, match="Cannot write"):
        scripted.run(out=path)
    assert path.read_bytes() == saved
    path.write_text("my notes")
    with pytest.raises(AdpError, match="not a run"):
        scripted.run(out=tmp_path)
    assert path.read_text() == "my notes"


def test_published_figures_appear_only_where_they_compare(scripted, micro, tmp_path):
    def figures(**changes):
        result = scripted.run(**{"checkpoint": official, "task": "all", "episodes": None} | changes)
        return [row["success_rate"] for row in result["published"]] or result["not_comparable"]

    official = tmp_path / OFFICIAL
    official.parent.mkdir(parents=True)
    official.symlink_to(micro)
    scripted.ends = lambda task, trial, steps: True
    text = cli.describe(scripted.run(checkpoint=official, task="all", episodes=None))
    assert "This run:  100.0% of 100 episodes" in text and "Published: 97.6% unpruned, by Kim et al." in text
    assert "ADP at keep" not in text
    assert figures(gate="paper") == [0.976, 0.986, 0.994]
    assert figures(gate="paper", keep=0.45) == figures(gate="repo", gate_rule="mean") == [0.976, 0.986]
    assert figures(gate="paper", pruning="reversed") == [0.976, 0.986]
    assert "every task" in figures(episodes=2) and "every task" in figures(task="1")
    assert "from the Hub" in figures(checkpoint=micro, episodes=1)
    assert "libero-goal" in figures(suite="libero_goal", episodes=1)


def test_a_checkpoint_from_elsewhere_must_have_the_suites_statistics(world, micro):
    statistics = micro / "dataset_statistics.json"
    statistics.write_text(json.dumps({"libero_goal_no_noops": STATS}))
    with pytest.raises(AdpError, match="not on libero_spatial"):
        world.run(checkpoint=micro)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"suite": "libero_spacial"}, "Did you mean 'libero_spatial'"),
        ({"task": "2"}, "1  pick up bowl 1"),
        ({"episodes": 51}, "50 initial states"),
        ({"seed": 7}, "seed has no effect"),
        ({"replan_steps": 4}, "replan_steps has no effect"),
        ({"checkpoint": ""}, "moojink/openvla-7b-oft-finetuned-libero-spatial"),
        ({"checkpoint": BUNDLED_POLICY}, "not made for LIBERO"),
        ({"action_space": "jaco2"}, "not made for LIBERO"),
    ],
)
def test_refusals(world, given, message):
    with pytest.raises(AdpError, match=message):
        world.run(**given)
    assert not world.envs


def test_what_is_missing_comes_with_its_commands(world, monkeypatch):
    monkeypatch.setitem(sys.modules, "libero.libero.envs", None)
    with pytest.raises(AdpError, match="MUJOCO_GL=osmesa"):
        world.run()
    (world.home / ".cache/libero/assets" / ASSET_FOLDERS[0]).rmdir()
    with pytest.raises(AdpError, match="hf download lerobot/libero-assets"):
        world.run()
    environment.metadata.version = lambda name: "3.3.10"
    with pytest.raises(AdpError, match="darker"):
        world.run()
    monkeypatch.setitem(sys.modules, "libero", None)
    with pytest.raises(AdpError, match=r"pip install -r requirements/libero\.txt"):
        world.run()


def test_a_policy_trained_on_lerobots_copy_runs(adp, world, tmp_path):
    foreign = pytest.importorskip("foreign")
    data = foreign.write_libero(tmp_path / "set")
    trained = adp("train", data, "--action-space", "libero", "--base", "tiny", "--steps", 1, "--out", tmp_path / "out")
    assert "adp eval --checkpoint" in train.describe(trained) and "adp run" not in train.describe(trained)
    result = world.run(checkpoint=tmp_path / "out")
    assert result["success_rate"] == 1 and not result["published"]
