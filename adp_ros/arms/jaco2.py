"""A Jaco2 over USB, in our units and frames."""

import itertools
import os
import time
from ctypes import c_float, c_int32, c_uint32
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.arms import jaco2_sdk as sdk
from adp_ros.arms.base import Arm, ArmFault, Hardware, finite
from adp_ros.control import description
from adp_ros.control.kinematics import Chain
from adp_ros.control.poses import TOP_SPEEDS, ArmInfo, ArmState, Array, difference, lengths
from adp_ros.control.tracking import TICK_S
from adp_ros.errors import AdpError
from adp_ros.settings import Settings

WRISTS = {3: "n", 6: "n", 7: "s"}  # by RobotType: curved or spherical
OTHER_ROBOTS = {0: "Jaco 1", 1: "Mico", 2: "4-joint Mico", 4: "4-joint Jaco2", 5: "Mico", 8: "7-joint Jaco2"}
NOT_HOMED = 6  # a RetractType
NO_ARM = (
    "Found no Jaco2 on USB (error {}). Check its power and cable, close Development Center and any other driver, "
    "and run `adp doctor` for the udev rule. If all is well, replug it; VirtualBox cannot pass it through."
)
NO_COMM_LAYER = "Kinova's SDK cannot load its comm layer (error {}). Install libusb: sudo apt install libusb-1.0-0"
NO_COMM_LAYER_CODES = (1001, 2002)
AXIS_DIRECTIONS = {
    "x": "to your left as you face the connector panel",
    "y": "towards you as you face the connector panel",
    "z": "up",
}
FIXED_FRAME = 0
FINGERS_CLOSED_UNITS = 6800
FINGER_RAD_PER_UNIT = np.radians(80 / FINGERS_CLOSED_UNITS)
FINGER_GAIN_PER_S = 6.0
FINGER_NEAR_UNITS = 20
FINGER_UNITS_S = 3000
JOYSTICK_PUSHED = 0.2  # of its travel
MODE_CHANGE_S = 0.2  # the firmware cycles every 10 ms, and may take several cycles to report a new mode
MAX_QUEUED = 2  # points; more are worked off by skipping commands
ERASE_ABOVE = 5 * MAX_QUEUED
MAX_MODEL_ERROR = np.array([0.05, 0.2])  # in m and rad; Kinova's own URDF is 3 mm and 0.01 rad from its SDK


class Jaco2Arm(Arm):
    axis_directions = AXIS_DIRECTIONS

    @classmethod
    def hardware(cls, settings: Settings) -> Hardware:
        """A machine has one lock for Jaco2s: only one may be plugged in, and reading its serial number opens it."""
        # The SDK opens its second library by bare name, and the search path is fixed when a process starts.
        folders = [str(sdk.find(settings.sdk).parent), os.environ.get("LD_LIBRARY_PATH")]
        search_path = os.pathsep.join(folder for folder in folders if folder)
        return Hardware("Jaco2", "jaco2", settings, {"LD_LIBRARY_PATH": search_path})

    def __init__(self, settings: Settings) -> None:
        sdk.check_semaphore()
        self._library = sdk.load(sdk.find(settings.sdk))
        self._in_control = False
        self._failed = False
        self._open_units = settings.gripper_open_rad / FINGER_RAD_PER_UNIT
        self._excess_points = 0
        try:
            self._open()
            self.info = self._identify()
        except AdpError:
            self.close()
            raise
        # One read a tick, since each blocks for milliseconds. The pose gets every other one.
        reads = []
        for check in (self._check_control, self._check_mode, self._check_queue, self._check_joystick):
            reads += [self._read_pose, self._read_joints, self._read_pose, check]
        self._reads = itertools.cycle(reads)

    def read(self) -> ArmState:
        next(self._reads)()
        return ArmState(self._pose, self._joints_rad, self._finger_units[:2] * FINGER_RAD_PER_UNIT)

    def engage(self) -> None:
        if needs := self._needs():
            raise AdpError(needs)
        self._restart_control()
        self._call("SetCartesianControl")
        self._call("SetFrameType", FIXED_FRAME)
        self._in_control = True
        self._excess_points = 0
        self._wait_for_mode()

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        if self._excess_points:
            self._excess_points -= 1
            return
        point = sdk.TrajectoryPoint()
        position = point.Position
        position.Type = sdk.CARTESIAN_VELOCITY
        position.HandMode = sdk.FINGERS_STILL
        # The arm takes linear velocity in the base frame, but angular velocity in the tool's.
        angular_in_tool_rad_s = Rotation.from_rotvec(self._pose[3:]).inv().apply(twist[3:])
        position.CartesianPosition[:] = [*twist[:3], *angular_in_tool_rad_s]
        if gripper_open is not None:  # in a velocity point, the finger fields are velocities whatever the mode
            position.HandMode = sdk.FINGER_VELOCITY
            position.Fingers[:] = self._finger_speeds_units_s(gripper_open).tolist()
        self._call("SendBasicTrajectory", point)

    def halt(self) -> None:
        self._in_control = False
        self._excess_points = 0
        self._library.EraseAllTrajectories()
        if not self._failed:
            for _ in range(2):
                self.send(np.zeros(6), None)
                time.sleep(TICK_S)
        self._library.StopControlAPI()
        self._library.EraseAllTrajectories()

    def initialise(self) -> None:
        self._library.StopControlAPI()
        time.sleep(1)
        self._restart_control()
        self._call("MoveHome")
        self._call("InitFingers")

    def close(self) -> None:
        self._library.CloseAPI()

    def _open(self) -> None:
        code = self._library.InitAPI()
        if code != sdk.OK:  # going on could crash
            message = NO_COMM_LAYER if code in NO_COMM_LAYER_CODES else NO_ARM
            raise AdpError(message.format(code))
        self._library.RefresDevicesList()
        devices = (sdk.KinovaDevice * sdk.MAX_DEVICES)()
        result = c_int32()
        count = self._library.GetDevices(devices, result)
        if result.value != sdk.OK or not 1 <= count <= sdk.MAX_DEVICES:
            raise AdpError(NO_ARM.format(result.value))
        if count > 1:
            raise AdpError(f"The SDK lists {count} arms. Unplug all but one; if there is only one, replug it.")
        self._call("SetActiveDevice", devices[0])

    def _identify(self) -> ArmInfo:
        kind = self._get("GetQuickStatus", sdk.QuickStatus).RobotType
        if kind not in WRISTS:
            name = OTHER_ROBOTS.get(kind, "robot of an unknown kind")
            raise AdpError(f"This is a {name} (robot type {kind}). Only the 6-joint Jaco2 is supported.")
        self._fingers = 3 if self._get("GetGripperStatus", sdk.Gripper).Fingers[2].IsFingerConnected else 2
        model = f"j2{WRISTS[kind]}6s{self._fingers}00"

        is_set = c_uint32()
        offset_m = [c_float() for _ in range(3)]
        self._call("GetEndEffectorOffset", is_set, *offset_m)
        if is_set.value and any(abs(part.value) > 1e-4 for part in offset_m):
            raise AdpError(
                "The arm has a stored end-effector offset, so its tool frame is not the one that policies and limits "
                "assume. Clear it in Development Center."
            )
        self._read_pose()
        self._read_joints()
        urdf = description.urdf(model)
        error = lengths(difference(Chain(urdf).pose(self._joints_rad), self._pose))
        if (error > MAX_MODEL_ERROR).any():
            raise AdpError(
                f"The arm's pose is {error[0]:.2f} m and {error[1]:.2f} rad from where a {model}'s joints put it. "
                "Hold it still, and check its robot type and reference frame in Development Center."
            )
        return ArmInfo(
            model,
            description.base_frame(model),
            description.joint_names(model),
            urdf,
            top_speeds=self._top_speeds(),
            falls_short=True,
            needs=self._needs(),
        )

    def _top_speeds(self) -> tuple[float, float]:
        """A lab may have stored lower ones in the arm."""
        stored = self._get("GetClientConfigurations", sdk.ClientConfigurations)
        speed_m_s, turn_rad_s = TOP_SPEEDS
        if 0 < stored.MaxTranslationVelocity < speed_m_s:
            speed_m_s = stored.MaxTranslationVelocity
        if 0 < stored.MaxOrientationVelocity < turn_rad_s:
            turn_rad_s = stored.MaxOrientationVelocity
        return speed_m_s, turn_rad_s

    def _needs(self) -> str:
        status = self._get("GetQuickStatus", sdk.QuickStatus)
        if status.RetractType == NOT_HOMED or status.Finger1Status != 1:
            return (
                "The arm has not been homed since it was switched on. Hold the joystick's Home, or run `adp bringup`."
            )
        return ""

    def _restart_control(self) -> None:
        """After a cold boot, the arm may ignore a single start."""
        for name in ("StartControlAPI", "StopControlAPI", "EraseAllTrajectories", "StopControlAPI"):
            self._call(name)
        time.sleep(0.05)
        self._call("StartControlAPI")

    def _wait_for_mode(self) -> None:
        """The setters report success even with no arm, so only reading the mode back proves it."""
        deadline_s = time.monotonic() + MODE_CHANGE_S
        while True:
            is_last_try = time.monotonic() > deadline_s
            try:
                self._check_mode()
                self._check_control()
                return
            except ArmFault as fault:
                if fault.reason == "arm_lost":
                    raise
                if is_last_try:
                    raise AdpError(str(fault)) from None
            time.sleep(TICK_S)

    def _finger_speeds_units_s(self, gripper_open: bool) -> Array:
        """Always three, as kinova-ros sends: a hand may have a third finger that it does not flag as connected."""
        target_units = self._open_units if gripper_open else FINGERS_CLOSED_UNITS
        error_units = target_units - self._finger_units
        if self._fingers == 2:  # then the third position may be garbage
            error_units[2] = error_units[1]
        speeds_units_s = (FINGER_GAIN_PER_S * error_units).clip(-FINGER_UNITS_S, FINGER_UNITS_S)
        return np.where(np.abs(error_units) > FINGER_NEAR_UNITS, speeds_units_s, 0.0)

    def _read_pose(self) -> None:
        report = self._get("GetCartesianPosition", sdk.CartesianPosition)
        values = finite(report.Coordinates[:])
        third_units = np.nan_to_num(report.Fingers[2])  # garbage if absent
        self._finger_units = np.append(finite(report.Fingers[:2]), third_units)
        self._pose = np.concatenate([values[:3], Rotation.from_euler("XYZ", values[3:]).as_rotvec()])  # not ROS's rpy

    def _read_joints(self) -> None:
        self._joints_rad = np.radians(finite(self._get("GetAngularPosition", sdk.AngularPosition).Actuators[:6]))

    def _check_control(self) -> None:
        status = self._get("GetQuickStatus", sdk.QuickStatus)
        if self._in_control and status.ControlEnableStatus != 0:  # 0 is on
            raise ArmFault("arm_fault", "Something else, such as the joystick, has control. Release it, then start.")
        if self._in_control and status.ControlFrameType != FIXED_FRAME:
            raise ArmFault("arm_fault", "It is in its rotating frame. Choose the fixed one in Development Center.")

    def _check_mode(self) -> None:
        if self._get("GetControlType", c_int32).value != 0 and self._in_control:
            raise ArmFault(
                "arm_fault",
                "It is in angular mode, as after a singularity. Move it clear with the joystick, then start.",
            )

    def _check_joystick(self) -> None:
        """Whether it overrides us is unconfirmed, but whoever pushes it wants to."""
        joystick = self._get("GetJoystickValue", sdk.JoystickCommand)
        if not self._in_control:
            return
        if any(abs(axis) > JOYSTICK_PUSHED for axis in joystick._axes):
            raise ArmFault("arm_fault", "Someone pushed the joystick. Release it, then start.")
        if any(joystick.ButtonValue):
            raise ArmFault("arm_fault", "Someone pressed a button on the joystick. Release it, then start.")

    def _check_queue(self) -> None:
        """Our clock and the arm's drift apart, and every queued point is 10 ms of delay."""
        queued = self._get("GetGlobalTrajectoryInfo", sdk.TrajectoryFIFO).TrajectoryCount
        if self._in_control and queued > ERASE_ABOVE:
            self._call("EraseAllTrajectories")
        elif self._in_control:
            self._excess_points = max(queued - MAX_QUEUED, 0)

    def _get(self, name: str, kind: Any) -> Any:
        report = kind()
        self._call(name, report)
        return report

    def _call(self, name: str, *arguments: Any) -> None:
        """One failure ends the connection: each leaks a count of the SDK's semaphore, and two block it for good."""
        code = getattr(self._library, name)(*arguments)
        if code != sdk.OK:
            self._failed = True
            raise ArmFault("arm_lost", f"{name} failed with error {code}.")
