"""Resuming `adp trials`, from our plans and the first release's, with a double in place of the live graph."""

import json
import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from common import ROOT

from adp_ros.errors import AdpError
from adp_ros.evaluation.outcomes import Outcome
from adp_ros.evaluation.trials import series

TASK = "put the cube on the plate"
# As the first release wrote them for its default settings.
UNSET = """camera camera_topic keep action_space stats_key distractors peer camera_pose camera_intrinsics device_topic
start_pose sdk address wrist_camera wrist_camera_topic gate_rule gate_between gate_distance gate_source gate_signals
threads"""
OLD_SETTINGS = dict.fromkeys(UNSET.split(), "None") | json.loads("""{
"arm": "sim", "checkpoint": "213687ee16082dea", "replan_steps": "1", "workspace": "[-0.3, 0.3, -0.68, -0.3, 0.04, 0.4]",
"compute": "auto", "dtype": "auto", "operator_yaw_deg": "0.0", "record_frames": "true", "dry_run": "false",
"table_z_m": "0.0", "gripper_open_rad": "0.0", "camera_timeout_s": "0.25", "blend": "mean", "max_speed_m_s": "0.2",
"max_turn_rad_s": "1.0", "max_acceleration_m_s2": "0.6", "max_turn_acceleration_rad_s2": "2.5",
"heartbeat_timeout_s": "0.2", "open_loop_age_s": "5.0", "compile": "true", "extra_latency_s": "0.0",
"discovery": "localhost"}""")
COSTS = {"time_s": 9.0, "calls": 90, "pruned_calls": 0, "dropped_calls": 0, "llm_gflops": 1.0, "wall_s": 20.0}


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Every trial is judged a failure."""

    def node(settings, graph_log):
        def play(label, instruction, scene, limit_s):
            run.played.append((settings.gate, scene))
            run.during_trial()
            return Outcome(label, instruction, scene, "failure", **COSTS, reasons={})

        return SimpleNamespace(play=play, close=lambda: None)

    def run(*labels, scenes=1, timeout_s=60, **given):
        return series.run_trials(given, [TASK], list(labels), scenes, timeout_s, tmp_path)["rows"]

    monkeypatch.setattr(series, "connected", nullcontext)
    monkeypatch.setitem(sys.modules, "adp_ros.evaluation.trials.node", SimpleNamespace(TrialNode=node))
    run.played, run.during_trial = [], lambda: None
    return run


def write_old_series(folder, *gates):
    """With one scene done."""
    settings = {f"gate:={gate}": OLD_SETTINGS | {"gate": gate} for gate in gates}
    (folder / "plan.json").write_text(json.dumps({"format": 1, "settings": settings, "timeout_s": 60}))
    done = {"format": 1, "task": TASK, "seed": 0, "outcome": "success", **COSTS, "reasons": {"off": 90}}
    (folder / "trials.jsonl").write_text("".join(json.dumps(done | {"setting": label}) + "\n" for label in settings))
    return (folder / "plan.json").read_text(), (folder / "trials.jsonl").read_text()


def test_an_old_series_goes_on_where_it_stopped(trials, tmp_path):
    plan, done = write_old_series(tmp_path, "off", "paper")
    for _ in range(2):
        rows = trials("gate:=off", "gate:=paper", scenes=2)
        assert sorted(trials.played) == [("off", 1), ("paper", 1)]
        assert [row["success_rate"] for row in rows.values()] == [0.5, 0.5]
    assert (tmp_path / "plan.json").read_text() == plan and (tmp_path / "trials.jsonl").read_text().startswith(done)


def test_an_old_series_with_gate_signals_shows_its_table_and_takes_no_more(trials, tmp_path):
    write_old_series(tmp_path, "off", "guarded")
    assert trials("gate:=off", "gate:=guarded")["gate:=guarded"]["success_change"] == 0
    with pytest.raises(AdpError, match="gate signals"):
        trials("gate:=off", "gate:=guarded", scenes=2)
    assert not trials.played


def test_an_old_series_refuses_what_it_did_not_run(trials, tmp_path, shared):
    write_old_series(tmp_path, "paper")
    other = shutil.copytree(shared / "stored/checkpoint", tmp_path / "other")
    (other / "config.json").write_text((other / "config.json").read_text() + "\n")
    for name, value in {"pruning": "random", "task": "pot", "compile": "false", "checkpoint": other}.items():
        with pytest.raises(AdpError, match=f"another {name}, so the results would not compare"):
            trials("gate:=paper", scenes=2, **{name: value})
    with pytest.raises(AdpError, match="another --compare and --timeout"):
        trials("gate:=off", timeout_s=30)
    assert not trials.played


@pytest.mark.parametrize("text", ["{", "[]", '{"format": 1}', '{"format": 4, "settings": {}, "timeout_s": 60}'])
def test_a_plan_that_is_not_ours_is_left_alone(trials, tmp_path, text):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(AdpError, match=r"plan\.json is not a run"):
        trials("gate:=off")
    assert (tmp_path / "plan.json").read_text() == text


def test_a_labs_code_is_recorded_and_may_not_change(trials, tmp_path):
    parts = shutil.copyfile(ROOT / "test/support/lab_parts.py", tmp_path / "Parts.py")
    label = f"gate:={parts}:AfterOneWindow pruning:={parts}:KeepsOne"
    with pytest.raises(AdpError, match="is no pruning"):
        trials(f"pruning:={parts}:AfterOneWindow")
    code = trials(label)[label]["code"]
    assert trials.played == [(f"{parts}:AfterOneWindow", 0)] and code["pruning"].startswith("Parts.py:KeepsOne@")
    assert code.items() <= json.loads((tmp_path / "plan.json").read_text())["settings"][label].items()

    trials.during_trial = lambda: parts.write_text(parts.read_text() + "# edited\n")
    with pytest.raises(AdpError, match="edited during the trials"):
        trials(label, scenes=3)
    with pytest.raises(AdpError, match="another gate and pruning"):
        trials(label, scenes=3)
    assert len(trials.played) == 2
