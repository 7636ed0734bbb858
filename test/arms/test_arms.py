"""The conformance suite, and what both of Kinova's arms must survive. test_ros_arm.py has the ROS arms."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from conformance import check_conformance
from driving import FORWARD, IN_USE, drive, fault_of, is_up, sdk_process, sdk_processes, until

from adp_ros.arms.base import ArmFault
from adp_ros.arms.lock import lock_arm
from adp_ros.arms.opening import open_arm
from adp_ros.errors import AdpError
from adp_ros.plugins import ARMS
from adp_ros.processes import take_real_time
from adp_ros.settings import resolve

REAL = ["jaco2", "kortex"]
HOLDER = """
import json, sys
from adp_ros.arms.remote import RemoteArm
from adp_ros.settings import resolve
arm = RemoteArm(resolve(json.loads(sys.argv[1])))
print("connected", flush=True)
sys.stdin.read()
"""


def is_locked(rig):
    try:
        lock_arm(ARMS.load(rig.settings["arm"]).hardware(resolve(rig.settings))).close()
    except AdpError:
        return True
    return False


def times_opened(rig):
    return rig.arm.init_calls if rig.settings["arm"] == "jaco2" else rig.logins


@pytest.fixture(params=["sim", *REAL])
def any_arm(request, make_rig):
    if request.param == "sim":
        arm = open_arm(resolve({}))
        return arm, SimpleNamespace(state=arm.world.arm_state)
    rig = make_rig(request.param)
    return rig.connect(gripper_open_rad=0.45), rig


@pytest.fixture(params=REAL)
def rig(request, make_rig):
    return make_rig(request.param)


def test_an_sdk_process_takes_real_time_priority_only_once_it_has_connected(rig):
    with ThreadPoolExecutor() as pool:
        if pool.submit(lambda: take_real_time() or os.sched_getscheduler(0)).result() != os.SCHED_FIFO:
            pytest.skip("needs an rtprio limit of 20")
    rig.connect()
    assert {os.sched_getscheduler(thread.id) for thread in sdk_process().threads()} == {os.SCHED_FIFO}
    first = sdk_process()
    rig.hang()  # so that the next one stays in its start-up
    first.kill()
    while first.is_running() or not sdk_processes():
        time.sleep(0.05)
    time.sleep(0.6)
    assert os.sched_getscheduler(sdk_process().pid) == os.SCHED_OTHER
    rig.hang(False)


def test_it_conforms(any_arm):
    check_conformance(*any_arm)


def test_a_stalled_caller_halts_the_arm_until_it_engages_again(rig):
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    time.sleep(0.3)
    assert not rig.twist.any() and fault_of(arm).reason == "driver_stalled"
    drive(arm, FORWARD, 0.15)
    assert not rig.twist.any()
    arm.engage()
    assert drive(arm, FORWARD, 0.3)[0] > 0.005


@pytest.mark.parametrize("twist", [[np.nan] * 6, [50, 0, 0, 0, 0, 0]])
def test_an_impossible_twist_never_reaches_the_sdk(rig, twist):
    arm = rig.connect()
    arm.engage()
    with pytest.raises(ArmFault, match="was not sent"):
        drive(arm, twist, 0.2)
    assert rig.moved_s == 0


@pytest.mark.parametrize(
    ("fault", "message"), [("unplug", "failed"), ("hang", "stopped answering"), ("crash", "SIGSEGV")]
)
def test_a_lost_link_stops_the_arm_and_coming_back_moves_nothing(rig, fault, message, monkeypatch):
    monkeypatch.setattr("adp_ros.arms.remote.RETRY_S", 0.3)
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    getattr(rig, fault)()
    found = fault_of(arm)
    assert found.reason == "arm_lost" and message in str(found)
    with pytest.raises(AdpError):
        arm.engage()
    until(lambda: not rig.twist.any(), 0.6)
    getattr(rig, fault)(False)
    until(lambda: is_up(arm))
    assert np.abs(drive(arm, FORWARD, 0.2)).max() < 1e-3
    arm.engage()
    assert drive(arm, FORWARD, 0.3)[0] > 0.005


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM])
def test_the_arm_stops_when_its_sdk_process_freezes_or_ends(rig, number):
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    process = sdk_process()
    os.kill(process.pid, number)
    assert fault_of(arm).reason == "arm_lost"
    until(lambda: not rig.twist.any() and not process.is_running(), 0.8)


def test_lost_control_latches_and_is_not_taken_back(rig):
    arm = rig.connect()
    arm.engage()
    drive(arm, FORWARD, 0.2)
    rig.take_control()
    assert fault_of(arm).reason == "arm_fault"
    rig.take_control(False)
    drive(arm, FORWARD, 0.1)
    assert np.abs(drive(arm, FORWARD, 0.2)).max() < 1e-3


def test_a_second_user_of_the_arm_is_refused_before_any_sdk_call_and_the_first_moves_on(rig, monkeypatch):
    arm = rig.connect()
    opened = times_opened(rig)
    monkeypatch.setenv("ROS_DOMAIN_ID", "77")
    arm.engage()
    with ThreadPoolExecutor() as pool:
        motion = pool.submit(drive, arm, FORWARD, 0.5)
        with pytest.raises(AdpError, match=IN_USE):
            rig.connect(namespace="another")
    assert motion.result()[0] > 0.01
    assert times_opened(rig) == opened
    arm.halt()
    until(lambda: not rig.twist.any())


def test_closing_or_failing_to_connect_frees_the_arm(rig):
    rig.connect().close()
    assert not is_locked(rig)
    rig.crash()
    with pytest.raises(AdpError, match="SIGSEGV"):
        rig.connect()
    assert not is_locked(rig)


def test_the_lock_is_kept_while_an_sdk_process_is_replaced(rig):
    arm = rig.connect()
    first = sdk_process()
    first.kill()
    until(lambda: not first.is_running())
    until(lambda: is_up(arm) or not is_locked(rig))
    assert is_locked(rig)
    assert sdk_process().pid != first.pid


@pytest.mark.parametrize("ending", [signal.SIGCONT, signal.SIGKILL])
def test_an_orphaned_sdk_process_keeps_the_lock_until_it_ends(rig, ending):
    command = [sys.executable, "-c", HOLDER, json.dumps(rig.settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "connected\n"
        (orphan,) = psutil.Process(holder.pid).children()
        orphan.suspend()
        holder.kill()
    try:
        with pytest.raises(AdpError, match=IN_USE):
            rig.connect()
    finally:
        orphan.send_signal(ending)
    until(lambda: not is_locked(rig))
    assert is_up(rig.connect())
