import json

import numpy as np
import pytest

from adp_ros.assembly import make_gate
from adp_ros.control import Gate
from adp_ros.control.gate.motion import GateConfig, MotionGate
from adp_ros.errors import AdpError
from adp_ros.settings import resolve


def line(travel_m):
    poses = np.zeros((9, 6))
    poses[:, 0] = np.linspace(0, travel_m, 9)
    return poses


def flags(gate, windows):
    """A letter for each query: P for pruned, f for full."""
    decisions = [gate.prune]
    for window in windows:
        poses = line(window) if np.isscalar(window) else window
        gate.observe(poses, poses)
        decisions.append(gate.prune)
    return "".join("P" if prune else "f" for prune in decisions)


def test_every_configuration_of_the_oracle(shared):
    oracle = json.loads((shared / "oracle/gate.json").read_text())
    gates = [("shipped", Gate.preset("repo"))]
    for name, config in oracle["configs"].items():
        fields = {key.replace("min_step", "min_step_m"): value for key, value in config.items()}
        fields |= {"window": fields["window"] or 3, "between": fields["between"] or "prune"}
        gates.append((name, MotionGate(GateConfig(**fields))))
    for trace in oracle["traces"]:
        windows = [np.array(trace["poses"][i : i + 9]) for i in range(0, len(trace["actions"]), 8)]
        for name, gate in gates:
            gate.reset()
            assert flags(gate, windows) == "".join("fP"[flag] for flag in trace["pruned"][name]), (trace["name"], name)


@pytest.mark.parametrize(
    ("preset", "changes", "travels_cm", "expected"),
    [
        ("off", {}, [1, 2, 3, 4], "fffff"),
        ("paper", {}, [1, 2, 3, 4, 5, 6], "ffPPPfP"),
        ("repo", {}, [1, 2, 3, 4, 5, 6], "fffPPPf"),
        ("paper", {}, [8, 4, 4], "ffff"),
        ("repo", {}, [8, 4, 4], "fffP"),
        ("repo", {}, [0, 0, 0], "fffP"),
        ("paper", {}, [8, 2, 4], "fffP"),
        ("paper", {"between": "hold"}, [8, 2, 4], "ffff"),
        ("paper", {"rule": "mean"}, [2, 8, 4, 5], "ffPfP"),
        ("repo", {"rule": "mean"}, [1, 1, 8, 4], "fPPPf"),
        ("repo", {"rule": "ema", "max_consecutive": None}, [1, 1, 8, 4], "fPPPf"),
        ("repo", {"rule": "mean", "max_consecutive": None}, [1, 1, 8, 4], "fPPPP"),
        ("guarded", {}, [8, 7, 2, 8], "fPPfP"),
    ],
)
def test_rules(preset, changes, travels_cm, expected):
    assert flags(Gate.preset(preset, **changes), np.array(travels_cm) / 100) == expected


def test_path_counts_a_return_trip_and_net_does_not():
    there_and_back = line(0.08)
    there_and_back[5:] = there_and_back[3::-1]
    assert flags(Gate.preset("paper", distance="net"), [0.04, there_and_back]) == "fff"
    assert flags(Gate.preset("paper", distance="path"), [0.04, there_and_back]) == "ffP"


@pytest.mark.parametrize(("source", "expected"), [("commanded", True), ("measured", False)])
def test_source(source, expected):
    gate = Gate.preset("paper", source=source)
    gate.observe(line(0.04), line(0.04))
    gate.observe(line(0.08), line(0.01))
    assert gate.prune is expected


@pytest.mark.parametrize("seed", range(30))
def test_the_default_never_prunes_a_blocked_or_still_arm(seed):
    rng, gate = np.random.default_rng(seed), Gate.preset()
    for _ in range(30):
        commanded = line(rng.uniform(0.01, 0.16))
        measured = commanded.copy()
        kind = rng.choice(["free", "blocked", "still"])
        if kind == "blocked":
            step = rng.integers(8)
            measured[step:] = measured[step]
        elif kind == "still":
            commanded, measured = line(0), rng.normal(0, 3e-4, (9, 6))
        gate.observe(commanded, measured)
        assert kind == "free" or (not gate.prune and gate.reason in ("lagging", "still"))


def test_guards_act_inside_a_window_and_spare_a_healthy_arm():
    gate = Gate.preset("guarded")
    gate.observe(line(0.08), line(0.064))
    assert (gate.prune, gate.reason) == (True, "coarse")
    for measured_m, busy, reason in ((0.04, False, "lagging"), (0.08, True, "gripping"), (0.08, False, "coarse")):
        gate.watch(line(0.08), line(measured_m), busy)
        assert (gate.prune, gate.reason) == (reason == "coarse", reason)


def test_the_random_control_spends_its_share():
    decisions = flags(MotionGate(GateConfig("random", random_share=0.3, max_consecutive=None)), [0.0] * 2000)
    assert decisions.count("P") / 2001 == pytest.approx(0.3, abs=0.03)


def test_bad_input_is_named():
    with pytest.raises(AdpError, match="Did you mean 'guarded'"):
        Gate.preset("gaurded")
    for window in (np.zeros((8, 6)), np.full((9, 6), np.nan)):
        with pytest.raises(AdpError, match=r"\(9, 6\)"):
            Gate.preset("repo").observe(line(0), window)


def test_for_reuse_a_guard_gives_one_full_call_but_lag_gives_them_all():
    gate = make_gate(resolve({"pruning": "reuse"}))

    def reasons(measured_m, busy, commanded_m=0.08):
        for _ in range(3):
            gate.observe(line(commanded_m), line(measured_m))
            gate.watch(line(commanded_m), line(measured_m), busy)
            assert gate.prune == (gate.reason == "steady")
            yield gate.reason

    assert list(reasons(0.08, False)) == ["steady"] * 3
    assert list(reasons(0.08, True)) == ["gripping", "steady", "steady"]
    assert list(reasons(0, False, commanded_m=0)) == ["still", "steady", "steady"]
    assert list(reasons(0.01, False)) == ["lagging"] * 3
    assert not make_gate(resolve({"pruning": "reuse", "gate": "paper"})).prune
