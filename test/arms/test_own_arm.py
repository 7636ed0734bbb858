"""A lab's arm, from a file outside the package."""

import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
from common import ROOT
from driving import FORWARD, IN_USE, drive, fault_of, until

from adp_ros import doctor
from adp_ros.arms.base import ArmFault
from adp_ros.arms.jog import jog
from adp_ros.arms.opening import open_arm
from adp_ros.control.action_space import arm_name
from adp_ros.errors import AdpError
from adp_ros.ros import roles
from adp_ros.settings import resolve
from adp_ros.sim.world import World

EXAMPLE = ROOT / "examples/pretend_arm.py"
LABS = """
from pathlib import Path

from adp_ros.arms.base import ArmFault

HERE = Path(__file__).parent

class LabArm(PretendArm):
    def note(self, call):
        with (HERE / "calls").open("a") as file:
            print(call, file=file)

    def engage(self):
        self.note("engage")

    def halt(self):
        self.note("halt")

    def send(self, twist, gripper_open):
        self.note("send")
        if (HERE / "bug").exists():
            raise ValueError("a slip")
        super().send(twist, gripper_open)

class NoInfo(PretendArm):
    def __init__(self, settings):
        pass

class Quaternion(PretendArm):
    def read(self):
        return ArmState(np.zeros(7), np.empty(0), np.zeros(2))

class NotANumber(PretendArm):
    def read(self):
        return ArmState(np.full(6, np.nan), np.empty(0), np.zeros(2))

class Unreachable(PretendArm):
    def __init__(self, settings):
        raise ConnectionRefusedError("nobody is listening")

class OwnReason(PretendArm):
    def read(self):
        raise ArmFault("too_hot", "Let it cool.")

class Unfinished(Arm):
    pass
"""


@pytest.fixture
def lab(tmp_path):
    path = tmp_path / "my é arm.py"
    path.write_text(EXAMPLE.read_text() + LABS)
    return lambda name="LabArm", **more: resolve({"arm": f"{path}:{name}"} | more)


@pytest.fixture
def connect(lab, make_rig):  # `make_rig` marks a test as one that runs in real time
    with ExitStack() as stack:
        yield lambda *name: stack.enter_context(closing(open_arm(lab(*name))))


def calls(folder):
    return (folder / "calls").read_text().split() if (folder / "calls").exists() else []


def test_it_counts_as_a_real_arm_named_by_its_class(lab):
    assert lab().moves_real_arm and arm_name(lab().arm) == "labarm"
    with pytest.raises(AdpError, match="needs a workspace"):
        roles.check_ready_to_run(lab())


def test_it_moves_only_while_engaged_within_its_limits_and_is_halted_when_its_caller_stalls(connect, tmp_path):
    arm = connect()
    assert not drive(arm, FORWARD, 0.1).any() and calls(tmp_path) == []
    arm.engage()
    assert drive(arm, FORWARD, 0.3)[0] > 0.005
    time.sleep(0.3)
    assert calls(tmp_path)[-1] == "halt" and fault_of(arm).reason == "driver_stalled"
    arm.engage()
    with pytest.raises(ArmFault, match="was not sent"):
        drive(arm, [50, 0, 0, 0, 0, 0], 0.2)
    until(lambda: calls(tmp_path)[-1] == "halt")
    assert arm.read().pose[0] < 0.05


def test_a_slip_in_its_code_halts_it(connect, tmp_path):
    arm = connect()
    (tmp_path / "bug").touch()
    arm.engage()
    assert fault_of(arm).reason == "arm_lost"
    assert calls(tmp_path)[:3] == ["engage", "send", "halt"]


def test_it_is_locked_and_the_doctor_finds_it(connect, lab):
    arm = connect()
    with pytest.raises(AdpError, match=f"The LabArm {IN_USE}"):
        doctor.arm(lab())
    arm.close()
    assert "a pretend arm at x 0.000, y -0.440, z 0.260 m" in doctor.arm(lab())
    assert "SDK" not in doctor.for_settings(lab())


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("NoInfo", "has no `info`"),
        ("Quaternion", "a pose of 6 values"),
        ("NotANumber", "not a number"),
        ("Unreachable", "nobody is listening"),
        ("OwnReason", "too_hot.*arm_fault"),
        ("Unfinished", "lacks the methods: __init__, close, engage, halt, read, send"),
    ],
)
def test_a_faulty_one_is_refused_with_the_cause(connect, name, cure):
    with pytest.raises(AdpError, match=cure):
        connect(name)


def test_the_example_can_be_jogged(make_rig):
    settings = resolve({"arm": f"{EXAMPLE}:PretendArm"})
    with closing(open_arm(settings)) as arm:
        assert jog(arm, settings, np.array([0, 0, 0.02, 0, 0, 0])).pose[2] == pytest.approx(0.28, abs=0.006)


def test_in_the_graph_it_waits_for_start_moves_and_stops(ros, lab, tmp_path):
    from station import Station

    rig = SimpleNamespace(settings={"arm": lab().arm}, environment={}, world=World())
    with closing(Station(tmp_path, rig)) as graph:
        graph.until(lambda: len(graph.seen["chunk"]) > 3)
        assert graph.status("stop_reason") == "not_started" and calls(tmp_path) == []
        graph.until(lambda: graph.wait(0.05) or (graph.call("start").success and graph.moving()))
        assert graph.call("stop").success
        graph.until(lambda: calls(tmp_path)[-1] == "halt")
        assert "send" in calls(tmp_path)
