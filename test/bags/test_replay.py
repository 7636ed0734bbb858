"""Replay a bag of the first release, as it is and as if a lab's code had made it."""

import json
from itertools import count
from types import SimpleNamespace

import pytest
from common import ROOT

from adp_ros.bags.reader import Bag, types
from adp_ros.bags.writer import BagWriter
from adp_ros.cli import replay
from adp_ros.cli.main import main

GATE = f"{ROOT}/examples/travel_gate.py:TravelGate"
METHOD = f"{ROOT}/examples/pruning_method.py:MostChanged"


def test_a_stored_bag_of_the_anchored_gate_opens_and_replays(adp, shared):
    bag = shared / "stored/bag"
    assert adp("profile", bag)["calls"] > 40
    result = adp("replay", bag, "--gate", "off")
    assert result["calls"] > 40 and result["skipped"] == 0 and "gate signals" in result["notes"][0]
    assert result["recorded"]["pruned_share"] > 0.1 and result["linear_change_m_s"]["p50"] < 0.05
    assert result["code"]["recorded"] == {"gate": "guarded", "pruning": "adp"}


def test_the_examples_replay(adp, shared):
    with_adp = adp("replay", shared / "stored/bag", f"gate:={GATE}")
    result = adp("replay", shared / "stored/bag", "--gate", GATE, "--pruning", METHOD)
    assert 0.3 < result["replayed"]["pruned_share"] < 0.7 and result["replayed"]["tokens"] < 56
    assert result["linear_change_m_s"]["mean"] != with_adp["linear_change_m_s"]["mean"]
    text = replay.describe(result)
    assert "travel_gate.py:TravelGate@" in text and "pruning_method.py:MostChanged@" in text


@pytest.mark.parametrize(("part", "name", "ours"), [("gate", "AfterOneWindow", "off"), ("pruning", "KeepsOne", "adp")])
def test_code_runs_only_if_the_user_names_it(adp, shared, tmp_path, capsys, part, name, ours):
    parts, loaded = tmp_path / "Parts.py", tmp_path / "loaded"
    parts.write_text((ROOT / "test/support/lab_parts.py").read_text() + f"open({str(loaded)!r}, 'w').close()\n")
    writer, traces = BagWriter(tmp_path / "bag"), 0
    for message in Bag(shared / "stored/bag"):
        if message.topic.endswith("/run"):
            run = json.loads(message.decode().data)
            run["settings"][part] = f"{parts}:{name}"
            text = types().types[message.kind](json.dumps(run))
            message = message._replace(stored=bytes(types().serialize_cdr(text, message.kind)))
        traces += message.topic.endswith("/trace")
        if traces < 6:
            writer.write(*message)
    writer.close()

    assert main(["replay", str(tmp_path / "bag")]) == 2 and f"yourself with --{part}" in capsys.readouterr().err
    assert adp("replay", tmp_path / "bag", f"--{part}", ours)["code"]["replayed"][part] == ours
    assert adp("profile", tmp_path / "bag")["calls"] == 5 and not loaded.exists()
    assert adp("replay", tmp_path / "bag", f"--{part}", f"{parts}:{name}")["calls"] and loaded.exists()


def test_both_settings_are_timed_here_and_reuse_gets_its_own_keep(adp, shared, monkeypatch):
    monkeypatch.setattr("adp_ros.assembly.time", SimpleNamespace(perf_counter=count().__next__))
    result = adp("replay", shared / "stored/bag", "--pruning", "reuse")
    assert (
        result["recorded"]["model_ms"] == result["replayed"]["model_ms"] == 1000 > result["recorded"]["live_model_ms"]
    )
    assert result["replayed"]["tokens"] == pytest.approx(64 - 48 * result["replayed"]["pruned_share"])
