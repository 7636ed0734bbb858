"""Run, take over, train again: several data sets, corrections, and going on from a finished run."""

from unittest.mock import Mock

import numpy as np
import pytest
from demos import SPACE, moves, picture, sketch
from trainings import refusal

from adp_ros.cli import train
from adp_ros.datasets.steps import read_datasets
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.policy import Policy
from adp_ros.training import recordings
from adp_ros.training.batches import Batches, draw_chances
from adp_ros.training.tiny import continued


@pytest.mark.parametrize(
    ("corrections", "weight", "share"), [(5, 4, 20 / 115), (30, 4, 0.5), (70, 4, None), (5, 1, None), (0, 4, None)]
)
def test_corrections_are_drawn_more_often_up_to_half_of_a_batch(corrections, weight, share):
    chances = draw_chances(np.arange(100) < corrections, weight)
    assert chances is None if share is None else chances[:corrections].sum() == pytest.approx(share)


def test_data_sets_may_differ_in_their_units_alone(tmp_path, capsys):
    other_units = SPACE.model_copy(update={"linear_m_s_per_unit": 10, "gripper_open": -1, "gripper_closed": 1})
    sketch(tmp_path / "a", moves((9, 0.05, 1)))
    sketch(tmp_path / "b", moves((9, 0.05, 1)), space=other_units)
    source = recordings.source(read_datasets([tmp_path / "a", tmp_path / "b"], SPACE))
    firsts = np.array([label["actions"][0] for _, label in source.make(14)])
    assert firsts == pytest.approx(moves((18, 0.05, 1)), abs=1e-6)
    sketch(tmp_path / "c", moves((9, 0.05, 1)), space=SPACE.model_copy(update={"frame": "tool"}))
    said = refusal(capsys, tmp_path / "a", tmp_path / "c", "--base", "tiny", "--out", tmp_path / "out")
    assert "cannot train one policy: frame base against tool" in said


def test_a_tiny_policy_goes_on_from_its_own_actions_with_corrections_and_new_words(adp, tmp_path, monkeypatch, capsys):
    demos, fixes, first, second = (tmp_path / name for name in ("demos", "fixes", "first", "second"))
    for speed in (0.03, 0.04):
        sketch(demos, moves((20, speed, 1), (10, speed, 0)), instruction="go on")
    sketch(fixes, moves((5, -0.15, 1)), instruction="a bit back", correction=True)
    short = ["--steps", 2, "--batch", 16]
    said = train.describe(result := adp("train", demos, "--base", "tiny", *short, "--out", first))
    assert result["check"]["constant_l1"] > 0 and "go on" in said and (first / "check.png").is_file()
    assert "give it as --base" in refusal(capsys, demos, "--base", "tiny", "--out", first)

    drawn, of = [], Batches.of
    monkeypatch.setattr(
        Batches, "of", lambda self, rows, *more, **named: drawn.append(rows) or of(self, rows, *more, **named)
    )
    monkeypatch.setattr(continued, "LEARNING_RATE_SHARE", 0.0)
    monkeypatch.setattr("adp_ros.evaluation.check.run.judge_trained", Mock(side_effect=RuntimeError("no memory")))
    result = adp("train", demos, fixes, "--base", first, *short, "--out", second)
    assert result["correction_share"] == pytest.approx(20 / 50) and (drawn[0] >= 60).sum() >= 4

    assert "could not judge it: no memory" in train.describe(result)

    before, after = (Policy.load(folder, "cpu") for folder in (first, second))
    state = read_datasets([demos], None)[0].proprio[15]
    answers = [policy.predict([picture(3)], "go on", state).actions for policy in (before, after)]
    np.testing.assert_allclose(*answers, atol=2e-5)
    assert after.text.tokenizer.token_to_id("back") and not before.text.tokenizer.token_to_id("back")
    record = TrainedOn.read(second)
    assert record.held_out.keys() == TrainedOn.read(first).held_out.keys() and len(record.trained) == 2
