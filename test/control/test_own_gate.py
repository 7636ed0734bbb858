"""A gate of a researcher's own: the example, how it is named and loaded, and the slips that are easy to make."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from adp_ros.assembly import make_gate
from adp_ros.control import Gate
from adp_ros.control.gate.driver import GateDriver
from adp_ros.errors import AdpError
from adp_ros.plugins import GATES
from adp_ros.settings import resolve

EXAMPLE = Path(__file__).parents[2] / "examples/travel_gate.py"
HEAD = "from adp_ros.control import Gate\nclass Mine(Gate):\n"
OBSERVE = "    def observe(self, commanded, measured): "
OPEN = np.ones((8, 7))


def line(travel_m):
    return np.linspace(0, travel_m, 9)[:, None] * np.eye(6)[0]


def drive(driver, travels_m):
    decisions = []
    for travel_m in travels_m:
        prune = driver.decide(line(travel_m), line(travel_m), ends_window=True, fingers_move=False)
        decisions.append((prune, driver.gate.reason))
        driver.answered(OPEN)
    return decisions


def own_driver(folder, text):
    (folder / "mine.py").write_text(text + "\n")
    return GateDriver(Gate.preset(f"{folder}/mine.py:Mine"))


def test_the_example_prunes_fast_windows_and_starts_each_episode_afresh():
    assert len(EXAMPLE.read_text().splitlines()) < 40
    driver = GateDriver(make_gate(resolve({"gate": f"{EXAMPLE}:TravelGate"})))
    assert drive(driver, [0, 0.08, 0.03, 0.05]) == [(False, "warm_up"), (True, "fast"), (False, "slow"), (True, "fast")]
    assert not driver.decide(line(0.08), line(0.08), ends_window=False, fingers_move=True)
    assert driver.gate.reason == "gripping"
    driver.reset()
    assert drive(driver, [0.08, 0, 0.03]) == [(False, "warm_up"), (False, "slow"), (True, "fast")]


def test_a_file_anywhere_is_named_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "mes idées").mkdir()
    path = Path(shutil.copy(EXAMPLE, tmp_path / "mes idées/Porte à moi.py"))
    monkeypatch.chdir(tmp_path)
    settings = resolve({"gate": "mes idées/Porte à moi.py:TravelGate"})
    monkeypatch.chdir("/")
    assert settings.gate == f"{path}:TravelGate"
    assert drive(GateDriver(make_gate(settings)), [0, 0.08])[-1] == (True, "fast")
    assert re.fullmatch(r"Porte à moi\.py:TravelGate@[0-9a-f]{12}", GATES.identify(settings.gate))


def test_a_module_is_named_by_its_import_path(tmp_path, monkeypatch):
    (tmp_path / "lab_gates").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "lab_gates/travel.py")
    monkeypatch.syspath_prepend(tmp_path)
    assert drive(GateDriver(Gate.preset("lab_gates.travel:TravelGate")), [0, 0.08])[-1] == (True, "fast")
    with pytest.raises(AdpError, match=r"No module named 'lab_gates\.other'"):
        Gate.preset("lab_gates.other:TravelGate")


def test_naming_a_file_does_not_run_it_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit('it ran')")
    assert resolve({"gate": f"{tmp_path}/mine.py:Mine"}).gate.endswith("mine.py:Mine")
    with pytest.raises(AdpError, match=r"no file .*absent\.py"):
        Gate.preset(f"{tmp_path}/absent.py:Mine")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD.replace("Mine", "Mime") + OBSERVE + "pass", "Unknown class.*Choose from:.*Mime"),
        ("class Mine: pass", "is no gate. Derive it from adp_ros.control"),
        ("def Mine(): pass", "is no gate"),
        (HEAD + "    pass", "lacks the methods: observe"),
        (HEAD + "    def observe(self)", r'(?s)mine\.py", line 3.*SyntaxError'),
        ("import not_installed", r"(?s)line 1.*No module named 'not_installed'"),
        (HEAD + OBSERVE + "pass\n    def __init__(self, share): pass", "'share'. Give each of its arguments a default"),
        (HEAD + OBSERVE + "return True", "Mine.observe returned a value"),
        (HEAD + OBSERVE + "pass\n    def prune(self): return False", "Mine.prune is of type function"),
        (HEAD + OBSERVE + "self.prune = measured[-1] > 0", "Mine.prune is of type ndarray"),
        (HEAD + OBSERVE + "self.reason = None", "Mine.reason is None"),
    ],
)
def test_a_slip_is_named(tmp_path, text, message):
    with pytest.raises(AdpError, match=message):
        drive(own_driver(tmp_path, text), [0, 0.08])


def test_a_class_may_prune_from_the_first_call(tmp_path):
    driver = own_driver(tmp_path, HEAD + "    prune = True\n    reason = 'always'\n" + OBSERVE + "pass")
    assert drive(driver, [0, 0]) == [(True, "always")] * 2


def test_a_careless_gate_keeps_no_decision_over_a_reset_and_cannot_change_the_poses(tmp_path):
    text = HEAD + "    def reset(self): pass\n" + OBSERVE + "measured -= 1; self.prune = measured.sum() < 0"
    driver, window = own_driver(tmp_path, text), line(0.08)
    driver.answered(OPEN)
    assert driver.decide(window, window, ends_window=True, fingers_move=False) is True
    assert np.array_equal(window, line(0.08))
    driver.reset()
    assert not driver.gate.prune


def test_our_gates_options_are_refused_for_another():
    with pytest.raises(AdpError, match="gate_rule has no meaning"):
        make_gate(resolve({"gate": f"{EXAMPLE}:TravelGate", "gate_rule": "mean"}))
