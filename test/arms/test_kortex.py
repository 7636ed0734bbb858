"""What is particular to a Gen3."""

import socket
import threading
from contextlib import closing

import numpy as np
import pytest
from common import ROOT
from driving import FORWARD, IN_USE, drive, fault_of, sdk_process, until
from rigs import KortexRig

from adp_ros.errors import AdpError


@pytest.fixture
def rig(make_rig):
    return make_rig("kortex")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("KORTEX_PASSWORD", "", "KORTEX_PASSWORD"),
        ("KORTEX_PASSWORD", "hunter2", "Cannot log in at 127.0.0.1"),
        ("KORTEX_DOUBLE_PORT", "0", "No Gen3 answers at 127.0.0.1"),
        ("PYTHONPATH", str(ROOT), "on PyPI are unrelated"),
    ],
)
def test_a_failed_login_names_the_cure_and_never_the_password(rig, monkeypatch, capfd, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(AdpError, match=message) as caught:
        rig.connect()
    assert "hunter2" not in str(caught.value) + "".join(capfd.readouterr())


def test_there_is_no_default_address(rig):
    with pytest.raises(AdpError, match="no default address"):
        rig.connect(address="")


def test_a_fault_is_left_for_a_person_to_clear(rig):
    rig.active_state = 4
    with pytest.raises(AdpError, match="state 4, with faults 0x8"):
        rig.connect().engage()


def test_the_gripper_is_told_only_of_changes(rig):
    arm = rig.connect()
    arm.engage()
    for gripper_open in (None, False, None, False, True):
        drive(arm, np.zeros(6), 0.1, gripper_open)
    assert rig.grips == [1, 0]


def test_a_killed_sdk_process_is_replaced_to_stop_an_arm_whose_timeout_is_long(rig):
    rig.least_timeout_s = 60
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    assert rig.twist.any()
    sdk_process().kill()
    until(lambda: not rig.twist.any(), 5)


def test_an_address_that_never_answers_is_named(rig, monkeypatch):
    # With its backlog full, a server drops further connection attempts in silence, as an unused address does.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.create_connection(server.getsockname()):
        monkeypatch.setenv("KORTEX_DOUBLE_PORT", str(server.getsockname()[1]))
        with pytest.raises(AdpError, match=r"No Gen3 answers at 127\.0\.0\.1.*timed out"):
            rig.connect()


def test_an_address_that_accepts_but_never_replies_is_named(rig):
    rig.unplug()
    with pytest.raises(AdpError, match=r"Cannot log in at 127\.0\.0\.1.*TimeoutError"):
        rig.connect()


@pytest.mark.parametrize("address", ["arm..lab", "a" * 300])
def test_text_that_cannot_be_an_address_is_named(rig, address):
    with pytest.raises(AdpError, match=f"Cannot find the address '{address}'"):
        rig.connect(address=address)


def test_a_silent_name_server_is_not_waited_for(rig, monkeypatch):
    answered = threading.Event()
    monkeypatch.setattr("socket.gethostbyname", lambda _: answered.wait())
    monkeypatch.setattr("adp_ros.arms.address.LOOKUP_S", 0.01)
    with pytest.raises(AdpError, match="Cannot find the address 'gen3'"):
        rig.connect(address="gen3")
    answered.set()


def test_feedback_comes_over_udp_and_one_lost_reply_is_borne(rig):
    rig.udp_replies_to_lose = 1  # the login's
    arm = rig.connect()
    arm.engage()
    for _ in range(2):
        rig.udp_replies_to_lose = 1
        assert drive(arm, FORWARD, 0.3)[0] > 0.005
        assert rig.udp_replies_to_lose == 0
    assert rig.feedback_protocols == {"UDP"}


def test_two_lost_replies_in_a_row_stop_the_arm(rig):
    rig.least_timeout_s = 60  # so that only our halt can stop it
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    rig.udp_replies_to_lose = 2
    assert fault_of(arm).reason == "arm_lost"
    until(lambda: not rig.twist.any())


def test_a_blocked_feedback_port_is_named(rig):
    rig.udp_replies_to_lose = 1000
    with pytest.raises(AdpError, match="UDP port 10001"):
        rig.connect()


@pytest.mark.parametrize(
    ("model_id", "gripper_joint"), [(1, "robotiq_85_left_knuckle_joint"), (2, "right_finger_bottom_joint")]
)
def test_the_joints_fit_kinovas_description_and_end_in_our_two_fingers(rig, model_id, gripper_joint):
    rig.model_id = model_id
    arm = rig.connect()
    state = arm.read()
    angles_rad = dict(zip(arm.info.joint_names, [*state.joints_rad, *state.fingers_rad], strict=True))
    assert list(angles_rad) == [*(f"joint_{i}" for i in range(1, 7)), gripper_joint, "finger_1", "finger_2"]
    assert angles_rad["joint_1"] == pytest.approx(4.5751 - 2 * np.pi, abs=1e-3)
    assert angles_rad[gripper_joint] == pytest.approx(0.81 * 0.45 / np.radians(80), abs=0.01)
    assert list(angles_rad.values())[-2:] == pytest.approx([0.45, 0.45], abs=0.02)


@pytest.mark.parametrize(
    ("state", "message"),
    [(6, "low-level servoing.*SetServoingMode"), (8, "playing a sequence"), (255, "unknown state 255")],
)
def test_a_state_that_is_no_fault_is_named_with_its_own_cure(rig, state, message):
    rig.active_state = state
    with pytest.raises(AdpError, match=message) as caught:
        rig.connect().engage()
    assert "fault" not in str(caught.value)


def test_every_spelling_of_an_address_is_one_arm(rig):
    rig.connect(address="localhost")
    for spelling in ("127.0.0.1", "127.1", "127.000.000.001", "0x7f000001"):
        with pytest.raises(AdpError, match=rf"The Gen3 at 127\.0\.0\.1 {IN_USE}"):
            rig.connect(address=spelling)


def test_two_gen3s_work_side_by_side(rig, monkeypatch):
    first = rig.connect()
    with closing(KortexRig(address="127.0.0.2")) as second_rig:
        for name, value in second_rig.environment.items():
            monkeypatch.setenv(name, value)
        second = rig.connect(address="127.0.0.2")
        first.engage()
        second.engage()

        def both_move():
            first.send(FORWARD, None)
            second.send(-FORWARD, None)
            return rig.twist[0] > 0 and second_rig.twist[0] < 0

        until(both_move)
        second.close()
