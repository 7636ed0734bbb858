"""A Gen3 or Gen3 lite through Kinova's kortex_api wheel, in our units and frames."""

import concurrent.futures
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.arms.address import numeric_address
from adp_ros.arms.base import FINGER_STROKE_RAD, Arm, ArmFault, Hardware, finite
from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.errors import AdpError
from adp_ros.settings import Settings

COMMAND_PORT = 10000  # TCP
FEEDBACK_PORT = 10001  # UDP, as in ros2_kortex, so that feedback never waits behind a command
LOGIN_TIMEOUT_MS = 1500  # long enough for TCP to repeat its first packet once
CALL_TIMEOUT_MS = 100  # the library would wait 10 s
FEEDBACK_TIMEOUT_MS = 50  # so that two tries take no longer than any other call
SESSION_TIMEOUT_MS = 10_000
CONNECTION_TIMEOUT_MS = 250  # a twist persists, and once the cable is out, only this stops the arm
READY_STATES = (7, 9)  # ready, and manually controlled, which twists are
IN_FAULT_STATE = 4
# By Kinova's ArmState: what the arm is doing, and the cure.
OTHER_STATES = {
    1: "It is still starting up. Wait until it is ready, then start.",
    2: "It is idle, and has not initialised its joints yet. Wait until it is ready, then start.",
    3: "It is initialising its joints. Wait until it is ready, then start.",
    5: "It is in maintenance. Finish that in its web app, or switch it off and on.",
    6: (
        "It is in low-level servoing mode, which takes no twists. End the program that set that mode, such as "
        "ros2_kortex. If the mode stays, call SetServoingMode with SINGLE_LEVEL_SERVOING, or switch the arm off and on."
    ),
    8: "It is playing a sequence. Stop that in its web app, then start.",
    10: "It is releasing its brakes. Wait until it is ready, then start.",
}
# The gripper's one driven joint in kortex_description, and the angle that ros2_kortex reports for either when closed.
GEN3_GRIPPER_JOINT = "robotiq_85_left_knuckle_joint"
LITE_GRIPPER_JOINT = "right_finger_bottom_joint"
GRIPPER_JOINT_CLOSED_RAD = 0.81
AXIS_DIRECTIONS = {"x": "forwards, away from the connector panel", "y": "to the arm's left", "z": "up"}
LITE_MODEL_ID = 2  # MODEL_ID_L31
INSTALL = (
    "Kinova's kortex_api cannot be imported ({}). Download its wheel from Kinova, since the Kortex packages on PyPI "
    "are unrelated, then: pip install --no-deps kortex_api-*.whl protobuf==3.20.3 deprecated wrapt"
)


class KortexArm(Arm):
    period_s = 0.025  # it takes about 40 commands a second
    axis_directions = AXIS_DIRECTIONS

    @classmethod
    def hardware(cls, settings: Settings) -> Hardware:
        address = numeric_address(settings.address)  # so that one arm has one lock, however its address is spelt
        return Hardware(f"Gen3 at {address}", f"gen3/{address}", replace(settings, address=address))

    def __init__(self, settings: Settings) -> None:
        try:
            from kortex_api.autogen.client_stubs.BaseClientRpc import BaseClient
            from kortex_api.autogen.client_stubs.BaseCyclicClientRpc import BaseCyclicClient
            from kortex_api.autogen.messages import Base_pb2
            from kortex_api.TCPTransport import TCPTransport
            from kortex_api.UDPTransport import UDPTransport
        except (ImportError, AttributeError, TypeError) as error:  # the last two are a protobuf too old or too new
            raise AdpError(INSTALL.format(str(error).partition("\n")[0])) from error
        self._password = os.environ.get("KORTEX_PASSWORD", "")
        if not self._password:
            raise AdpError("Put the arm's password in the environment variable KORTEX_PASSWORD. No log or bag sees it.")
        self._messages = Base_pb2
        self._options = _send_options(CALL_TIMEOUT_MS)
        self._feedback_options = _send_options(FEEDBACK_TIMEOUT_MS)
        self._open_share = settings.gripper_open_rad / FINGER_STROKE_RAD
        self._gripper_open: bool | None = None
        self._in_control = False
        self._transports: list[Any] = []
        self._sessions: list[Any] = []

        # TCPTransport takes no timeout, but its socket starts with this one. The SDK process opens no others.
        socket.setdefaulttimeout(LOGIN_TIMEOUT_MS / 1000)
        address = str(settings.address)
        with self._lost_on_error(f"No Gen3 answers at {address}. Check address:=, and the arm's power and cable."):
            command_router = self._connect(TCPTransport(), address, COMMAND_PORT)
        with self._lost_on_error(f"Cannot log in at {address}. Check address, KORTEX_USERNAME and KORTEX_PASSWORD."):
            self._log_in(command_router)
            self._base = BaseClient(command_router)
            product = self._base.GetProductConfiguration(options=_send_options(LOGIN_TIMEOUT_MS))
        no_feedback = f"The Gen3 at {address} sends no feedback. Let UDP port {FEEDBACK_PORT} through the firewall."
        with self._lost_on_error(no_feedback):
            feedback_router = self._connect(UDPTransport(), address, FEEDBACK_PORT)
            try:
                self._log_in(feedback_router)
            except concurrent.futures.TimeoutError:  # UDP may lose this reply too
                self._log_in(feedback_router)
            self._cyclic = BaseCyclicClient(feedback_router)
            actuators = self._refresh_feedback().actuators

        arm_joints = [f"joint_{i + 1}" for i in range(len(actuators))]
        gripper_joint = LITE_GRIPPER_JOINT if product.model == LITE_MODEL_ID else GEN3_GRIPPER_JOINT
        # Kinova's description has all but the last two, which are the fingers that policies and episodes read.
        self.info = ArmInfo("gen3", "base_link", [*arm_joints, gripper_joint, "finger_1", "finger_2"])

    def read(self) -> ArmState:
        with self._lost_on_error():
            feedback = self._refresh_feedback()
        base = feedback.base
        self._fault = _why_not_ready(base)
        if self._fault and self._in_control:
            raise ArmFault("arm_fault", self._fault)
        position_m = finite([base.tool_pose_x, base.tool_pose_y, base.tool_pose_z])
        angles_deg = finite([base.tool_pose_theta_x, base.tool_pose_theta_y, base.tool_pose_theta_z])
        rotation = Rotation.from_euler("xyz", angles_deg, degrees=True)  # the reverse of a Jaco2's order
        joints_deg = finite([actuator.position for actuator in feedback.actuators])
        joints_deg = (joints_deg + 180) % 360 - 180  # the arm counts from 0 to 360, and its description from -180
        motors = feedback.interconnect.gripper_feedback.motor
        self._has_gripper = len(motors) > 0
        closed_share = motors[0].position / 100 if self._has_gripper else 0.0
        return ArmState(
            np.concatenate([position_m, rotation.as_rotvec()]),
            np.append(np.radians(joints_deg), closed_share * GRIPPER_JOINT_CLOSED_RAD),
            np.full(2, closed_share * FINGER_STROKE_RAD),
        )

    def engage(self) -> None:
        self.read()
        if self._fault:  # never cleared from here: it may be someone's emergency stop, or another program's control
            raise AdpError(self._fault)
        mode = self._messages.ServoingModeInformation()
        mode.servoing_mode = self._messages.SINGLE_LEVEL_SERVOING
        with self._lost_on_error():
            self._base.SetServoingMode(mode, options=self._options)
        self._in_control = True

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        command = self._messages.TwistCommand()
        command.reference_frame = self._messages.CARTESIAN_REFERENCE_FRAME_BASE
        linear_m_s = twist[:3].tolist()
        angular_deg_s = np.degrees(twist[3:]).tolist()
        command.twist.linear_x = linear_m_s[0]
        command.twist.linear_y = linear_m_s[1]
        command.twist.linear_z = linear_m_s[2]
        command.twist.angular_x = angular_deg_s[0]
        command.twist.angular_y = angular_deg_s[1]
        command.twist.angular_z = angular_deg_s[2]
        with self._lost_on_error():
            self._base.SendTwistCommand(command, options=self._options)
            if gripper_open not in (None, self._gripper_open) and self._has_gripper:
                grip = self._messages.GripperCommand()
                grip.mode = self._messages.GRIPPER_POSITION
                finger = grip.gripper.finger.add()
                finger.finger_identifier = 1
                finger.value = self._open_share if gripper_open else 1.0
                self._base.SendGripperCommand(grip, options=self._options)
                self._gripper_open = gripper_open

    def halt(self) -> None:
        self._in_control = False
        self._gripper_open = None
        with self._lost_on_error():
            self._base.Stop(options=self._options)

    def initialise(self) -> None:
        raise AdpError("A Gen3 needs no homing.")

    def close(self) -> None:
        for session in self._sessions:  # first, since each disconnect can take half a second
            with suppress(ArmFault), self._lost_on_error():
                session.CloseSession(self._options)
        for transport in self._transports:
            with suppress(ArmFault), self._lost_on_error():
                transport.disconnect()

    def _connect(self, transport: Any, address: str, port: int) -> Any:
        """Returns the transport's router."""
        from kortex_api.RouterClient import RouterClient

        router = RouterClient(transport, lambda _: None)
        transport.connect(address, port)
        self._transports.append(transport)
        return router

    def _log_in(self, router: Any) -> None:
        from kortex_api.autogen.messages import Session_pb2
        from kortex_api.SessionManager import SessionManager

        login = Session_pb2.CreateSessionInfo()
        login.username = os.environ.get("KORTEX_USERNAME") or "admin"
        login.password = self._password
        login.session_inactivity_timeout = SESSION_TIMEOUT_MS
        login.connection_inactivity_timeout = CONNECTION_TIMEOUT_MS
        session = SessionManager(router)
        session.CreateSession(login, options=_send_options(LOGIN_TIMEOUT_MS))
        self._sessions.append(session)

    def _refresh_feedback(self) -> Any:
        try:
            return self._cyclic.RefreshFeedback(options=self._feedback_options)
        except concurrent.futures.TimeoutError:  # UDP may lose a reply; two in a row are a lost link
            return self._cyclic.RefreshFeedback(options=self._feedback_options)

    @contextmanager
    def _lost_on_error(self, advice: str = "A call to the arm failed.") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library raises its own kinds, the socket's and concurrent.futures'
            detail = f"{type(error).__name__}: {error}".removesuffix(": ").replace(self._password, "***")
            raise ArmFault("arm_lost", f"{advice} ({detail})") from None


def _send_options(timeout_ms: int) -> Any:
    from kortex_api.RouterClient import RouterClientSendOptions

    options = RouterClientSendOptions()
    options.timeout_ms = timeout_ms
    return options


def _why_not_ready(base: Any) -> str:
    """The cause and the cure, from the base's feedback. Empty if the arm takes twists."""
    state = base.active_state
    if state == IN_FAULT_STATE or base.fault_bank_a or base.fault_bank_b:
        return (
            f"It is in state {state}, with faults {base.fault_bank_a:#x} and {base.fault_bank_b:#x}. "
            "Clear them in its web app, then start."
        )
    if state in READY_STATES:
        return ""
    return OTHER_STATES.get(state, f"It is in the unknown state {state}. Look at its web app, or switch it off and on.")
