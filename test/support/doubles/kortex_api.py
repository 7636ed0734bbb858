"""A double of Kinova's kortex_api, with its documented names. It talks JSON, on loopback only, to KortexRig."""

import ipaddress
import itertools
import json
import os
import select
import signal
import socket
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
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


class Transport:
    """Like Kinova's, it makes its socket at once, and sets no timeout on it."""

    def __init__(self):
        self.sock = socket.socket(socket.AF_INET, self.KIND)
        self.on_frame = None

    def connect(self, host, port):
        assert ipaddress.ip_address(host).is_loopback
        assert port == self.PORT
        self.sock.connect((host, int(os.environ[self.PORT_VARIABLE])))
        threading.Thread(target=self._receive, daemon=True).start()

    def disconnect(self):
        self.sock.close()

    def _receive(self):
        unread = b""
        with suppress(OSError, ValueError):
            while select.select([self.sock], [], []) and (data := self.sock.recv(65536)):
                *frames, unread = (unread + data).split(b"\n")
                for frame in frames:
                    self.on_frame(frame)


class TCPTransport(Transport):
    KIND = socket.SOCK_STREAM
    PORT = 10000
    PORT_VARIABLE = "KORTEX_DOUBLE_PORT"

    def __init__(self):
        super().__init__()
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class UDPTransport(Transport):
    KIND = socket.SOCK_DGRAM
    PORT = 10001
    PORT_VARIABLE = "KORTEX_DOUBLE_UDP_PORT"


class RouterClient:
    """Replies are matched to calls by number, and a missing one is concurrent.futures' TimeoutError."""

    def __init__(self, transport, error_callback):
        self.transport = transport
        self._numbers = itertools.count()
        self._futures = {}
        transport.on_frame = self._on_frame

    def post(self, name, body=None, number=None):
        self.transport.sock.sendall(json.dumps([number, name, body and asdict(body)]).encode() + b"\n")

    def call(self, name, body, options):
        number = next(self._numbers)
        future = Future()
        self._futures[number] = future
        self.post(name, body, number)
        reply = future.result(options.timeout_ms / 1000)
        if hasattr(reply, "hang"):
            time.sleep(1000)
        if hasattr(reply, "crash"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if hasattr(reply, "error"):
            raise KServerException(reply.error)
        return reply

    def _on_frame(self, frame):
        number, reply = json.loads(frame, object_hook=lambda fields: SimpleNamespace(**fields))
        self._futures.pop(number).set_result(reply)


class SessionManager:
    def __init__(self, router):
        self.router = router

    def CreateSession(self, info, options=None):
        self.router.call("CreateSession", info, options or RouterClientSendOptions())
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def CloseSession(self, options):
        self.router.call("CloseSession", None, options)

    def _keep_alive(self):
        """As Kinova's does, so a stalled caller does not trip the arm's timeout."""
        with suppress(OSError):
            while True:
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
    "UDPTransport": {"UDPTransport": UDPTransport},
    "RouterClient": {"RouterClient": RouterClient, "RouterClientSendOptions": RouterClientSendOptions},
    "SessionManager": {"SessionManager": SessionManager},
    "autogen.messages": {
        "Base_pb2": Base_pb2,
        "Session_pb2": SimpleNamespace(CreateSessionInfo=message("CreateSessionInfo", **LOGIN)),
    },
    "autogen.client_stubs.BaseClientRpc": {
        "BaseClient": client(
            "GetProductConfiguration", "SetServoingMode", "SendTwistCommand", "SendGripperCommand", "Stop"
        )
    },
    "autogen.client_stubs.BaseCyclicClientRpc": {"BaseCyclicClient": client("RefreshFeedback")},
}
sys.modules |= {
    f"kortex_api.{name}": SimpleNamespace(__path__=[], __spec__=None, **members) for name, members in MODULES.items()
}
__path__ = []
