"""What is particular to a Gen3."""

import numpy as np
import pytest
from test_arms import FORWARD, drive, owner, until

from adp_ros.errors import AdpError


@pytest.fixture
def rig(make_rig):
    return make_rig("kortex")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("KORTEX_PASSWORD", "", "KORTEX_PASSWORD"),
        ("KORTEX_PASSWORD", "hunter2", "Cannot log in at 127.0.0.1"),
        ("KORTEX_DOUBLE_PORT", "0", "Cannot log in at 127.0.0.1"),
        ("PYTHONPATH", "", "on PyPI are unrelated"),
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


def test_a_killed_owner_is_replaced_to_stop_an_arm_whose_timeout_is_long(rig):
    rig.least_timeout_s = 60
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    assert rig.twist.any()
    owner().kill()
    until(lambda: not rig.twist.any(), 5)
