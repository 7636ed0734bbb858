"""Drive a real arm's double, and watch what comes of it."""

import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from adp_ros.arms.base import ArmFault
from adp_ros.arms.sim import SimArm
from adp_ros.control.poses import difference

FORWARD = np.array([0.05, 0, 0, 0, 0, 0])
IN_USE = "is in use by another graph or adp command"


def drive(arm, twist, duration_s, gripper_open=None):
    """The motion that the arm reports meanwhile."""
    before, started_s = arm.read().pose, time.monotonic()
    for tick in range(round(duration_s * 100)):
        arm.send(np.asarray(twist, float), gripper_open)
        time.sleep(0 if isinstance(arm, SimArm) else max(started_s + (tick + 1) / 100 - time.monotonic(), 0))
    return difference(arm.read().pose, before)


def until(condition, timeout_s=10):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)


def is_up(arm):
    with suppress(ArmFault):
        return arm.read() is not None
    return False


def fault_of(arm):
    with pytest.raises(ArmFault) as caught:
        for _ in range(50):
            drive(arm, FORWARD, 0.05)
    return caught.value


def sdk_processes():
    return [p for p in psutil.Process().children() if "adp_ros.arms.sdk_process" in " ".join(p.cmdline())]


def sdk_process():
    (process,) = sdk_processes()
    return process
