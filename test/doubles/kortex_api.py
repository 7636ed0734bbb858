"""A double of Kinova's kortex_api, with its documented names. It talks JSON, on loopback only, to KortexRig."""

import json
import os
import signal
import socket
import sys
import threading
import time
from dataclasses import asdict, dataclass, field, make_dataclass
from types import SimpleNamespace


def message(name, **defaults):
    """Like protobuf's, it refuses a field that it does not have."""
    fields = [(k, object, field(default_factory=v) if callable(v) else v) for k, v in defaults.items()]
    return make_dataclass(name, fields, slots=True)


class Fingers(list):
    def add(self):
        self.append(message("Finger", finger_identifier=0, value=0.0)())
        return self[-1]


class KServerException(Exception):
    pass


@dataclass(slots=True)
class RouterClientSendOptions:
    timeout_ms: int = 10_000


class TCPTransport:
    def connect(self, host, port):
        assert (host, port) == ("127.0.0.1", 10000)
        self.socket = socket.create_connection((host, int(os.environ["KORTEX_DOUBLE_PORT"])))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile()

    def disconnect(self):
        self.socket.close()


class RouterClient:
    def __init__(self, transport, error_callback):
        self.transport = transport

    def post(self, name, body=None):
        self.transport.socket.sendall(json.dumps([name, body and asdict(body)]).encode() + b"\n")

    def call(self, name, body=None, options=None):
        self.transport.socket.settimeout((options or RouterClientSendOptions(1000)).timeout_ms / 1000)
        self.post(name, body)
        reply = json.loads(self.transport.replies.readline(), object_hook=lambda fields: SimpleNamespace(**fields))
        if hasattr(reply, "hang"):
            time.sleep(1000)
        if hasattr(reply, "crash"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if hasattr(reply, "error"):
            raise KServerException(reply.error)
        return reply


class SessionManager:
    def __init__(self, router):
        self.router = router

    def CreateSession(self, info):
        self.router.call("CreateSession", info)
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def CloseSession(self, options):
        self.router.call("CloseSession", None, options)

    def _keep_alive(self):
        """As Kinova's does, so a stalled caller does not trip the arm's timeout."""
        while self.router.transport.socket.fileno() >= 0:
            self.router.post("KeepAlive")
            time.sleep(0.05)


def client(*names):
    def method(name):
        return lambda self, body=None, *, options: self.router.call(name, body, options)

    return type("Client", (), {"__init__": SessionManager.__init__} | {name: method(name) for name in names})


Twist = message("Twist", **{f"{half}_{axis}": 0.0 for half in ("linear", "angular") for axis in "xyz"})
Base_pb2 = SimpleNamespace(
    SINGLE_LEVEL_SERVOING=2,
    CARTESIAN_REFERENCE_FRAME_BASE=3,
    GRIPPER_POSITION=3,
    ServoingModeInformation=message("ServoingModeInformation", servoing_mode=0),
    TwistCommand=message("TwistCommand", reference_frame=0, twist=Twist),
    GripperCommand=message("GripperCommand", mode=0, gripper=message("Gripper", finger=Fingers)),
)
LOGIN = {"username": "", "password": "", "session_inactivity_timeout": 0, "connection_inactivity_timeout": 0}
MODULES = {
    "autogen": {},
    "autogen.client_stubs": {},
    "TCPTransport": {"TCPTransport": TCPTransport},
    "RouterClient": {"RouterClient": RouterClient, "RouterClientSendOptions": RouterClientSendOptions},
    "SessionManager": {"SessionManager": SessionManager},
    "autogen.messages": {
        "Base_pb2": Base_pb2,
        "Session_pb2": SimpleNamespace(CreateSessionInfo=message("CreateSessionInfo", **LOGIN)),
    },
    "autogen.client_stubs.BaseClientRpc": {
        "BaseClient": client("SetServoingMode", "SendTwistCommand", "SendGripperCommand", "Stop")
    },
    "autogen.client_stubs.BaseCyclicClientRpc": {"BaseCyclicClient": client("RefreshFeedback")},
}
sys.modules |= {
    f"kortex_api.{name}": SimpleNamespace(__path__=[], __spec__=None, **members) for name, members in MODULES.items()
}
__path__ = []
