"""The Gen2 SDK's traps, against a double that has them too."""

import ctypes
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from driving import FORWARD, drive, fault_of, until
from rigs import build_sdk
from scipy.spatial.transform import Rotation

from adp_ros.arms import jaco2_sdk
from adp_ros.control import description
from adp_ros.control.kinematics import Chain
from adp_ros.errors import AdpError

OURS = {name: kind for name, kind in vars(jaco2_sdk).items() if hasattr(kind, "_fields_")}


@pytest.fixture
def rig(make_rig):
    return make_rig("jaco2")


def doubles_layout(sdk):
    class Entry(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char_p), ("bytes", ctypes.c_size_t))

    entries, layout = ctypes.pointer(Entry.in_dll(jaco2_sdk.load(jaco2_sdk.find(sdk)), "layout")), {}
    while (entry := entries[len(layout)]).name:
        layout[entry.name.decode()] = entry.bytes
    return layout


def our_layout():
    sizes = {name: ctypes.sizeof(kind) for name, kind in OURS.items()}
    fields = [(name, field) for name, kind in OURS.items() for field, _ in kind._fields_ if field[0] != "_"]
    return sizes | {f"{name}.{field}": getattr(OURS[name], field).offset for name, field in fields}


def test_our_structures_are_the_doubles(sdk):
    assert doubles_layout(sdk).items() <= our_layout().items()


def test_our_structures_and_calls_are_kinovas(shared):
    abi = json.loads((shared / "hardware/jaco2_abi.json").read_text())
    kinovas = {name: struct["size"] for name, struct in abi["structs"].items()}
    kinovas |= {f"{name}.{f['name']}": f["offset"] for name, struct in abi["structs"].items() for f in struct["fields"]}
    assert our_layout().items() <= kinovas.items()
    kinds = OURS | {"int32": ctypes.c_int32, "uint32": ctypes.c_uint32, "float32": ctypes.c_float}
    for name, arguments in jaco2_sdk.FUNCTIONS.items():
        theirs = abi["functions"][name]["args"]
        assert arguments == [
            kinds[a["type"]] if a["pass"] == "value" else ctypes.POINTER(kinds[a["type"]]) for a in theirs
        ]


def test_the_official_names_are_found_on_the_library_path(rig, tmp_path, monkeypatch):
    folder = build_sdk(tmp_path / "official" / "API", "Kinova.API.USBCommandLayerUbuntu.so")
    monkeypatch.setattr(jaco2_sdk, "FOLDERS", [])
    with pytest.raises(AdpError, match="set sdk:="):
        rig.connect(sdk="")
    assert jaco2_sdk.find(str(folder.parent)).parent == folder
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
    arm = rig.connect(sdk="")
    assert arm.info.model == "j2n6s200"
    arm.close()
    (folder / "Kinova.API.CommLayerUbuntu.so").write_text("as unloadable as without libusb")
    with pytest.raises(AdpError, match="libusb"):
        rig.connect(sdk="")
    (folder / "Kinova.API.CommLayerUbuntu.so").unlink()
    with pytest.raises(AdpError, match=r"but not Kinova\.API\.CommLayer"):
        rig.connect(sdk="")


def test_an_sdk_with_six_actuators_in_its_structures_is_refused_unopened(rig, tmp_path):
    folder = build_sdk(tmp_path / "old", six_actuators=True)
    with pytest.raises(AdpError, match=r"old build.*six actuators.*kinova-ros"):
        rig.connect(sdk=str(folder))
    assert rig.arm.init_calls == 0


def test_another_users_semaphore_is_caught_before_it_crashes_the_sdk(tmp_path, monkeypatch):
    monkeypatch.setattr(jaco2_sdk, "SEMAPHORE", tmp_path)
    monkeypatch.setattr("os.access", lambda *_: False)
    with pytest.raises(AdpError, match="sudo rm"):
        jaco2_sdk.check_semaphore()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("arms", 0, r"no Jaco2 on USB \(error 1015\)"),
        ("arms", 2, "Unplug all but one"),
        ("robot_type", 8, "7-joint Jaco2"),
        ("robot_type", 7, "from where a j2s6s200's joints put it"),
        ("offset_m", 0.1, "end-effector offset"),
        ("crash", 1, "SIGSEGV"),
    ],
)
def test_what_cannot_be_driven_is_refused_by_name(rig, field, value, message):
    setattr(rig.arm, field, value)
    with pytest.raises(AdpError, match=message):
        rig.connect()
    assert rig.arm.pushed == 0


def test_a_spherical_wrist_three_fingers_and_low_stored_caps(rig):
    rig.reporting = False
    time.sleep(0.03)
    pose = Chain(description.urdf("j2s6s300")).pose(np.radians(rig.arm.joints_deg[:]))
    rig.arm.pose[:] = [*pose[:3], *Rotation.from_rotvec(pose[3:]).as_euler("XYZ")]
    rig.arm.robot_type, rig.arm.fingers, rig.arm.caps[0], rig.arm.finger_units[:] = 7, 3, 0.0625, [6790, 6700, 0]
    arm = rig.connect()
    assert (arm.info.model, arm.info.base_frame) == ("j2s6s300", "j2s6s300_link_base")
    assert arm.info.top_speeds == pytest.approx((0.0625, 1.07))
    arm.engage()
    drive(arm, np.zeros(6), 0.1, gripper_open=False)
    assert (rig.last_point.HandMode, rig.last_point.Fingers[:]) == (2, [0, 600, 3000])


def test_a_third_finger_that_is_not_flagged_as_connected_still_closes(rig):
    rig.arm.fingers = 3
    rig.arm.flags_fingers = 0
    arm = rig.connect()
    arm.engage()
    drive(arm, np.zeros(6), 0.4, gripper_open=False)
    assert rig.third_finger_units > 300


def test_a_two_finger_hand_gets_three_commands_and_keeps_its_model(rig):
    arm = rig.connect()
    arm.engage()
    drive(arm, np.zeros(6), 0.1, gripper_open=False)
    assert rig.last_point.Fingers[:] == [3000, 3000, 3000]
    assert arm.info.model == "j2n6s200"
    assert "finger_3" not in arm.info.urdf


@pytest.mark.parametrize("delay_ms", [40, 180])
def test_a_mode_that_is_reported_late_is_waited_for(rig, delay_ms):
    rig.arm.mode_delay_ms = delay_ms
    arm = rig.connect()
    arm.engage()
    assert drive(arm, FORWARD, 0.3)[0] > 0.005


def test_only_a_request_runs_the_firmwares_home(rig):
    rig.arm.homed = rig.arm.fingers_ready = 0
    arm = rig.connect()
    with pytest.raises(AdpError, match="not been homed"):
        arm.engage()
    assert "adp bringup" in arm.info.needs and rig.arm.home_calls == 0
    arm.initialise()
    arm.engage()  # out of the angular mode that InitFingers leaves
    assert rig.arm.home_calls == 1 and drive(arm, FORWARD, 0.3)[0] > 0.005


def test_angular_mode_after_a_singularity_is_noticed(rig):
    arm = rig.connect()
    arm.engage()
    rig.arm.control_type = 2
    assert "angular mode" in str(fault_of(arm))
    with pytest.raises(AdpError, match="angular mode"):
        arm.engage()
    until(lambda: not rig.arm.control_on)


def test_points_are_paced_and_never_caught_up_or_left_to_queue(rig):
    arm = rig.connect()
    arm.engage()
    for _ in range(500):  # however fast the caller
        arm.send(FORWARD, None)
    drive(arm, FORWARD, 0.3)
    rig.arm.call_us = 50_000
    drive(arm, FORWARD, 0.1)
    rig.arm.call_us = 3000
    drive(arm, FORWARD, 0.6)
    times_s = np.array(rig.arm.pushed_s[: rig.arm.pushed])
    assert np.median(np.diff(times_s)) == pytest.approx(0.01, rel=0.05) and (times_s[10:] - times_s[:-10]).min() > 0.085
    assert rig.arm.calls < 2 * rig.arm.pushed + 40  # one read a tick
    for paused_s in (0.07, 0.5):
        rig.paused = True
        drive(arm, FORWARD, paused_s)
        rig.paused = False
        drive(arm, FORWARD, 0.35)
        assert rig.queued() <= 3


def test_a_halt_empties_the_queue_and_closing_releases_control(rig):
    arm = rig.connect()
    arm.engage()
    rig.paused = True
    drive(arm, FORWARD, 0.08)
    arm.close()
    assert (rig.queued(), rig.arm.control_on) == (0, 0) and rig.arm.pushed > 4


def test_a_slow_link_still_works(rig):
    rig.arm.call_us = 8000
    arm = rig.connect()
    for _ in range(2):
        arm.engage()
        assert drive(arm, FORWARD, 0.4)[0] > 0.005
        arm.halt()


def test_every_joystick_axis_latches_a_stop(rig):
    arm = rig.connect()
    for axis in range(6):
        arm.engage()
        rig.arm.joystick_axes[axis] = -0.5
        assert "pushed the joystick" in str(fault_of(arm))
        rig.arm.joystick_axes[axis] = 0


@pytest.mark.parametrize("button", [0, 2, 15])
def test_a_joystick_button_latches_a_stop(rig, button):
    arm = rig.connect()
    arm.engage()
    rig.arm.joystick_buttons[button] = 1
    assert "button on the joystick" in str(fault_of(arm))


def test_a_joystick_at_rest_or_used_between_runs_is_no_fault(rig):
    rig.arm.joystick_axes[:] = [0.1] * 6
    rig.arm.joystick_buttons[2] = 1
    arm = rig.connect()
    drive(arm, np.zeros(6), 0.4)
    rig.arm.joystick_buttons[2] = 0
    arm.engage()
    assert drive(arm, FORWARD, 0.4)[0] > 0.005


def test_leaving_during_the_firmwares_home_takes_control_away(rig):
    arm = rig.connect()
    with ThreadPoolExecutor() as pool:
        homing = pool.submit(arm.initialise)
        until(lambda: rig.arm.home_calls)
        arm.close()
    assert rig.arm.control_on == 0 and isinstance(homing.exception(), AdpError)
