"""A Gen3 or Gen3 lite through Kinova's kortex_api wheel, in our units and frames. Only the owner process uses this."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.arms.base import ArmFault, finite
from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.errors import AdpError
from adp_ros.settings import Settings

PORT = 10000
CALL_TIMEOUT_MS = 100  # the library would wait 10 s
CONNECTION_TIMEOUT_MS = 250  # a twist persists, and once the cable is out, only this stops the arm
READY_STATES = (7, 9)  # ready, and manually controlled, which twists are
FINGERS_CLOSED_RAD = np.radians(80)  # a Jaco2's, so that proprio means the same on both
INSTALL = (
    "Kinova's kortex_api cannot be imported ({}). Download its wheel from Kinova, since the Kortex packages on PyPI "
    "are unrelated, then: pip install --no-deps kortex_api-*.whl protobuf==3.20.3 deprecated wrapt"
)


class Kortex:
    period_s = 0.025  # it takes about 40 commands a second

    def __init__(self, settings: Settings) -> None:
        if not settings["address"]:
            raise AdpError("arm:=kortex has no default address. Set address:= to the arm's.")
        try:
            from kortex_api.autogen.client_stubs.BaseClientRpc import BaseClient
            from kortex_api.autogen.client_stubs.BaseCyclicClientRpc import BaseCyclicClient
            from kortex_api.autogen.messages import Base_pb2, Session_pb2
            from kortex_api.RouterClient import RouterClient, RouterClientSendOptions
            from kortex_api.SessionManager import SessionManager
            from kortex_api.TCPTransport import TCPTransport
        except (ImportError, AttributeError, TypeError) as error:  # the last two are a protobuf too old or too new
            raise AdpError(INSTALL.format(str(error).partition("\n")[0])) from error
        self._password = os.environ.get("KORTEX_PASSWORD", "")
        if not self._password:
            raise AdpError("Put the arm's password in the environment variable KORTEX_PASSWORD. No log or bag sees it.")
        self._messages, self._options, self._transport = Base_pb2, RouterClientSendOptions(), TCPTransport()
        self._options.timeout_ms = CALL_TIMEOUT_MS
        self._open_share = settings["gripper_open_rad"] / FINGERS_CLOSED_RAD
        self._gripper_open: bool | None = None
        self._in_control = False

        login = Session_pb2.CreateSessionInfo()
        login.username, login.password = os.environ.get("KORTEX_USERNAME") or "admin", self._password
        login.session_inactivity_timeout, login.connection_inactivity_timeout = 10_000, CONNECTION_TIMEOUT_MS
        with self._lost(f"Cannot log in at {settings['address']}. Check address, KORTEX_USERNAME and KORTEX_PASSWORD."):
            router = RouterClient(self._transport, lambda _: None)
            self._transport.connect(settings["address"], PORT)
            self._session = SessionManager(router)
            self._session.CreateSession(login)
            self._base, self._cyclic = BaseClient(router), BaseCyclicClient(router)
        joints = [f"joint_{i + 1}" for i in range(len(self.read().joints_rad))]  # as in Kinova's kortex_description
        self.info = ArmInfo("gen3", "base_link", [*joints, "finger_1", "finger_2"])

    def read(self) -> ArmState:
        with self._lost():
            feedback = self._cyclic.RefreshFeedback(options=self._options)
        base, motors = feedback.base, feedback.interconnect.gripper_feedback.motor
        self._fault = ""
        if base.active_state not in READY_STATES or base.fault_bank_a or base.fault_bank_b:
            self._fault = (
                f"It is in state {base.active_state}, with faults {base.fault_bank_a:#x} and {base.fault_bank_b:#x}. "
                "Clear them, and end any other control, in its web app."
            )
        if self._fault and self._in_control:
            raise ArmFault("arm_fault", self._fault)
        position_m = finite([base.tool_pose_x, base.tool_pose_y, base.tool_pose_z])
        angles_deg = finite([base.tool_pose_theta_x, base.tool_pose_theta_y, base.tool_pose_theta_z])
        rotation = Rotation.from_euler("xyz", angles_deg, degrees=True)  # the reverse of a Jaco2's order
        self._has_gripper = len(motors) > 0
        return ArmState(
            np.concatenate([position_m, rotation.as_rotvec()]),
            np.radians([actuator.position for actuator in feedback.actuators]),
            np.full(2, motors[0].position / 100 * FINGERS_CLOSED_RAD if self._has_gripper else 0.0),
        )

    def engage(self) -> None:
        self.read()
        if self._fault:  # never cleared from here: it may be someone's emergency stop
            raise AdpError(self._fault)
        mode = self._messages.ServoingModeInformation()
        mode.servoing_mode = self._messages.SINGLE_LEVEL_SERVOING
        with self._lost():
            self._base.SetServoingMode(mode, options=self._options)
        self._in_control = True

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        command = self._messages.TwistCommand()
        command.reference_frame, wanted = self._messages.CARTESIAN_REFERENCE_FRAME_BASE, command.twist
        wanted.linear_x, wanted.linear_y, wanted.linear_z = twist[:3].tolist()
        wanted.angular_x, wanted.angular_y, wanted.angular_z = np.degrees(twist[3:]).tolist()
        with self._lost():
            self._base.SendTwistCommand(command, options=self._options)
            if gripper_open not in (None, self._gripper_open) and self._has_gripper:
                grip = self._messages.GripperCommand()
                grip.mode, finger = self._messages.GRIPPER_POSITION, grip.gripper.finger.add()
                finger.finger_identifier, finger.value = 1, self._open_share if gripper_open else 1.0
                self._base.SendGripperCommand(grip, options=self._options)
                self._gripper_open = gripper_open

    def halt(self) -> None:
        self._in_control, self._gripper_open = False, None
        with self._lost():
            self._base.Stop(options=self._options)

    def initialise(self) -> None:
        raise AdpError("A Gen3 needs no homing.")

    def close(self) -> None:
        with suppress(ArmFault), self._lost():
            self._session.CloseSession(self._options)
            self._transport.disconnect()

    @contextmanager
    def _lost(self, advice: str = "A call to the arm failed.") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library raises its own kinds, the socket's and concurrent.futures'
            detail = f"{type(error).__name__}: {error}".replace(self._password, "***")
            raise ArmFault("arm_lost", f"{advice} ({detail})") from None
