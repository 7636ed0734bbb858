"""A Gen3's address, in the one spelling that is both locked and dialled."""

import queue
import socket
import threading

from adp_ros.errors import AdpError

LOOKUP_S = 2.0


def numeric_address(address: str | None) -> str:
    """As IPv4, which is all that Kinova's transports speak."""
    if not address:
        raise AdpError("arm:=kortex has no default address. Set address:= to the arm's.")
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def look_up() -> None:
        try:
            answers.put(socket.gethostbyname(address))
        except (OSError, UnicodeError, TypeError):  # the last two are text that cannot be a host name
            answers.put(None)

    threading.Thread(target=look_up, daemon=True).start()  # a look-up takes no timeout, and a name server may be silent
    try:
        numeric = answers.get(timeout=LOOKUP_S)
    except queue.Empty:
        numeric = None
    if numeric is None:
        raise AdpError(f"Cannot find the address '{address}'. Set address:= to the Gen3's IPv4 address, with no port.")
    return numeric
