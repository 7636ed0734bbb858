"""One program at a time for each real arm on this machine, whatever its user, ROS namespace or ROS domain."""

import errno
import socket

from adp_ros.errors import AdpError
from adp_ros.settings import Settings

PREFIX = "adp_ros/arm/"


def lock_arm(settings: Settings) -> socket.socket:
    """The lock lasts until every process that has the returned socket has closed it or ended.

    It is a name in Linux's abstract socket namespace, so it has no file, owner or permissions, and cannot go stale.
    A Gen3's address must be numeric by now, so that one arm has one name.
    """
    if settings.arm == "jaco2":  # only one may be plugged in, and reading its serial number would open it
        name = "jaco2"
        arm = "The Jaco2"
    else:
        name = f"gen3/{settings.address}"
        arm = f"The Gen3 at {settings.address}"
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        lock.bind(f"\0{PREFIX}{name}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        raise AdpError(
            f"{arm} is in use by another graph or adp command on this machine. End that one first. "
            f"To find its process, run: sudo ss -xap | grep {PREFIX}"
        ) from None
    return lock
