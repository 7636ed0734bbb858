"""From cable to first motion: `adp doctor` and `adp bringup`, on the Jaco2's double."""

import json
import os
import pty
import select
import subprocess
import sys

import numpy as np
import pytest
from driving import IN_USE

from adp_ros import doctor
from adp_ros.arms import bringup
from adp_ros.errors import AdpError
from adp_ros.settings import resolve
from adp_ros.sim.world import START_POSE


def adp(rig, *arguments):
    return [sys.executable, "-m", "adp_ros", *map(str, arguments), *(f"{k}:={v}" for k, v in rig.settings.items())]


def test_doctor_gives_each_cure_and_moves_nothing(make_rig):
    rig = make_rig("jaco2")
    run = subprocess.run(adp(rig, "doctor", "--json", "camera:=/dev/no-such-camera"), stdout=subprocess.PIPE)
    found = json.loads(run.stdout)["checks"]
    assert run.returncode == 1 and all(found[name]["ok"] for name in ("SDK", "semaphore", "arm", "DDS", "GPU"))
    assert "j2n6s200 at x" in found["arm"]["message"] and "the cable" in found["camera"]["message"]
    assert "made for a simulator" in found["checkpoint"]["message"] and "udev rule" in found
    assert (rig.arm.pushed, rig.arm.control_on, rig.arm.home_calls) == (0, 0, 0)


def test_doctor_and_bringup_leave_an_arm_that_is_in_use_alone(make_rig, tmp_path):
    rig = make_rig("jaco2")
    rig.connect()
    with pytest.raises(AdpError, match=IN_USE):
        doctor.arm(resolve(rig.settings))
    ours, theirs = pty.openpty()
    command = adp(rig, "bringup", "--out", tmp_path / "lab.yaml")
    run = subprocess.run(command, stdin=theirs, capture_output=True, text=True, timeout=60)
    os.close(ours)
    os.close(theirs)
    assert run.returncode == 2
    assert f"The Jaco2 {IN_USE}" in run.stderr
    assert rig.arm.init_calls == 1


def test_a_commented_udev_rule_does_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "UDEV_FOLDERS", [tmp_path])
    (tmp_path / "arm.rules").write_text(f"# {doctor.UDEV_RULE}\n")
    with pytest.raises(AdpError, match="udevadm"):
        doctor.udev_rule({})
    (tmp_path / "arm.rules").write_text(doctor.UDEV_RULE)
    assert doctor.udev_rule({}) == str(tmp_path / "arm.rules")


def test_bringup_in_a_terminal_homes_checks_and_teaches(make_rig, tmp_path):
    rig, (ours, theirs) = make_rig("jaco2"), pty.openpty()
    rig.arm.homed = 0
    process = subprocess.Popen(adp(rig, "bringup", "--out", tmp_path / "lab é.yaml"), stdin=theirs, stderr=theirs)
    answers = ["HOME", *["", "y"] * 7, "done", "start", "x 50", "X 3", "y -3,0", "done", "z-3", "corner", "done"]
    said = ""
    try:
        for answer in answers:
            prompt = ""
            while not prompt.endswith((": ", "> ")):
                assert select.select([ours], [], [], 30)[0], said + prompt
                prompt += os.read(ours, 4096).decode()
            said += prompt
            os.write(ours, f"{answer}\n".encode())
        assert process.wait(10) == 0
    finally:
        process.kill()
    assert "Mark a `start`" in said and "at most 10 cm" in said and rig.arm.home_calls == 1
    taught = resolve({"params_file": tmp_path / "lab é.yaml"})
    assert taught.arm == "jaco2" and taught.start_pose[:3] == pytest.approx(START_POSE[:3], abs=0.01)
    assert np.diff(taught.workspace)[::2] == pytest.approx([0.039] * 3, abs=0.004)
    assert rig.arm.control_on == 0


def test_the_check_ends_at_a_wrong_or_missing_motion(make_rig):
    rig = make_rig("jaco2")
    arm, settings = rig.connect(), resolve(rig.settings)
    bringup.home_firmware(arm, lambda _: "y")  # only the word itself will do
    with pytest.raises(AdpError, match=r"\+z did not move as it should"):
        bringup.check_axes(arm, settings, lambda _: "n")
    rig.blocked = True
    with pytest.raises(AdpError, match="did not follow"):
        bringup.check_axes(arm, settings, lambda _: "y")
    assert rig.arm.home_calls == 0
