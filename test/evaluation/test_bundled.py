"""The bundled policy in lock step, and the command that builds it."""

import numpy as np
import pytest

from adp_ros.cli.main import main
from adp_ros.policy import Policy

pytestmark = pytest.mark.slow


def test_it_succeeds_with_pruning_at_the_defaults(adp):
    result = adp("eval", "--episodes", 8, "--seed", 5000)
    assert result["episodes"] == 32 and result["success_rate"] >= 0.9 and min(result["tasks"].values()) >= 0.875
    assert result["dropped_token_share"] == pytest.approx(result["pruned_share"] * 0.5)
    assert result["dropped_token_share"] >= 0.2


def test_reuse_saves_three_times_as_much(adp):
    result = adp("eval", "--episodes", 2, "--seed", 5000, "--pruning", "reuse", "--stress", "moved")
    assert result["success_rate"] >= 0.875 and result["dropped_token_share"] > 0.63 and result["reaction_s"] < 0.8


@pytest.mark.parametrize("setting", ["extra_latency_s:=0.3", "replan_steps:=8"])
def test_it_succeeds_with_a_slow_model_or_in_open_loop(adp, setting):
    assert adp("eval", "--episodes", 2, "--seed", 5000, setting)["success_rate"] >= 0.8


def test_the_controls_and_repeatability(adp):
    first, again = (adp("eval", "--task", "cube", "--episodes", 1, "--gate", "off") for _ in range(2))
    assert first["pruned_share"] == 0 and first["task_time_s"] == again["task_time_s"]
    always = adp("eval", "--task", "cube", "--episodes", 1, "--gate", "random", "--pruned-share", 1, "--keep", 0.75)
    assert (always["pruned_share"], always["dropped_token_share"]) == (1, 0.25)


def test_training_learns_and_never_overwrites(adp, tmp_path, frames, capsys):
    short, longer = (adp("train", "--out", tmp_path / str(n), "--steps", n, "--frames", 40) for n in (1, 40))
    assert longer["l1"] < 0.85 * short["l1"]
    policy = Policy.load(longer["checkpoint"], "cpu")
    assert policy.shape == Policy.load(device="cpu").shape and policy.action_space.made_for == "sim"
    assert len(policy.predict(frames[:1], "cube on plate", np.zeros(8), keep=0.5).kept) == 32
    assert main(["train", "--out", longer["checkpoint"]]) == 2
    assert "not empty" in capsys.readouterr().err
