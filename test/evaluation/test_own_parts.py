"""A lab's gate, pruning method and task in `adp eval`."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from common import ROOT

from adp_ros.cli.main import main
from adp_ros.errors import AdpError
from adp_ros.evaluation import rollout
from adp_ros.evaluation.player import EpisodeOrder, Player
from adp_ros.evaluation.variants import Variant
from adp_ros.settings import resolve

GATE = f"{ROOT}/examples/travel_gate.py:TravelGate"
METHOD = f"{ROOT}/examples/pruning_method.py:MostChanged"
TASK = f"{ROOT}/examples/centred_cube.py:CentredCube"
QUICK_TASK = """
from adp_ros.sim.tasks import CubeOnPlate

class OneSecond(CubeOnPlate):
    def arrange(self, world, seed, distractors=False):
        super().arrange(world, seed, distractors)
        world.began_s = world.data.time

    def succeeded(self, world):
        return world.data.time - world.began_s > 1.03
"""


@pytest.fixture
def parts(tmp_path):
    return shutil.copyfile(ROOT / "test/support/lab_parts.py", tmp_path / "Parts.py")


def stored(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


def test_the_examples_run(adp, monkeypatch):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 1.2)
    result = adp("eval", "--episodes", 1, "--paired", "--gate", GATE, "--pruning", METHOD, "--task", TASK)
    assert result["reasons"]["fast"] > 0 and result["dropped_token_share"] == pytest.approx(result["pruned_share"] / 2)
    assert list(result["tasks"]) == ["CentredCube"]
    named = [f"{ROOT}/examples/{identity.partition('@')[0]}" for identity in result["code"].values()]
    assert named == [GATE, METHOD, TASK]
    assert result["rows"]["unpruned"]["code"] == result["code"] | {"gate": "off", "pruning": "adp"}
    as_settings = adp("eval", "--episodes", 1, f"gate:={GATE}", f"pruning:={METHOD}", f"task:={TASK}")
    assert (as_settings["code"], as_settings["reasons"]) == (result["code"], result["reasons"])


@pytest.mark.parametrize("episodes", [2, pytest.param(6, marks=pytest.mark.slow, id="in workers")])
def test_every_episode_gets_them_afresh(adp, parts, tmp_path, monkeypatch, episodes):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    if episodes == 6:  # the parent must need no simulator
        monkeypatch.setattr(rollout, "World", None)
    (tmp_path / "Task.py").write_text(QUICK_TASK)
    named = [f"gate:={parts}:AfterOneWindow", f"pruning:={parts}:KeepsOne", f"task:={tmp_path}/Task.py:OneSecond"]
    result = adp("eval", "--episodes", episodes, "--out", tmp_path, *named)
    assert result["tasks"] == {"OneSecond": 1} and len(stored(tmp_path)) == episodes
    for episode in stored(tmp_path):
        assert episode["reasons"] == {"warm_up": 8, "window_1": 3} and episode["code"] == result["code"]
        assert episode["dropped_calls"] == 3 * 63 / 64


@pytest.mark.parametrize("part", ["gate", "pruning", "task"])
def test_an_edited_file_never_resumes(adp, parts, tmp_path, monkeypatch, part):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 0.1)
    monkeypatch.setattr("adp_ros.evaluation.simulated.MAX_FILMS", 0)
    parts.write_text(parts.read_text() + QUICK_TASK)
    name = {"gate": "AfterOneWindow", "pruning": "KeepsOne", "task": "OneSecond"}[part]
    for edit, episodes in (("", 1), ("", 1), ("# edited\n", 2)):
        parts.write_text(parts.read_text() + edit)
        adp("eval", "--episodes", 1, "--out", tmp_path, "task:=cube", f"{part}:={parts}:{name}")
        assert len({episode["code"][part] for episode in stored(tmp_path)}) == len(stored(tmp_path)) == episodes


def test_a_worker_that_loads_an_edited_file_plays_nothing(adp, parts):
    settings = replace(resolve({"gate": f"{parts}:AfterOneWindow"}), threads=1)
    scene = rollout.Scene("cube", "put the cube on the plate", 0, False)
    parent = Player(settings)
    parts.write_text(parts.read_text() + "# edited\n")
    order = EpisodeOrder(Variant(), scene, "", parent.code(Variant(), scene))
    with closing(Player(settings)) as worker, pytest.raises(AdpError, match="edited during the run"):
        worker.play(order)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task", "cub"], "Did you mean 'cube'"),
        (["--task", "Missing.py:Task"], "Missing.py"),
        (["--paired", "--pruning", GATE], "is no pruning"),
        (["--ablations", "--out", "results", f"gate:={GATE}"], "chooses its own gates"),
        (["camera:=0"], "no effect in lock step"),
    ],
)
def test_refusals(adp, arguments, message, capsys):
    assert main(["eval", *arguments]) == 2 and message in capsys.readouterr().err
