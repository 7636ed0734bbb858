"""`adp check` on scripted demonstrations and on a bag, and its choice on made-up answers."""

import argparse
import shutil
from dataclasses import replace
from types import SimpleNamespace

import demos
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from adp_ros.bags.side_by_side import Answers, Policies, play
from adp_ros.cli import check as command
from adp_ros.cli.main import main
from adp_ros.datasets.steps import read_dataset
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.evaluation.check import run, speeds
from adp_ros.evaluation.check.distance import Ruler, gripper_mistakes, linear_mm_s
from adp_ros.evaluation.check.examples import from_episodes
from adp_ros.files import BUNDLED_POLICY
from adp_ros.policy import memory
from adp_ros.policy.precision import PRECISIONS
from adp_ros.policy.statistics import Quantiles
from adp_ros.settings import resolve

GOOD = {"l1": 0.1, "constant_l1": 0.4}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check") / "<b>démos"
    demos.record(folder, 2, 9000)
    return folder


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(run, "SMALL_MODEL_STEPS", 30)


@pytest.mark.slow
def test_the_bundled_policy_is_good_and_reuse_deviates_least(adp, data, tmp_path):
    page, params = tmp_path / "check.html", tmp_path / "fast.yaml"
    result = adp("check", data, "--calls", 24, "--dtype", "int8", "--html", page, "--out", params, "seed:=7")
    assert result["l1"] < 0.5 * result["constant_l1"] and result["error_mm_s"] < 0.5 * result["constant_error_mm_s"]
    assert min(result["shuffled_images_l1"], result["shuffled_instruction_l1"]) > 1.5 * result["l1"]
    deviations = {(row["pruning"], row["keep"], row["dtype"]): row["deviation"] for row in result["rows"]}
    assert deviations["adp", 1, "float32"] == 0 < deviations["adp", 1, "int8"] < 0.01
    in_order = [deviations[method, keep, "float32"] for method in ("reuse", "adp") for keep in (0.5, 0.25)]
    assert 0 < in_order[0] < in_order[1] < in_order[3] > in_order[2]

    chosen, written = result["chosen"], resolve({"params_file": params})
    assert chosen in result["rows"] and chosen["safe"] and written.seed == 7
    assert [getattr(written, name) for name in command.CHOSEN] == [chosen[name] for name in command.CHOSEN]
    command._check_out(params, resolve({"seed": 7}))  # the same command may run again
    html = page.read_text()
    assert html.count("<svg") == 3 and "&lt;b&gt;démos" in html and "<b>" not in html and "CHOSEN" in html
    assert result["why"] in command.describe(result)


@pytest.mark.slow
def test_a_blind_policy_is_named_and_trained_episodes_are_kept_out_of_the_headline(data, tmp_path):
    folder, episodes = shutil.copytree(BUNDLED_POLICY, tmp_path / "blind"), read_dataset(data)
    weights = load_file(folder / "model.safetensors")
    weights["projector.fc1.weight"] = torch.zeros_like(weights["projector.fc1.weight"])
    save_file(weights, folder / "model.safetensors")
    trained, held_out = ({episode.identity: episode.name} for episode in episodes)
    TrainedOn(tasks=[episodes[0].instruction], trained=trained, held_out=held_out).write(folder)

    result = run.judge_trained(episodes, resolve({"checkpoint": folder}), tmp_path / "check.png")
    assert result["shuffled_images_l1"] == pytest.approx(result["l1"]) and "BLIND" in result["findings"][1]
    assert result["shuffled_instruction_l1"] is None and (tmp_path / "check.png").stat().st_size > 10_000
    by_role = {task["role"]: task["l1"] for task in result["tasks"]}
    assert result["l1"] == by_role["held_out"] != by_role["trained"]


def test_a_bag_is_checked_against_what_its_run_went_on_to_order(adp, shared, monkeypatch):
    monkeypatch.setattr(speeds, "KEEPS", {"adp": (0.5,), "reuse": (0.5,)})
    result = adp("check", shared / "stored/bag", "--calls", 24, "--dtype", "float32")
    assert result["calls"] == 24 and 0 < result["l1"] < result["constant_l1"] and "A bag" in result["findings"][-1]
    assert all(row["deviation"] > 0 for row in result["rows"][1:])


def test_a_bag_is_checked_with_its_own_checkpoint_unless_another_is_named(tmp_path, monkeypatch):
    (tmp_path / "metadata.yaml").touch()
    recorded = {"checkpoint": "theirs", "stats_key": "table", "action_space": None, "gate": "paper"}
    monkeypatch.setattr(run, "_open_bag", lambda *_: SimpleNamespace(run={"settings": recorded}))

    def check(data, data_space, settings, calls, html):
        return {"settings": (settings.checkpoint, settings.stats_key, settings.gate)}

    monkeypatch.setattr(run, "check", check)
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)

    def checked(*more):
        return command.run(parser.parse_args([str(tmp_path), *more]))["settings"]

    assert checked() == ("theirs", "table", "guarded")
    assert checked("--stats-key", "shelf") == ("theirs", "shelf", "guarded")
    assert checked("--checkpoint", "mine") == ("mine", None, "guarded")


def test_few_calls_still_judge_a_bag_on_many_and_other_weights_are_named(adp, shared, monkeypatch):
    monkeypatch.setattr(speeds, "KEEPS", {})
    few, more = (adp("check", shared / "stored/bag", "--calls", calls, "--dtype", "float32") for calls in (2, 9))
    assert (few["calls"], more["calls"]) == (2, 9) and few["l1"] == more["l1"]
    assert not any("Other weights" in note for note in few["notes"])
    monkeypatch.setattr("adp_ros.files.BUNDLED_FINGERPRINTS", [])
    other = adp("check", shared / "stored/bag", "--calls", 2, "--dtype", "float32")
    assert any("Other weights" in note for note in other["notes"])


def test_every_task_is_sampled_and_other_units_give_the_same_examples(tmp_path):
    moves = demos.moves((12, 0.1, 1), (12, -0.05, 0))
    for instruction in ["common"] * 4 + ["rare"]:
        demos.sketch(tmp_path, moves, instruction=instruction)
    episodes = read_dataset(tmp_path)
    found = from_episodes(episodes, demos.SPACE, None, scattered=2, calls=30, replan_steps=1)
    assert {example.moment.instruction for example in found.scattered} == {"common", "rare"}
    assert len(found.clips) == 30 and sum(example.moment.fresh for example in found.clips) == 2

    space = demos.SPACE.model_copy(update={"linear_m_s_per_unit": 0.001, "gripper_open": -1.0, "gripper_closed": 1.0})
    scales, offsets = [1e3, 1e3, 1e3, 1, 1, 1, -2], [0, 0, 0, 0, 0, 0, 1]
    others = [replace(one, space=space, actions=one.actions * scales + offsets) for one in episodes]
    again = from_episodes(others, demos.SPACE, None, scattered=2, calls=30, replan_steps=1)
    np.testing.assert_allclose([one.wanted for one in again.clips], [one.wanted for one in found.clips], atol=1e-9)


def test_large_models_take_turns_and_give_the_same_answers(data, monkeypatch):
    clips = from_episodes(read_dataset(data), demos.SPACE, None, scattered=1, calls=3, replan_steps=1).clips
    all_settings = [resolve({"dtype": dtype}) for dtype in ("float32", "bfloat16", "float32")]

    def actions(policies):
        return [answers.actions for answers in play(policies, all_settings, lambda: [one.moment for one in clips])]

    together, in_turn = actions(Policies()), Policies()
    monkeypatch.setattr("adp_ros.bags.side_by_side.MAX_PARAMETERS_TO_SHARE", 0)
    np.testing.assert_array_equal(actions(in_turn), together)
    assert len(in_turn._loaded) == 1 and not np.array_equal(together[0], together[1])


def test_errors_are_in_the_models_range_and_in_real_units():
    quantiles = Quantiles.of({"q01": [-2] * 7, "q99": [2] * 7, "mask": [True] * 6 + [False]}, 7)
    ruler = Ruler.of(quantiles, demos.SPACE.model_copy(update={"linear_m_s_per_unit": 0.05}))
    answers, wanted = np.zeros((2, 8, 7)), np.tile([0.03, 0.04, 0, 0, 0, 0, 1.0], (2, 8, 1))
    wanted[1, 2:] = np.nan
    wanted[0, :5, 6] = 0
    assert ruler.l1(answers, wanted) == pytest.approx((0.3 + 0.4 + 0.5) / 7)
    assert (linear_mm_s(answers, wanted), gripper_mistakes(answers, wanted)) == (pytest.approx(50), 0.5)


def choice(quality, *contenders, noise=0.0, seed=0):
    """Each contender is its keep, its time, and its deviation in coarse and in fine motion."""
    rng, is_coarse = np.random.default_rng(seed), np.arange(160) < 80
    reference = np.zeros((160, 8, 7))
    reference[is_coarse, :, 0] = 0.1
    all_settings, all_answers = [], []
    for keep, ms, coarse, fine in [(1, 10, 0, 0), *contenders]:
        settings = resolve({"keep": keep})
        actions = reference + np.where(is_coarse, coarse, fine)[:, None, None]
        all_settings.append(settings if keep < 1 else speeds.unpruned(settings))
        all_answers.append(Answers(list(actions), [keep < 1] * 160, model_ms=list(ms + rng.exponential(noise, 160))))
    rows = speeds.make_rows(all_settings, all_answers, Ruler(np.ones(7)), speeds.deviation_limit(quality))
    row, why = speeds.choose(rows, quality)
    return row["keep"], why


def test_the_fastest_row_that_is_safe_in_both_kinds_of_motion_is_chosen():
    safe, quicker = (0.7, 9, 0.001, 0.001), (0.5, 7, 0.01, 0.01)
    assert choice(GOOD, safe, quicker, (0.3, 5, 0, 0.05), (0.2, 4, 0.05, 0))[0] == 0.5
    assert choice(GOOD, quicker, (0.4, 6.9, 0.015, 0.015))[0] == 0.5
    keep, why = choice(GOOD, (0.5, 9.9, 0, 0), (0.3, 5, 0.2, 0.2))
    assert keep == 1 and "Nothing is both safe and clearly faster" in why
    keep, why = choice({"l1": 0.39, "constant_l1": 0.4}, safe)
    assert keep == 1 and "own error is too large" in why


def test_a_busy_machine_makes_no_row_look_faster():
    alike = [(keep, 10, 0.001, 0.001) for keep in (0.2, 0.3, 0.4, 0.5, 0.6)]
    assert sum(choice(GOOD, *alike, noise=20, seed=seed)[0] < 1 for seed in range(20)) <= 1


def test_bad_input_is_refused_and_a_params_file_is_never_lost(data, tmp_path, capsys):
    (tmp_path / "lab.yaml").write_text("arm: jaco2\n")
    faster = (BUNDLED_POLICY / "action_space.yaml").read_text().replace("rate_hz: 10.0", "rate_hz: 20")
    (tmp_path / "faster.yaml").write_text(faster)
    for arguments, words in [
        ([data, "--out", tmp_path / "lab.yaml"], "would be lost"),
        ([data, "--html", tmp_path / "no/page.html"], "folder that exists"),
        ([data, "--gate", "off"], "nothing to compare"),
        ([data, f"action_space:={tmp_path}/faster.yaml"], "10 steps a second against 20"),
        ([tmp_path / "nothing"], "nothing"),
    ]:
        assert main(["check", *map(str, arguments)]) == 2 and words in capsys.readouterr().err
    assert (tmp_path / "lab.yaml").read_text() == "arm: jaco2\n"


def test_only_the_precisions_that_fit_are_tried(monkeypatch):
    model = Policies().get(resolve({})).model
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1.2 * memory.weight_bytes(model, PRECISIONS["int8"]))
    assert run._dtypes(resolve({"compute": "cpu"})) == ["int8", "int4"]
