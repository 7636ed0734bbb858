"""What every arm must do. The checks share one connection, since making it takes most of the time."""

import math

import numpy as np
import pytest
from driving import FORWARD, drive

from adp_ros.control.poses import difference
from adp_ros.sim.world import START_JOINTS_RAD, START_POSE


def check_conformance(arm, rig):
    """The arm must be at its start, with gripper_open_rad at 0.45. It ends halted."""
    check_reports_and_motion_are_in_base_frame_si_units(arm, rig)
    check_the_gripper_works_while_moving_and_keeps_its_place(arm)
    arm.halt()
    drive(arm, FORWARD, 0.15)
    check_it_moves_only_between_engage_and_halt(arm)


def check_reports_and_motion_are_in_base_frame_si_units(arm, rig):
    state = arm.read()
    assert np.abs(difference(state.pose, START_POSE)).max() < 1e-3
    joints_rad = [] if arm.info.model.startswith("ROS") else list(START_JOINTS_RAD)
    if arm.info.model == "gen3":  # within half a turn of zero, and with its gripper's joint
        joints_rad = [math.remainder(angle_rad, math.tau) for angle_rad in joints_rad]
        joints_rad.append(0.81 * state.fingers_rad[0] / np.radians(80))
    assert state.joints_rad == pytest.approx(joints_rad, abs=1e-3)
    assert len(arm.info.joint_names) == len(joints_rad) + 2
    assert state.fingers_rad == pytest.approx([0.45] * 2, abs=0.02)
    arm.engage()
    drive(arm, [0, 0, 0, 0.2, 0.2, 0.3], 0.6)  # so that no two conventions agree by symmetry
    for twist in ([0.05, -0.04, 0.03, 0, 0, 0], [0, 0, 0, -0.1, 0.15, -0.2]):
        drive(arm, np.zeros(6), 0.15)
        before = rig.state().pose
        drive(arm, twist, 0.4)
        drive(arm, np.zeros(6), 0.15)
        moved = difference(rig.state().pose, before)
        assert np.linalg.norm(moved / 0.4 - 0.9 * np.array(twist)) < 0.3 * np.linalg.norm(twist)
        assert moved @ twist > 0.98 * np.linalg.norm(moved) * np.linalg.norm(twist)
        assert np.abs(difference(arm.read().pose, rig.state().pose)).max() < 2e-3


def check_the_gripper_works_while_moving_and_keeps_its_place(arm):
    arm.engage()
    assert drive(arm, FORWARD, 0.6, gripper_open=False)[0] > 0.015
    closing_rad = arm.read().fingers_rad
    drive(arm, np.zeros(6), 0.3)
    assert (closing_rad > 0.65).all() and (arm.read().fingers_rad > closing_rad - 0.02).all()
    drive(arm, np.zeros(6), 1.3, gripper_open=True)
    assert arm.read().fingers_rad == pytest.approx([0.45] * 2, abs=0.04)


def check_it_moves_only_between_engage_and_halt(arm):
    for _ in range(2):
        assert np.abs(drive(arm, FORWARD, 0.2, gripper_open=False)).max() < 1e-3 and arm.read().fingers_rad[0] < 0.5
        arm.engage()
        assert drive(arm, FORWARD, 0.3)[0] > 0.005
        arm.halt()
        drive(arm, FORWARD, 0.15)
