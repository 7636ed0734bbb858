"""The way from `adp stop` to a driver on this machine. It needs no DDS, so no terminal's settings can hide it.

Connecting is the request, and the socket can do nothing but stop. Its name is abstract: it goes with its process.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PREFIX = "adp_ros_stop"
ANSWER = b"stopped"
ANSWER_S = 2.0


class StopAddress(NamedTuple):
    domain: str
    namespace: str
    pid: str

    @property
    def name(self) -> str:
        return "\0" + ":".join([PREFIX, *self])

    @property
    def command(self) -> str:
        """What stops this driver from any terminal."""
        variable = "" if self.domain == "0" else f"ROS_DOMAIN_ID={self.domain} "
        argument = "" if self.namespace == "/adp" else f" namespace:={self.namespace}"
        return f"{variable}adp stop{argument}"


def _domain() -> str:
    return os.environ.get("ROS_DOMAIN_ID", "").strip().lstrip("0") or "0"


class StopSocket:
    """The driver's end, which never waits."""

    def __init__(self, namespace: str) -> None:
        self.address = StopAddress(_domain(), namespace, str(os.getpid()))
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind(self.address.name)
        self._listener.listen()
        self._caller: socket.socket | None = None

    def poll(self) -> bool:
        """Whether to stop. A request counts at two polls in a row, so it also undoes a `start` that waited with it."""
        if self._caller:
            with self._caller, suppress(OSError):
                self._caller.send(ANSWER)
            self._caller = None
            return True
        with suppress(BlockingIOError):
            self._caller, _ = self._listener.accept()
        return self._caller is not None


def drivers() -> list[StopAddress]:
    """Those on this machine. The kernel lists each socket on a line that ends in its name."""
    lines = Path("/proc/net/unix").read_text(errors="replace").split("\n")
    names = {line.split()[-1] for line in lines if line}
    addresses = []
    for name in sorted(names):
        prefix, *fields = name.split(":")
        if prefix == f"@{PREFIX}" and len(fields) == len(StopAddress._fields):
            addresses.append(StopAddress(*fields))
    return addresses


def drivers_in(namespace: str) -> list[StopAddress]:
    return [address for address in drivers() if address.domain == _domain() and address.namespace == namespace]


def stop(address: StopAddress) -> bool:
    """Whether the driver answered."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_S)
        try:
            connection.connect(address.name)
            return connection.recv(len(ANSWER)) == ANSWER
        except OSError:
            return False
