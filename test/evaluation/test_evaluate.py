"""Intervals, resuming, the stresses and the ablations."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest

from adp_ros.cli.main import main
from adp_ros.control import Gate
from adp_ros.control.action_space import FILE
from adp_ros.evaluation import rollout
from adp_ros.evaluation.outcomes import Outcome, summarise
from adp_ros.evaluation.reaction import ReactionTimer
from adp_ros.files import BUNDLED_POLICY
from adp_ros.sim.camera import SensorNoise
from adp_ros.sim.tasks import meant_by


def outcomes(won, time_s=10.0):
    return [
        Outcome("", "cube", i, "success" if w else "timeout", time_s, 10, 5, 2.5, 1.0, 1, {}) for i, w in enumerate(won)
    ]


def test_the_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        luck = rng.random(100)
        summary = summarise(outcomes(luck < 0.9, 11.0), outcomes(luck < 0.95))
        (low, high), (least, most) = summary["success_interval"], summary["success_change_interval"]
        covered.append([low <= 0.9 <= high, least <= -0.05 <= most])
    assert (np.mean(covered, axis=0) > 0.92).all() and most - least < 0.2
    assert (summary["time_change"], summary["dropped_token_share"]) == (pytest.approx(0.1), 0.25)
    same = summarise(outcomes([True] * 400), outcomes([True] * 400))
    assert same["success_change_interval"] == pytest.approx([-0.007, 0.007], abs=1e-3)


@pytest.mark.slow
def test_a_run_resumes_and_films_its_failures(adp, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 1.0)
    arguments, ledger = ["eval", "--task", "pot", "--out", tmp_path / "é"], tmp_path / "é/episodes.jsonl"
    adp(*arguments, "--episodes", 2)
    first = ledger.read_text()
    ledger.write_text(first + '{"format": 1, "sett')  # as a kill leaves it
    result = adp(*arguments, "--episodes", 3, "--seed", 1)
    assert ledger.read_text().startswith(first) and len(ledger.read_text().splitlines()) == 4
    assert list(result["failures"]) == ["pot 1", "pot 2", "pot 3"]
    assert [cv2.VideoCapture(str(p)).get(cv2.CAP_PROP_FRAME_COUNT) for p in tmp_path.glob("é/failures/*")] == [10] * 4
    adp(*arguments, "--episodes", 1, "--keep", 0.9)
    assert len({json.loads(line)["setting"] for line in ledger.read_text().splitlines()}) == 2
    ledger.write_text("my notes\n")
    assert main(list(map(str, arguments))) == 2 and "another --out" in capsys.readouterr().err
    assert ledger.read_text() == "my notes\n"


def test_another_wording_is_another_episode(adp, tmp_path, monkeypatch):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 0.5)
    own = shutil.copytree(BUNDLED_POLICY, tmp_path / "own")
    (own / FILE).write_text((own / FILE).read_text().replace("put the cube on the plate", "cube on plate"))
    for more, episodes in (
        ([], 1),
        (["--task", "cube"], 2),
        (["instruction:=cube on plate"], 2),
        (["--task", "all"], 5),
    ):
        adp("eval", "--checkpoint", own, "--episodes", 1, "--out", tmp_path, *more)
        assert len((tmp_path / "episodes.jsonl").read_text().splitlines()) == episodes


@pytest.mark.slow
def test_an_episode_is_the_same_on_one_core_or_many(adp, tmp_path):
    for name, arguments in (("many", ["--episodes", 6]), ("one", ["--episodes", 1, "--seed", 5])):
        adp("eval", "--task", "carrot", "--out", tmp_path / name, *arguments)
    many, one = (
        [json.loads(line) | {"wall_s": 0} for line in path.open()] for path in sorted(tmp_path.glob("*/*.jsonl"))
    )
    assert one[0] in many


@pytest.mark.slow
def test_the_stresses_cost_time_and_a_held_arm_gets_full_vision(adp):
    plain, moved, held = (
        adp("eval", "--task", "cube", "--episodes", 1, *more)
        for more in ([], ["--stress", "moved"], ["--stress", "held", "--paired"])
    )
    assert plain["reasons"] != moved["reasons"] and held["task_time_s"] > plain["task_time_s"] + 0.7
    assert held["reasons"]["lagging"] >= 9 > plain["reasons"].get("lagging", 0)
    assert list(held["rows"]) == ["unpruned", "guarded"] and held["success_change"] == 0


@pytest.mark.slow
def test_the_ablations_make_a_table_and_a_plot(adp, tmp_path, monkeypatch):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 1.8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})  # a worker would not know the shorter limit
    rows = adp("eval", "--ablations", "--task", "cube", "--episodes", 1, "--out", tmp_path)["rows"]
    assert [row[0] for row in csv.reader((tmp_path / "ablations.csv").open())][1:] == list(rows)
    assert cv2.imread(str(tmp_path / "ablations.png")).std() > 10
    costs = [rows[name]["llm_gflops"] for name in ("paper, keep 0.3", "paper, keep 0.5", "paper, layer 1")]
    assert costs == sorted(set(costs)) and costs[1] < rows["unpruned"]["llm_gflops"]
    assert rows["always pruned"]["pruned_share"] == 1
    assert rows["paper, reversed tokens"]["code"] == {"gate": "paper", "pruning": "reversed", "task": "cube"}


def test_each_kind_of_call_takes_its_own_latency(adp, monkeypatch, capsys):
    monkeypatch.setattr(rollout, "TIME_LIMIT_S", 2.0)

    def result(gate, latency):
        return adp(
            "eval", "--task", "cube", "--episodes", 1, "--pruning", "reuse", "--gate", gate, "--latency", latency
        )

    full, pruned = (sum(result(gate, "250, 40 ms")["reasons"].values()) for gate in ("off", "guarded"))
    assert full == 8 and 14 <= pruned < 20
    assert all(10 < ms < 5000 for ms in result("guarded", "Measured")["latency_ms"].values())
    for bad in ("fast", "1,2,3", "-1", "nan"):
        assert main(["eval", "--latency", bad]) == 2 and "FULL,PRUNED" in capsys.readouterr().err


def test_the_reaction_is_timed_from_the_move_to_the_turn():
    def delay_s(to_m):
        timer = ReactionTimer()
        timer.moved(1.0, np.array([0.2, 0, 0]), np.array(to_m))
        for now_s, velocity_m_s in [
            (1.0, [0.1, 0]),
            (1.1, [0, 0.01]),
            (1.2, [0.1, 0.09]),
            (1.3, [0, 0.1]),
            (1.4, [0, 1]),
        ]:
            timer.tick(now_s, np.zeros(6), np.array([*velocity_m_s, 0, 0, 0, 0]))
        return timer.delay_s

    assert delay_s([0, 0.2, 0]) == pytest.approx(0.3) and delay_s([0.32, 0.01, 0]) is None


def test_the_camera_has_noise_and_flicker_that_repeat_with_the_seed():
    grey, noise = np.full((480, 640, 3), 150, np.uint8), SensorNoise(3, seed=1)
    first, *others = [noise.add_to(grey).astype(float) for _ in range(40)]
    assert first.std() == pytest.approx(3, abs=0.05) and (first - others[0]).std() == pytest.approx(3 * 2**0.5, abs=0.1)
    assert np.std([frame.mean() for frame in others]) == pytest.approx(1.5, rel=0.4)
    assert (SensorNoise(3, seed=1).add_to(grey) == first).all() and (SensorNoise(0, seed=1).add_to(grey) == grey).all()


def test_what_the_simulator_cannot_judge_is_refused(tmp_path, capsys):
    own = shutil.copytree(BUNDLED_POLICY, tmp_path / "own")
    (own / FILE).write_text((own / FILE).read_text().replace("made_for: sim", "made_for: real"))
    assert main(["eval", "--checkpoint", str(own)]) == 2 and "made for a real arm" in capsys.readouterr().err
    assert main(["eval", "instruction:=take the cube off the plate"]) == 2 and "cannot score" in capsys.readouterr().err


def test_the_periodic_control_spends_its_share_evenly():
    gate, pattern = Gate.preset("repo", rule="periodic", random_share=0.25, max_consecutive=None), []
    for _ in range(40):
        gate.observe(np.zeros((9, 6)), np.zeros((9, 6)))
        pattern.append(gate.prune)
    assert set(np.diff(np.flatnonzero(pattern))) == {4}


def test_an_instruction_names_its_task():
    words = ["Put the POT on the plate", "carrot in pan", "move the red block", "wipe round the pot", "dance", None]
    assert [meant_by(text).name for text in words] == ["pot", "carrot", "cube", "wipe", "cube", "cube"]
