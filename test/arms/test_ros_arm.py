"""`arm:=ros` over real DDS, against a stand-in for each controller."""

import os
import signal
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
from conformance import check_conformance
from controllers import CONTROLLER_RIGS, controller_rig
from driving import FORWARD, IN_USE, drive, fault_of, is_up, until
from geometry_msgs.msg import PoseStamped
from rclpy.parameter import Parameter
from station import Station

from adp_ros import doctor
from adp_ros.arms.remote import RemoteArm
from adp_ros.control.poses import difference, lengths
from adp_ros.errors import AdpError
from adp_ros.ros import decode, launching
from adp_ros.ros.arm.arm import REPEAT_HALT_S, RosArm
from adp_ros.settings import resolve


@pytest.fixture
def stack(ros):
    with ExitStack() as stack:
        yield stack


def suffer(arm, rig, cause, cure, reason):
    """A fault stops a moving arm by name, bars a start while it lasts, and moves nothing when it ends."""
    arm.engage()
    drive(arm, -FORWARD, 0.1)
    cause()
    assert fault_of(arm).reason == reason
    until(lambda: not rig.twist.any(), 2)
    if reason.endswith("pose"):
        with pytest.raises(AdpError):
            arm.engage()
    if reason == "no_controller":
        time.sleep(REPEAT_HALT_S)  # or it would still be told where to rest
    cure()
    until(lambda: is_up(arm))
    assert np.abs(drive(arm, FORWARD, 0.05)).max() < 2e-3 and not rig.twist.any()


def check_servo(arm, rig):
    arm.engage()
    for warning in ("slowing for a collision", "leaving a singularity"):  # one release's halt is the other's warning
        rig.code = rig.CODES[warning]
        drive(arm, FORWARD, 0.1)
    assert rig.twist.any()
    rig.code = rig.CODES["collision"]
    fault = fault_of(arm)
    assert (fault.reason, str(fault)) == ("controller_halted", "MoveIt Servo halted for a collision.")
    rig.code = 0
    rig.node.set_parameters([Parameter("moveit_servo.command_in_type", value="unitless")])
    with pytest.raises(AdpError, match="command_in_type: speed_units"):
        arm.engage()


def check_pose_target(arm, rig):
    arm.engage()
    rig.blocked = True
    drive(arm, [0, 0, 0.2, 0.3, 0, 0], 0.6)
    lead_m, lead_rad = lengths(difference(decode.pose(rig.message), rig.flange))
    assert 0.02 < lead_m < 0.031 + 0.15 * rig.flange_m and lead_rad == pytest.approx(0.15, abs=0.01)
    drive(arm, [0] * 6, 0.3)
    lead_m, lead_rad = lengths(difference(decode.pose(rig.message), rig.flange))
    assert lead_m < 0.0051 + 0.025 * rig.flange_m and lead_rad < 0.026
    arm.halt()
    until(lambda: not rig.twist.any())  # so it does not spring ahead once it is free
    rig.blocked = False
    arm.engage()
    drive(arm, [0, 0, 0.2, 0, 0, 0], 0.6)
    assert rig.state().pose[2] == pytest.approx(0.32, abs=0.003)  # the workspace's top
    rig.node.create_publisher(PoseStamped, rig.topic, 1)
    assert "Another node publishes" in str(fault_of(arm))


@pytest.mark.parametrize("kind", CONTROLLER_RIGS)
def test_each_profile_conforms_and_stops_for_each_fault(stack, tmp_path, kind):
    rig = stack.enter_context(controller_rig(kind, tmp_path))
    settings = resolve(rig.settings | {"gripper_open_rad": 0.45, "workspace": [-1, 1, -1, 1, 0, 0.32]})
    arm = stack.enter_context(closing(RemoteArm(settings)))
    assert (arm.info.base_frame, arm.info.needs, rig.node.count_publishers(rig.topic)) == (rig.frame, "", 0)
    with pytest.raises(AdpError, match=IN_USE):
        RemoteArm(settings)
    if kind == "servo_humble":  # which differs from Jazzy's only in how it starts and halts
        check_servo(arm, rig)
        return
    check_conformance(arm, rig)

    def setter(name, value):
        return lambda: setattr(rig, name, value)

    suffer(arm, rig, lambda: time.sleep(0.2), lambda: None, "driver_stalled")
    suffer(arm, rig, setter("reporting", False), setter("reporting", True), "stale_pose")
    suffer(arm, rig, setter("stamp_lag_s", 1.0), setter("stamp_lag_s", 0.0), "stale_pose")
    suffer(arm, rig, lambda: rig.publish_poses(False), rig.publish_poses, "no_pose")
    suffer(arm, rig, lambda: rig.listen(False), rig.listen, "no_controller")
    if kind == "twist":
        suffer(arm, rig, setter("frame", "camera"), setter("frame", rig.frame), "no_pose")
    if kind == "servo_jazzy":
        check_servo(arm, rig)
    if kind == "pose":
        check_pose_target(arm, rig)


def test_doctor_follows_remaps_names_the_wrong_profile_and_commands_nothing(stack, tmp_path):
    rig = stack.enter_context(controller_rig("twist", tmp_path))
    topics = {name: rig.profile[name] for name in ("command_topic", "pose_topic")}
    words = f"-r __node:=driver -r /cmd_twist:={topics['command_topic']} --remap /current_pose:={topics['pose_topic']}"
    remapped = replace(resolve({"arm": "ros"}), remap_rules=launching.remap_rules(words.split()))
    assert "y -0.440, z 0.360 m, good for 0.25" in doctor.arm(remapped)
    with pytest.raises(AdpError, match="takes geometry_msgs/msg/TwistStamped, but this arm_profile sends"):
        doctor.arm(resolve({"arm": "ros", "arm_profile": "ros2_kortex"} | topics))
    assert rig.messages == 0


@pytest.mark.parametrize("kind", ["servo_jazzy", "pose"])
def test_the_policy_does_the_cube_task_through_the_controller(stack, tmp_path, kind):
    rig = stack.enter_context(controller_rig(kind, tmp_path))
    graph = stack.enter_context(closing(Station(tmp_path, rig)))
    graph.until(lambda: graph.seen["chunk"])
    assert graph.status("stop_reason") == "not_started" and rig.messages == 0
    graph.start()
    graph.until(lambda: graph.succeeded() or graph.status() in ("stopped", "settled"), 40)
    assert graph.succeeded(), graph.log.read_text()


def test_a_controller_with_no_timeout_gets_a_zero_whichever_process_is_killed(stack, tmp_path):
    rig = stack.enter_context(controller_rig("ros2_kortex", tmp_path))
    graph = stack.enter_context(closing(Station(tmp_path, rig)))
    graph.start()
    driver = psutil.Process(graph.pids()["driver"])
    (sdk_process,) = driver.children()
    sdk_process.kill()
    graph.until(lambda: driver.children() not in ([], [sdk_process]))
    (successor,) = driver.children()
    successor.suspend()  # so the zero must be the driver's
    graph.until(lambda: not rig.twist.any() and graph.status("stop_reason") == "arm_lost", 3)
    successor.resume()
    graph.start()
    os.kill(driver.pid, signal.SIGKILL)
    graph.until(lambda: not rig.twist.any(), 3)


def test_the_lock_follows_the_controllers_real_topic():
    def lock_name(topic, *rules):
        settings = resolve({"arm": "ros", "command_topic": topic, "pose_topic": "/pose"})
        return RosArm.hardware(replace(settings, remap_rules=rules)).lock_name

    assert lock_name("/cmd") == lock_name("/cmd", "/cam:=/cam2") == lock_name("twist", "twist:=/cmd")
    assert lock_name("/cmd") != lock_name("/cmd", "/cmd:=/other")
